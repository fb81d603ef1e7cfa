"""Generate variants of an answer whose notation is ambiguous or that restates part of the question."""

import re
from collections.abc import Callable
from itertools import permutations

from verl_urlvr.answers import units
from verl_urlvr.answers.words import NUMBER_WORDS, QUALIFIER_PATTERN

MAX_ITEMS = 50

_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_DENOMINATORS = {"half": 2, "halves": 2, "quarter": 4} | {name: n for n, name in enumerate(_ORDINALS[2:], 3)}
_COUNT = "|".join(sorted(NUMBER_WORDS, key=len, reverse=True))
_SCRIPT = r"(\{[^{}]+\}|\w)"
_ITEM_START = r"(?:^|(?<=[,;])|(?<= and)|(?<= or)) ?"
_PART_LABEL = r"(?:\((?:[1-9]|[a-e]|i+|I+)\)|(?<![(\w])[a-e1-9]\)):?"
_UNQUALIFIED = rf"(?!(?i:{QUALIFIER_PATTERN}|divisors?|factors?|powers)\b)"
_TITLE = (
    rf"(?!(?:and|or|sin|cos|tan|log|sqrt)\b){_UNQUALIFIED}[A-Za-z]{{3,}}(?: {_UNQUALIFIED}[a-z]{{2,}}){{0,5}}"
    r"(?: \w ?:| ?[:=]| (?=-?\d|\\frac|\\sqrt))"
)
_NUMBERS = r"(?:(?:positive|natural|real) )?(?:integers?|numbers?|reals)"
_CLAUSE = (
    r"\b(?:where|for|with|when|at|attained|achieved|occurs|since|because|which|i\.e|e\.g)\b"
    r"(?!.*\b(?:odd|even|prime|otherwise|except|not|when|if|for|least|most|or)\b|.*!=)"
)


def _strip_part_labels(text: str) -> str:
    return ", ".join(part for part in re.split(rf"(?:^|[,;.]? (?:and )?){_PART_LABEL}", text) if part)


def _expand_permutations(match: re.Match[str]) -> str:
    rows = [items.split(",") for items in re.findall(r"\(([^()]*)\)", match[1])]
    if not rows or max(map(len, rows)) > 4 or len(rows) > 4:
        return match[0]
    return ", ".join(dict.fromkeys(f"({', '.join(order)})" for row in rows for order in permutations(row)))


def _expand_progression(match: re.Match[str]) -> str:
    *prefix, last = map(int, re.findall(r"-?\d+", match[0]))
    step = prefix[1] - prefix[0]
    terms = range(prefix[0], last + step, step) if step > 0 else range(0)
    is_valid = len(prefix) < len(terms) <= MAX_ITEMS and list(terms[: len(prefix)]) == prefix and terms[-1] == last
    return ", ".join(map(str, terms)) if is_valid else match[0]


def _format_vector(match: re.Match[str]) -> str:
    texts = [(text or "0").replace(" ", "") for text in match.groups()[1 : 3 if match[3] is not None else 2]]
    return "(" + ", ".join(text + "1" if text in "+-" else text for text in [match[1] or "1", *texts]) + ")"


def _format_matrix(match: re.Match[str]) -> str:
    rows = (row.replace(",", "&") for row in re.findall(r"[(\[]([^][()]*)[)\]]", match[0]))
    return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}"


def _format_time(match: re.Match[str]) -> str:
    return f"{int(match[1]) % 12 + 12 * (match[3] in 'pP')}:{match[2] or '00'}"


def _expand_congruence(match: re.Match[str]) -> str:
    return ", ".join(f"{match[2]}k+{residue}" for residue in re.findall(r"-?\d+", match[1]))


_NEVER = r"(?!)"
_MODULUS = r" ?\(?(?:\\[pb]?mod|mod(?:ulo)?) ?\{?(\d+)\}? ?\)?$"
_AXIS = r" ?(?:\\hat|\\vec)? ?\{?%s\}?"
_VECTOR = rf"^(-?[\d.]*){_AXIS % 'i'} ?([-+] ?[\d.]*){_AXIS % 'j'}(?: ?([-+] ?[\d.]*){_AXIS % 'k'})?$"
# Each rule has a pattern, a replacement, and an exclusion that must not match the other side, because anything
# that both sides state must be compared.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str], str]] = [
    # Text that restates the question.
    (
        rf"(?i)^(?:for )?(?:all|any|every) (?:{_NUMBERS} )?(?:[a-z] (?:such that|with|satisfying) )?(?=.*[<>=])",
        "",
        _NEVER,
    ),
    (
        r"(?i)(?<=.),? ?\(?(?:where|for(?: some| any| all)?|with) "
        r"(?:[a-z](?:, ?[a-z]| and [a-z])* (?:is|are) )?(?:an? |any )?"
        r"(?:arbitrary )?(?:real |integer )?(?:constant|integer|real|number)s?(?: [a-z](?:, ?[a-z])*)?\)?$",
        "",
        _NEVER,
    ),
    (rf"(?<=[\w}})\]°%]),? \(? ?{_CLAUSE}.*", "", r"\b(?:where|for|with|when|at|if)\b"),
    (r"(?<=[\w}]),? ?\( ?[a-z] ?[<>!]=? ?-?\d+ ?\)$", "", r"[<>]|!="),
    (r"^(\d+)_\{?\d+\}?$|^(\d+) \(?(?:in )?base \w+\)?$", r"\1\2", "_|base"),
    (r"(?<=\d) ?mg$|(?<=[\d}]) (?:[mgshLNJWV](?:/[sh])?(?:\^\d)?|\\Omega)$", "", r"(?<![\\a-zA-Z])[a-zA-Z]"),
    (r"(?<=\d)\^$", "", _NEVER),
    (r"(?<=[a-zA-Z])\^(?:\*|\{\*\})(?= ?=)", "", r"\^\{?\*"),
    (r"(?<=\d )(?:BCE|CE)$", lambda match: "AD" if match[0] == "CE" else "BC", "CE"),
    (r"^(?:[A-Za-z](?:\^\{-1\})? ?[(\[][^()]*[)\]]|\\frac\{d ?\w\}\{d ?\w\}) ?=", "", "="),
    (r"^(?:[A-Za-z]|\\[a-z]+)(?:_\{?\w+\}?)? ?=(?=.*\\(?:dots|begin|sum|prod))", "", _NEVER),
    (rf"{_ITEM_START}[A-Z]'? ?(?=\([^()]*,)|(?<=\))\^\{{?(?:T|\\top)\}}?$", " ", r"^[A-Z] ?\("),
    (rf"^{_PART_LABEL}.*", lambda match: _strip_part_labels(match[0]), rf"^{_PART_LABEL}"),
    (rf"^{_PART_LABEL}.*", lambda match: f"({_strip_part_labels(match[0])})", _NEVER),
    (rf"{_ITEM_START}(?=.*(?:[,;] | and )){_TITLE}|(?:(?<=[,;] )|(?<= and )){_TITLE}", " ", _NEVER),
    (rf"^(?:\w ?\\equiv ?)?(-?\d+){_MODULUS}", r"\1", "mod"),
    (r"(?i)^(?:by|in|at|on|after|about|only|exactly) (?=[-\d\\])", "", _NEVER),
    # Ambiguous notation.
    (r"(?<=\d),(?=\d{3})", ", ", r"^[^,]*$"),
    (r"^(-?\d+),(\d+)(?= ?[a-z%°]|$)", r"\1.\2", r"^[^./\\]*$|,"),
    (r"(?<=\d)e-(?=\d)", "e - ", _NEVER),
    (r"(?<=[<=]) ?[fg]\(x\) ?(?=<)", " y ", r"[fg]\("),
    (r"\\log(?![_a-z])", r"\\ln", r"\\log"),
    (r"\[([^][,;]*)\]", r"\\lfloor \1 \\rfloor ", r"^(?!.*floor)"),
    (rf"C_{_SCRIPT}\^{_SCRIPT}|C\((\w+), ?(\w+)\)", r"\\binom{\1\3}{\2\4}", _NEVER),
    (r"^\(?([a-j])\)?$", lambda match: match[1].upper(), r"^[a-z]$"),
    (r"^[A-J]{2,6}$|^(?:\(\d\) ?){2,}$", lambda match: ",".join(re.findall(r"\w", match[0])), r"^[^,]*$"),
    (r"^(\d+) to (\d+)$", r"\1:\2", r"^[^:]*$"),
    (r"(?i)^(?:from )?([^a-z]+) to ([^a-z]+?)(?: inclusive)?$", r"[\1, \2]", _NEVER),
    (r"(?i)^between ([^a-z]+) and ([^a-z]+)$", r"(\1, \2)", _NEVER),
    # Alternative notations, and labels with unbalanced braces.
    (r"^\{(?=[^{}]*$)|^([^{}]*)\}$", r"\1", _NEVER),
    (r"(?i)^(?:all |any |\w (?:is )?)?(?:a )?(?:multiples? of|divisible by) (\d+)$", r"\1k", _NEVER),
    (r"(?i)^(?:all |any |\w is )?(?:a )?powers? of (\d+)$", r"\1^k", _NEVER),
    (r"(?i)(?<=\d) ?[ap]\.? ?m$", "", r"(?i)[ap]\.? ?m"),
    (r"(?i)^(\d\d?)(?::(\d\d))? ?([ap])\.? ?m$", _format_time, _NEVER),
    (
        rf"(?ai)^({_COUNT})[ -]({'|'.join(_DENOMINATORS)})s?$",
        lambda m: f"{NUMBER_WORDS[m[1].lower()]}/{_DENOMINATORS[m[2].lower()]}",
        _NEVER,
    ),
    (rf"(?ai)(?<![\w-])(?:{_COUNT})(?![\w-])", lambda match: NUMBER_WORDS[match[0].lower()], _NEVER),
    (rf"(?ai)^(?:the )?({'|'.join(_ORDINALS)})\b", lambda match: str(_ORDINALS.index(match[1].lower()) + 1), _NEVER),
    (
        r"^(\(.*\)),? \(?(?:and|or|up to|with) (?:(?:all|its|their|any|the) )*permutations?(?: thereof)?\)?$",
        _expand_permutations,
        _NEVER,
    ),
    (r"(?i)^(?:all |any )?(?:the )?permutations? of (\(.*\))$", _expand_permutations, _NEVER),
    (r"(?:-?\d{1,9}, ?){2,9}(?:\\dots|\.\.\.) ?, ?-?\d{1,9}\b", _expand_progression, _NEVER),
    (
        rf"^(?:\w ?\\equiv|.*congruent to)? ?(-?\d+(?:(?:,| or) ?-?\d+)*){_MODULUS}",
        _expand_congruence,
        r"^(?!.*(?:mod|\b\d*[kmnt]\b))",
    ),
    (_VECTOR, _format_vector, _NEVER),
    (r"^\[ ?\[.*\] ?\]$", _format_matrix, r"^(?!.*begin)"),
]


def generate_variants(text: str, other_text: str) -> list[str]:
    """Return the variants of `text` from each rule alone, and from all rules in sequence.

    Args:
        text: The output of `strip_markup`.
        other_text: The text with which the variants will be compared.
    """
    variants, combined = units.format_magnitudes(text), text
    for pattern, replacement, exclusion in _RULES if text else ():
        # The patterns are compiled on first use, so programs that never grade do not compile them.
        if not re.search(exclusion, other_text):
            if (variant := re.sub(pattern, replacement, text)) != text:
                variants.append(variant)
            combined = re.sub(pattern, replacement, combined).strip()
    return [variant for variant in (*variants, combined) if variant.strip() and variant != text]
