"""Calendar dates, which would otherwise be evaluated as subtractions and divisions."""

import re
from contextlib import suppress
from datetime import date

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MAX_LENGTH = 60

_MONTH_NUMBERS = {name[:length]: index for index, name in enumerate(MONTHS, 1) for length in (3, 4, 9)}
_OTHER_MONTHS = (
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre "
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre "
    "januar februar märz april mai juni juli august september oktober november dezember"
)
_MONTH_NUMBERS |= {name: index % 12 + 1 for index, name in enumerate(_OTHER_MONTHS.split())}
_DAY = r"(?P<day>\d\d?)(?: ?\^?\{? ?(?:st|nd|rd|th) ?\}?)?"
_YEAR = r"(?P<year>[12]\d{3})"
_NAME = r"(?P<month>[a-zäéû]{3,10})\.?"
_WEEKDAY = r"(?:on )?(?:[a-z]+day,? )?"
_FORMATS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日号일]",
        rf"(?P<month>\d\d?)([-/])(?P<day>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)([-/.])(?P<month>\d\d?)\2{_YEAR}",
        rf"{_WEEKDAY}{_NAME} {_DAY} ?,? ?{_YEAR}",
        rf"{_WEEKDAY}(?:the )?{_DAY}\.?[ -](?:of |de )?{_NAME},?[ -](?:de )?{_YEAR}",
    )
]


def parse_dates(text: str) -> list[str]:
    """Return the ISO dates that `text`, which has no markup, may denote. For 03/04/2020, March precedes April."""
    dates = []
    for pattern in _FORMATS if len(text) <= MAX_LENGTH else ():
        if match := pattern.fullmatch(text.lower()):
            with suppress(ValueError):
                month = _MONTH_NUMBERS.get(match["month"]) or int(match["month"])
                dates.append(date(int(match["year"]), month, int(match["day"])).isoformat())
    return dates
