"""Parse Python text that a model wrote. Nothing here executes it."""

import ast
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

MAX_LITERAL_LENGTH, MAX_PROGRAM_LENGTH = 10_000, 100_000

_FILE_NAME = "<model>"
_FENCED_BLOCK = re.compile(r"```([\w+-]*)[ \t]*\r?\n(.*?)(?:```|\Z)", re.DOTALL)
_PYTHON_LANGUAGES = ("python", "python3", "py")

# An invalid escape sequence in a response would otherwise be logged.
warnings.filterwarnings("ignore", category=SyntaxWarning, module=_FILE_NAME)


@dataclass(frozen=True)
class Value:
    """A Python literal. Two are equal if their values are, so `1` equals `1.0` and the order of a set is ignored."""

    text: str = field(compare=False)
    value: Any


def parse_program(source: str) -> ast.Module | None:
    """Return the syntax tree of `source`, or None if it is invalid or exceeds `MAX_PROGRAM_LENGTH`."""
    try:
        return ast.parse(source, _FILE_NAME) if len(source) <= MAX_PROGRAM_LENGTH else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parse_literal(text: str) -> Value | None:
    """Return the value of `text`, or None if it is not a literal or exceeds `MAX_LITERAL_LENGTH`."""
    node = _parse_expression(text := text.strip())
    return _evaluate_literal(node, text) if node else None


def normalize_arguments(text: str) -> str | None:
    """Return a call's argument list in standard spelling, or None unless every argument is a literal.

    >>> normalize_arguments('[1,2],  key="a"'), normalize_arguments("1 + 1")
    ("[1, 2], key='a'", None)
    """
    match _parse_expression(f"f({text}\n)"):
        case ast.Call(func=ast.Name(), args=arguments, keywords=keywords) as call:
            if all(_evaluate_literal(node, "") for node in [*arguments, *(keyword.value for keyword in keywords)]):
                return unparse_tree(call) and ast.unparse(call)[len("f(") : -1]
    return None


def unparse_tree(tree: ast.AST) -> str | None:
    """Return the source of `tree`, or None if it is nested too deeply or has an integer that is too long to print."""
    try:
        return ast.unparse(tree)
    except (RecursionError, ValueError):
        return None


def extract_code(text: str) -> str:
    """Return the last fenced block of Python in `text`, or all of `text` if it has none.

    Blocks that define a function or a class take precedence, since a usage example often follows the solution.
    """
    blocks = [code for language, code in _FENCED_BLOCK.findall(text) if language.lower() in ("", *_PYTHON_LANGUAGES)]
    definitions = [code for code in blocks if re.search(r"^(?:def|class) ", code, re.MULTILINE)]
    return (definitions or blocks or [text])[-1].strip()


def list_functions(tree: ast.Module) -> list[ast.FunctionDef]:
    """Return the top-level function definitions."""
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def list_names(tree: ast.AST) -> set[str]:
    """Return the variable names that occur in `tree`."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def find_entry_point(source: str, question: str) -> str | None:
    """Return the name of the function that solves `question`, or None if `source` has no function.

    Functions that `question` writes as `name(` take precedence. Of the candidates, it is the last that has parameters
    and that no other candidate refers to, so neither a helper nor a `main()` is selected.
    """
    functions = list_functions(tree) if (tree := parse_program(source)) else []
    requested_names = set(re.findall(r"\b(\w+)\(", question))
    functions = [node for node in functions if node.name in requested_names] or functions
    functions = [node for node in functions if any(ast.iter_child_nodes(node.args))] or functions
    helper_names = set[str]().union(*(list_names(node) - {node.name} for node in functions))
    functions = [node for node in functions if node.name not in helper_names] or functions
    return functions[-1].name if functions else None


def _parse_expression(text: str) -> ast.expr | None:
    match parse_program(text) if len(text) <= MAX_LITERAL_LENGTH else None:
        case ast.Module(body=[ast.Expr(value=node)]):
            return node
    return None


def _evaluate_literal(node: ast.expr, text: str) -> Value | None:
    # The repr of a cyclic list has an ellipsis.
    if any(isinstance(child, ast.Constant) and child.value is ... for child in ast.walk(node)):
        return None
    try:
        return Value(text, ast.literal_eval(node))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
