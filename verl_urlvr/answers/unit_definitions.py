"""Parse a unit of measure to its dimension and size. Loading a units library takes longer than a step's votes."""

import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

# Each entry has a unit's names, and then its definition unless it is a base unit.
_PREFIXED_UNITS = (
    "m meter metre; g gram; s second sec; mol mole; K kelvin; C coulomb; F farad; B byte; bit = 1/8 B;"
    "L l liter litre = 0.001 m^3; Hz hertz = 1 s^-1; N newton = 1 kg m/s^2; Pa pascal = 1 N/m^2; bar = 100000 Pa;"
    "J joule = 1 N m; W watt = 1 J/s; Wh = 3600 J; cal calorie = 4.184 J; eV electronvolt = 1.602176634e-19 J;"
    "A ampere amp = 1 C/s; V volt = 1 J/C; ohm = 1 V/A; Wb weber = 1 V s; T tesla = 1 Wb/m^2; H henry = 1 Wb/A;"
    "M molar = 1 mol/L; pc parsec = 3.0857e16 m; Da dalton amu = 1.66053906892e-24 g; Bq becquerel = 1 Hz"
)
_OTHER_UNITS = (
    "in inch inches = 0.0254 m; ft foot feet = 12 in; yd yard = 3 ft; mi mile = 5280 ft; Å angstrom = 1e-10 m;"
    "micron = 1e-6 m; AU = 149597870700 m; ly = 9460730472580800 m; ha hectare = 10000 m^2; acre = 43560 ft^2;"
    "cc = 1 mL; gal gallon = 231 in^3; quart = 1/4 gal; pint = 1/8 gal; tonne = 1000 kg; ton; lb pound = 453.59237 g;"
    "oz ounce = 1/16 lb; min minute = 60 s; h hr hour = 60 min; day = 24 h; week = 7 day; month; year yr = 12 month;"
    "mph = 1 mi/h; kph = 1 km/h; atm atmosphere = 101325 Pa; torr mmHg = 1/760 atm; psi = 6894.757 Pa; erg = 1e-7 J;"
    "rpm; Nm = 1 J; dB decibel; dollar usd; cent = 0.01 dollar; euro eur; gbp; 元 yuan; % percent; ° degree deg;"
    "rad radian = 180 °; celsius = 1 C; fahrenheit = 1 F; 米 = 1 m; 厘米 = 1 cm; 毫米 = 1 mm; 分米 = 1 dm;"
    "千米 公里 = 1 km; 克 = 1 g; 千克 公斤 = 1 kg; 吨 = 1 tonne; 升 = 1 L; 毫升 = 1 mL; 秒 = 1 s; 分钟 = 1 min;"
    "小时 = 1 h; 天 = 1 day; м = 1 m; см = 1 cm; мм = 1 mm; км = 1 km; кг = 1 kg; ч = 1 h; мин = 1 min"
)
_PREFIXES = "T tera 12, G giga 9, M mega 6, k kilo 3, h hecto 2, d deci -1, c centi -2, m milli -3, μ micro -6"
_PREFIXES += ", u micro -6, n nano -9, p pico -12, f femto -15"
_MAX_SYMBOL_LENGTH = 3
# These are a prefix with a symbol, but more often a time of day or an abbreviation.
_AMBIGUOUS_SYMBOLS = {"pm", "PM", "pcs"}
_POWERS = {"square": 2, "sq": 2, "squared": 2, "平方": 2, "cubic": 3, "cubed": 3, "立方": 3}
_FACTOR = re.compile(
    r" ?(/|per\b|[*-])? ?\(? ?(?:(square|sq|cubic)\.? |(平方|立方))?([^\W\d_]+|[%°])\.?"
    r"(?: ?\^ ?\{? ?(-?\d) ?\}?| (squared|cubed))?(?: ?\))?"
)
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\frac ?\{([^{}]*)\} ?\{([^{}]*)\}", r"\1/\2"),
        (r"\\mu *", "μ"),
        (r" *\\Omega", "ohm"),
        (r"(?:°|[Dd]egrees?) ?(?:C|[Cc]elsius)\b", "celsius"),
        (r"(?:°|[Dd]egrees?) ?(?:F|[Ff]ahrenheit)\b", "fahrenheit"),
        (r"light[ -]years?", "ly"),
        (r" +", " "),
    ]
]


class Unit(NamedTuple):
    """A unit of measure.

    Attributes:
        dimension: Each base unit with its power, sorted.
        scale: The size in base units, to be divided by π to the power `radian_power`.
    """

    dimension: tuple[tuple[str, int], ...]
    scale: Fraction
    radian_power: int = 0

    @property
    def size(self) -> str:
        """The size in base units, as a formula."""
        return f"({self.scale})" + (rf"/\pi^{{{self.radian_power}}}" if self.radian_power else "")


@lru_cache(maxsize=1)
def _load_definitions() -> dict[str, tuple[str, str]]:
    """Map each name to its unit's first name and definition."""
    definitions: dict[str, tuple[str, str]] = {}
    prefixes = list(map(str.split, _PREFIXES.split(",")))
    for table in (_PREFIXED_UNITS, _OTHER_UNITS):
        for entry in table.split(";"):
            names, _, definition = entry.partition(" = ")
            first_name = names.split()[0]
            definitions |= dict.fromkeys(names.split(), (first_name, definition))
            for symbol, word, exponent in prefixes if table is _PREFIXED_UNITS else ():
                prefixed_entry = ("", f"1e{exponent} {first_name}")
                for name in names.split():
                    definitions.setdefault(word + name, prefixed_entry)
                    if len(name) <= _MAX_SYMBOL_LENGTH:
                        definitions.setdefault(symbol + name, prefixed_entry)
    return definitions


def _resolve_name(name: str) -> Unit | None:
    definitions = _load_definitions()
    spellings = [name] if len(name) == 1 else [name, name.lower(), name[0].lower() + name[1:]]
    if len(name) > 2:
        spellings.append(name.lower().removesuffix("s"))
    if name in _AMBIGUOUS_SYMBOLS or not (entry := next(filter(None, map(definitions.get, spellings)), None)):
        return None
    first_name, definition = entry
    if not definition:
        return Unit(((first_name, 1),), Fraction(1))
    factor, _, base_text = definition.partition(" ")
    base = parse_unit(base_text)
    return base and Unit(base.dimension, base.scale * Fraction(factor), int(first_name == "rad"))


@lru_cache(maxsize=1024)
def parse_unit(text: str) -> Unit | None:
    """Return the unit that the whole of `text` names, such as "kg m/s^2" or "miles per hour", or None."""
    for pattern, replacement in _REPLACEMENTS:
        text = pattern.sub(replacement, text)
    text = text.strip()
    powers, scale, radian_power, offset, sign = Counter[str](), Fraction(1), 0, 0, 1
    while offset < len(text):
        if not (match := _FACTOR.match(text, offset)) or (match[1] and not offset):
            return None
        # In a compound unit, a temperature is a difference.
        if not (unit := _resolve_name("K" if match[4] == "celsius" and match[0] != text else match[4])):
            return None
        sign = -1 if match[1] in ("/", "per") else sign
        power = sign * int(match[5] or _POWERS.get(match[2] or match[3] or match[6], 1))
        offset = match.end()
        if sign < 0 and powers["dollar"]:  # A price often omits its denominator.
            continue
        powers.update({base: base_power * power for base, base_power in unit.dimension})
        scale, radian_power = scale * unit.scale**power, radian_power + unit.radian_power * power
    dimension = tuple(sorted(item for item in powers.items() if item[1]))
    return Unit(dimension, scale, radian_power) if dimension else None
