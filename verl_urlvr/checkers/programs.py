"""Checkers that use the interpreter: a program must pass unit tests, or an input must produce a given output."""

import ast
import builtins
import re
from collections.abc import Sequence

from verl_urlvr.answers.worker import LimitError
from verl_urlvr.checkers import python_source
from verl_urlvr.checkers.interpreter import Execution, Program, run_programs
from verl_urlvr.errors import DataError

_UNSUPPORTED_ERRORS = (SyntaxError, ImportError, NotImplementedError)


def check_unit_tests(answer: str, question: str, unit_tests: str | Sequence[str]) -> bool:
    """Return whether the program in `answer` passes all of `unit_tests`.

    Raises:
        LimitError: The program exceeded a limit of the interpreter.
    """
    source, tests = python_source.extract_code(answer), _join_tests(unit_tests)
    tree = python_source.parse_program(source)
    if tree is None or _find_overridden_names(tree, tests) - set(re.findall(r"\w+", question)):
        return False
    return _run_within_limits(Program(source, tests=tests)).error is None


def validate_unit_tests(unit_tests: object, **other_columns: object) -> None:
    """Raise DataError unless the interpreter can run `unit_tests`, and an empty program fails them."""
    texts = [unit_tests] if isinstance(unit_tests, str) else unit_tests
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise DataError(f"unit_tests={unit_tests!r:.80} is not Python source. Give one text, or a list of texts.")
    (execution,) = run_programs([Program("", tests=_join_tests(texts))])
    if isinstance(execution.error, _UNSUPPORTED_ERRORS):
        raise DataError(
            f"The interpreter cannot run unit_tests={unit_tests!r:.80}: {execution.error}. Use plain assert "
            "statements, without unittest or pytest."
        )
    if execution.error is None:
        raise DataError(
            f"An empty program passes unit_tests={unit_tests!r:.80}. Put assert statements at the top level or "
            "in functions named test_*, or call the function that has them."
        )


def check_abduction(answer: str, program: str, program_output: str) -> bool:
    """Return whether the function `f` of `program` returns `program_output` for the literal arguments in `answer`.

    Raises:
        LimitError: The call exceeded a limit of the interpreter.
    """
    if (arguments := python_source.normalize_arguments(answer)) is None:
        return False
    (output,) = _run_within_limits(Program(program, (f"f({arguments})",))).outputs
    return output is not None and output == python_source.parse_literal(program_output)


def validate_abduction(program: object, program_output: object) -> None:
    """Raise DataError unless `program` defines a function `f`, and `program_output` is the text of a literal."""
    if not isinstance(program_output, str) or python_source.parse_literal(program_output) is None:
        raise DataError(f"program_output={program_output!r:.80} is not the text of a Python literal. Store its repr.")
    (execution,) = run_programs([Program(str(program), tests="f")])
    if execution.error:
        raise DataError(f"program={program!r:.80} fails in the interpreter: {execution.error}. It must define f.")


def _run_within_limits(program: Program) -> Execution:
    (execution,) = run_programs([program])
    if execution.has_exceeded_limit:
        raise LimitError("A program exceeded a limit of the interpreter.")
    return execution


def _join_tests(unit_tests: str | Sequence[str]) -> str:
    """Return the tests as one module, which also calls each function named `test*` that has no parameters."""
    tests = unit_tests if isinstance(unit_tests, str) else "\n".join(unit_tests)
    functions = python_source.list_functions(tree) if (tree := python_source.parse_program(tests)) else []
    names = (node.name for node in functions if node.name.startswith("test") and not node.args.args)
    return "\n".join([tests, *(f"{name}()" for name in names)])


def _find_overridden_names(tree: ast.Module, tests: str) -> set[str]:
    """Return the definitions with which a program could change what the tests mean: `__eq__`, and their built-ins."""
    definitions = ast.FunctionDef | ast.ClassDef
    names = {node.name for node in tree.body if isinstance(node, definitions)}
    for assignment in (node for node in tree.body if isinstance(node, ast.Assign)):
        names.update(*map(python_source.list_names, assignment.targets))
    test_tree = python_source.parse_program(tests)
    names &= python_source.list_names(test_tree) & vars(builtins).keys() if test_tree else set()
    methods = {node.name for node in ast.walk(tree) if isinstance(node, definitions)} | python_source.list_names(tree)
    return names | (methods & {"__eq__"})
