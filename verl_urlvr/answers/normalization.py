"""Normalize the notations of a formula to a single one. Words are enclosed in « and »."""

import re
import unicodedata

from verl_urlvr.answers import numerals, words
from verl_urlvr.answers.boxes import find_closing_brace

_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma sigma tau upsilon "
    "phi chi psi omega"
)
_SYMBOLS = (
    r"√\sqrt ∛\sqrt[3] ∜\sqrt[4] ∞\infty ±\pm ∓\mp ∪\cup ∩\cap ∈\in ∅\{\} ∖\setminus ≈\approx ⌊\lfloor ⌋\rfloor "
    r"⌈\lceil ⌉\rceil ∠\angle ∀\forall ℝ\mathbb{R} ℤ\mathbb{Z} ℕ\mathbb{N} ℚ\mathbb{Q} 或\lor 和\land "
    r"且\land ≡\equiv ℏ\hbar ħ\hbar "
    "≤<= ⩽<= ≦<= ≥>= ⩾>= ≧>= ≠!="
)
_UNICODE = str.maketrans(
    {
        **{chr(ord("α") + i): f"\\{name} " for i, name in enumerate(_GREEK_LETTERS.split())},
        **{chr(ord("Α") + i): f"\\{name.title()} " for i, name in enumerate(_GREEK_LETTERS.split())},
        **{symbol[0]: symbol[1:] + " " for symbol in _SYMBOLS.split()},
        **dict(zip("−–—‐‑×·⋅∙∗÷⁄∕、。′‘’″∶∣⟨⟩º", "-----*****///,.'''\":|()°", strict=True)),
        **dict.fromkeys("€£¥₹«»“”„「」\u200b", ""),
    }
)
# NFKC normalization would convert these to plain digits, and lose their position.
_UNICODE_SCRIPT = re.compile(r"([⁰¹²³⁴-⁹⁺⁻ⁿ]+)|([₀-₉ₙ]+)|([¼-¾⅐-⅞])|([①-⑳])(?=[①-⑳])")
_COMMAND = re.compile(r"\\(?:q?quad|[a-zA-Z]+|.)|[$~`]", re.DOTALL)
_COMMAND_SYNONYMS = {
    new: f"\\{old}".replace(" ", " \\").split()
    for new, old in {
        "": "left right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr middle displaystyle textstyle "
        'limits rm bf it boxed fbox framebox mathbf boldsymbol bm mathit mathsf underline ! $ ( ) [ ] " euro pounds',
        " ": ", ; : > quad qquad enspace thinspace",
        r"\frac": "dfrac tfrac cfrac nicefrac",
        r"\binom": "dbinom tbinom",
        r"\text": "textbf textit textrm textsf texttt textnormal mbox mathrm operatorname emph",
        "*": "cdot times ast",
        "/": "div",
        "<=": "le leq leqslant leqq",
        ">=": "ge geq geqslant geqq",
        "!=": "ne neq",
        "<": "lt",
        ">": "gt",
        "|": "vert mid lvert rvert",
        "(": "langle",
        ")": "rangle",
        "[": "lbrack",
        "]": "rbrack",
        r"\{": "lbrace",
        r"\}": "rbrace",
        r"\{\}": "emptyset varnothing",
        "%": "% percent",
        "°": "degree textdegree textcirc",
        ":": "colon",
        " or ": "lor vee",
        " and ": "land wedge",
        " for all ": "forall",
        r"\setminus": "backslash",
        "'": "prime",
        r"\dots": "ldots cdots",
        r"\tan": "tg",
        r"\cot": "ctg",
        r"\vec": "overrightarrow",
        r"\phi": "varphi",
        r"\epsilon": "varepsilon",
        r"\theta": "vartheta",
        r"\rho": "varrho",
        r"\hbar": "hslash",
    }.items()
}
_COMMAND_REPLACEMENTS = {old: new for new, olds in _COMMAND_SYNONYMS.items() for old in olds}
_COMMAND_REPLACEMENTS |= {"$": "", "`": "", "~": " ", "\\ ": " "}
# Labels that passed through an unescaped string have a form feed where \frac began.
_LOST_ESCAPE = re.compile(r"\f|\x08|\t(?=ext|imes|an|heta|frac)|\r(?=ight)")
_ESCAPES = {"\f": r"\f", "\b": r"\b", "\t": r"\t", "\r": r"\r"}
_HTML = re.compile(r"<su([pb])>([^<>]*)</su[pb]>")
_DOUBLED_BACKSLASH = re.compile(r"\\\\(?=[a-zA-Z]{2})")
_MARKED_THOUSANDS = re.compile(r"(?<=\d) ?(?:\{, ?\}|,\\!|\\,|\\ ) ?(?=\d{3}(?!\d))")
_THOUSANDS = re.compile(r"(?<![\d.^_])(?<!\d,)[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?!,?\d)")
_TEXT = re.compile(r"\\text *\{")
_ROWS = re.compile(r"(?:\\\{ ?)?\\begin\{(cases|aligned|align\*?|gathered|array\}\{l+)\}(.*?)\\end\{[\w*]+\}")
_CASE = re.compile(r"([^&=<>]+?) ?,? ?[&,][ &]*(?:«(?:if|when|for)»)?([^&]*[=<>«][^&]*)")
_PLAIN_TEXT = re.compile(r"\\text *\{((?:[^{}]|\{[^{}]*\})*)\}")
_PLAIN_POWER = re.compile(r" *\^ ?(?:\{(\d)\}(?!\d)|\\circ|\{ ?\\circ ?\})")
_QUOTED = re.compile(r"([\"'])([^\"']+)\1\.?")
_MODULE_PREFIX = re.compile(r"\b(?:np|numpy|math|sp|sympy)\.(?:(log)(10|2)?\b)?(?=[a-z(])")
# As in program code, the name of a Greek letter next to an operator or a subscript is that letter.
_GREEK_NAME = "|".join(f"[{name[0]}{name[0].upper()}]{name[1:]}" for name in _GREEK_LETTERS.split() if len(name) > 2)
_SPELLED_SYMBOL = re.compile(
    rf"(?<![\\a-zA-Z])(?:hbar|mu(?=_)|(?:{_GREEK_NAME})(?= ?[*/^_+])|(?:(?<=[*/+])"
    rf"|(?<=[*/+] ))(?:{_GREEK_NAME}|mu|nu))(?![a-zA-Z])"
)
_THREE_LETTERS = re.compile(r"(?<![\\a-zA-Z])(?:[a-zA-Z]{3}|[mn]u)")
_MARKED_CJK = re.compile(r" *«([\u4e00-\ud7af]+)»")
_SPACE_BEFORE_SUBSCRIPT = re.compile(r"(?<=[a-z]) (?=_)")
_LETTER_X_AS_TIMES = re.compile(r"(?<=\d) ?x ?(?=10 ?\^)")
_BAR = re.compile(r"\|")

# A rule runs only if its trigger substring is in the text, because most answers need no rule.
_RULES = [
    (trigger, re.compile(pattern), replacement)
    for trigger, pattern, replacement in [
        ("**", r"^\*\*(.*)\*\*$", r"\1"),
        ("**", r"\*\*", "^"),
        ("color", r"\\(?:text)?color\{\w+\}", ""),
        ("'", r"\^(?:'|\{ ?'\})", "'"),
        (")", r"^([A-J])\)$", r"\1"),
        ("]", r"^\]([^][]*[,;][^][]*)\[$", r"(\1)"),
        ("]", r"^\](?=[^][]*[,;][^][]*\]$)", "("),
        ("[", r"^(\[[^][]*[,;][^][]*)\[$", r"\1)"),
        (".", r"(?<=\})\.(?=[)\]])", ""),
        ("(", r"^(-?\d+)[.,](\d*)\((\d+)\)$", r"\1.\2\\overline{\3}"),
        (r"\dot", r"\\dot ?\{?(\d)\}?(\d*)\\dot ?(?:\{(\d)\}|(\d))", r"\\overline{\1\2\3\4}"),
        (r"\vec", r"\\vec ?(?:\{ ?([a-z]) ?\}|([a-z]))", r" \1\2"),
        (r"\equiv", r"\b([fg]) ?\\equiv", r"\1(x)\\equiv"),
        (r"\equiv", r"\\equiv(?!.*mod)", "="),
        (r"\pi", r"(\\(?:sin|cos|tan|cot)) ?(\d*\\pi ?/ ?\d+)", r"\1(\2)"),
        (r"\mathbb{R}", r"\\mathbb\{R\}(?:\^\+|\^\{\+\}|_\+|_\{\+\}|_\{> ?0\})", r"(0,\\infty)"),
        (r"\mathbb{R}", r"^([a-z]) ?\\in ?\\mathbb\{R\} ?,(?= ?\1 ?[!<>])", ""),
        ("U", r"(?<=[)\]]) ?U ?(?=[(\[][^()]*,)", r"\\cup "),
        (r"\pmod", r"\\pmod ?\{? ?(\w+) ?\}?", r"(«mod» \1)"),
        (r"\approx", r"(?<=.)\( ?(\\approx[^()]*)\)$", r"\1"),
        ("==", "==", "="),
        ("\\", r"(?<!\\)\\(?=[-\d])", " "),  # The remainder of "\ " after its space was stripped.
        ("=", r"^= ?", ""),
        ("{,}", r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\circ", r"\^ ?(?:\\circ|\{ ?\\circ ?\})|(?<=\d) ?\\circ(?! ?\d)", "°"),
        ("°", r"(?:\{\})?(?:\^ ?(?:°|\{°\})|°)(?: ?[CF]\b)?", "°"),
        ("°", r"(\d+) ?° ?(\d+) ?'(?: ?([\d.]+) ?(?:''|\"))?", r"(\1+\2/60+0\3/3600)°"),
        (r"\begin", r"\\begin\{(?:[pbB]?matrix|smallmatrix|array\} ?\{[lcr| ]*)\}", r"\\matrix "),
        (r"\end", r"(?:\\\\ ?)?\\end\{(?:[pbB]?matrix|smallmatrix|array)\}", r"\\endmatrix "),
        (r"\matrix", r"[(\[] ?(\\matrix [^()]*?\\endmatrix) *[)\]]", r"\1"),
        ("\\\\[", r"\\\\\[[\d.]+[a-z]{2}\]", r"\\\\"),
        (r"\choose", r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
        (r"\over", r"\{([^{}]*)\\over\b([^{}]*)\}", r"\\frac{\1}{\2}"),
        (r"\frac", r"\\frac ?(\d) ?", r"\\frac{\1}"),
        (r"\frac", r"(\\frac ?\{(?:[^{}]|\{[^{}]*\})*\}) ?(\d)", r"\1{\2}"),
        ("/", r"(?<![\d.^_/])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"\sqrt", r"(\\sqrt(?:\[\d\])?) ?(-\d+)", r"\1{\2}"),
        (r"\log", r"\\log_(\d)(?=\d+ ?(?:$|[-+*/}),]))", r"\\log_{\1}"),
        (r"\angle", r"(?:\bm ?)?\\angle ?([A-Z]+)", r"\\theta_{\1}"),
        (r"\mathbb", r"\\mathbb ?([A-Z])", r"\\mathbb{\1}"),
    ]
]


def _convert_unicode_script(match: re.Match[str]) -> str:
    normalized = unicodedata.normalize("NFKC", match[0])
    if match[3]:
        return "\\frac{" + normalized.replace("⁄", "}{") + "}"
    return normalized + "," if match[4] else f"{'^' if match[1] else '_'}{{{normalized}}}"


def _convert_module_function(match: re.Match[str]) -> str:
    """Remove the module of np.sqrt. In such modules, log is the natural logarithm."""
    return "" if not match[1] else rf"\log_{{{match[2]}}}" if match[2] else r"\ln"


def _unwrap_text(text: str) -> str:
    while opening := _TEXT.search(text):
        if (close_index := find_closing_brace(text, opening.end(), len(text))) is None:
            break
        content = words.mark_words(text[opening.end() : close_index])
        text = f"{text[: opening.start()]} {content} {text[close_index + 1 :]}"
    return text


def _unwrap_rows(match: re.Match[str]) -> str:
    """Convert a system of equations to a list, and a piecewise definition to a set of values and conditions."""
    rows = [row.strip(" ,.;") for row in match[2].split("\\\\") if row.strip()]
    if all(cases := [_CASE.fullmatch(row) for row in rows]):
        return r"\{" + ",".join(f"({case[1]},{case[2]},«case»)" for case in cases if case) + r"\}"
    if not all("=" in row for row in rows):
        return match[0]
    return ",".join(row.replace("&", "").strip() for row in rows).replace(",=", "=")


def _join_thousands(match: re.Match[str]) -> str:
    """Remove thousands separators, except inside brackets, where [0,100] is an interval."""
    before = match.string[: match.start()]
    is_in_brackets = sum(map(before.count, ("(", "[", r"\{"))) > sum(map(before.count, (")", "]", r"\}")))
    return match[0] if is_in_brackets and ",0" not in match[0] else match[0].replace(",", "").replace(" ", "")


def _pair_bars(text: str) -> str:
    """Distinguish opening from closing bars, which a parser with one token of lookahead cannot do."""
    pieces = _BAR.split(text)
    result, depth = pieces[0], 0
    if len(pieces) % 2 == 0 and r"\{" in result:
        result += r"\mid " + pieces.pop(1)
    for piece in pieces[1:]:
        is_closing = depth > 0 and not result.rstrip().endswith((*"+-*/(,{", r"\lvert"))
        depth += -1 if is_closing else 1
        result += (r"\rvert " if is_closing else r"\lvert ") + piece
    return result


def _normalize_symbols(answer: str) -> str:
    text = answer if answer.isprintable() else _LOST_ESCAPE.sub(lambda match: _ESCAPES[match[0]], answer)
    if "<su" in text:
        text = _HTML.sub(lambda match: f"{'^' if match[1] == 'p' else '_'}{{{match[2]}}}", text)
    if "p." in text or "y." in text or "h." in text:
        text = _MODULE_PREFIX.sub(_convert_module_function, text)
    if not text.isascii():
        text = _UNICODE_SCRIPT.sub(_convert_unicode_script, text).translate(_UNICODE)
        text = unicodedata.normalize("NFKC", text).translate(_UNICODE)
        text = numerals.convert_cjk_numbers(text)
        text = _SPACE_BEFORE_SUBSCRIPT.sub("", text)
    if "x" in text:
        text = _LETTER_X_AS_TIMES.sub("*", text)
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[2]
    if "\\" in text or "{," in text:
        if "\\\\" in text and "begin" not in text:
            text = _DOUBLED_BACKSLASH.sub(r"\\", text)
        text = _MARKED_THOUSANDS.sub("", text).replace(r"\left.", "").replace(r"\right.", "")
    return " ".join(_COMMAND.sub(lambda match: _COMMAND_REPLACEMENTS.get(match[0], match[0]), text).split())


def strip_markup(answer: str) -> str:
    r"""Normalize the symbols of `answer` and remove its markup, but keep every word and unit.

    >>> strip_markup(r"$5 \mathrm{~cm}^{2}$.")
    '5 cm^2'
    """
    text = _PLAIN_TEXT.sub(r" \1 ", _normalize_symbols(answer))
    text = _PLAIN_POWER.sub(lambda match: f"^{match[1]}" if match[1] else "°", text)
    return " ".join(text.split()).rstrip(". ")


def normalize_answer(answer: str) -> str:
    r"""Normalize the notation of `answer`. This preserves its value, but drops units and quantifiers.

    >>> normalize_answer(r"$\dfrac12 \times 1{,}000 \text{ cm}^2$.")
    '\\frac{1}{2} * 1000'
    """
    text = _normalize_symbols(answer)
    if _THREE_LETTERS.search(text):
        text = _SPELLED_SYMBOL.sub(r"\\\g<0>", text)
    text = _unwrap_text(text)
    if not text.isascii():  # The scale may have been inside \text.
        text = numerals.convert_cjk_numbers(_MARKED_CJK.sub(r"\1", text))
    text = words.normalize_words(text).strip(" ,;").rstrip("\\")
    if r"\begin" in text:
        text = _ROWS.sub(_unwrap_rows, text)
    for trigger, pattern, replacement in _RULES:
        if trigger in text:
            text = pattern.sub(replacement, text)
    if "," in text or " " in text:
        text = _THOUSANDS.sub(_join_thousands, text)
    if "|" in text:
        text = _pair_bars(text)
    return text if text.endswith("..") else text.rstrip(". ")


_WORD_OR_SPACE = re.compile(r"«[^»]*»|(?<=\d) (?=\d)| |(?<=[\^_])\{\w\}(?!\d)")


def _normalize_match(match: re.Match[str]) -> str:
    if match[0] != " ":
        return match[0][1:-1].casefold() if match[0][0] == "«" else match[0][1]
    return " " if match.string[match.start() - 1 : match.end() + 1].replace(" ", "").isdigit() else ""


def normalize_for_key(text: str) -> str:
    """Remove spaces from normalized `text` and case-fold its words. This is the key of an answer with no value."""
    return _WORD_OR_SPACE.sub(_normalize_match, text)
