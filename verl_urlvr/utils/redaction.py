"""Keep secrets that a user passes in overrides out of the files that a run writes."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

REDACTED = "<redacted>"

_SECRET_NAME = re.compile(
    r"(?i:(?:^|[_-])(?:token|secret|pass(?:word|wd|phrase)?|credentials?|auth(?:orization)?|cookie|dsn|webhook"
    r"|(?:api|access|private)[_-]?key)(?:$|[_-]))|(?:^|_)(?:KEY|PAT|PWD)$"
)
_ENVIRONMENT_REFERENCE = re.compile(r"\$\{oc\.env:\s*(\w+)")
_URL_SECRET = re.compile(r"://(?:[^/:@\s]*:)?([^/@\s]+)@|[?&][\w-]*(?:key|token|secret|sig\w*)=([^&\s]+)", re.I)
# verl prints its config with pprint, which wraps at whitespace and escapes quotes and backslashes.
_SEPARATORS = re.compile(r"""[\s'"\\]+""")
_NON_SECRET_VALUES = frozenset({"true", "false", "none", "null", "token", "bearer", "basic"})
_MIN_SECRET_LENGTH = 4
# An environment variable's name may not mark it as a secret, so every value of at least this length is redacted.
_MIN_UNNAMED_SECRET_LENGTH = 12


class Redactor:
    """Replace the secrets found in `settings`: nested mappings and lists, whose keys may be dotted."""

    def __init__(self, settings: Any) -> None:
        secrets = {
            fragment
            for value in _find_secrets("", settings)
            if not os.path.exists(value)
            for fragment in (value, *_SEPARATORS.split(value))
            if len(fragment) >= _MIN_SECRET_LENGTH and fragment.lower() not in _NON_SECRET_VALUES
        }
        alternatives = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        self._pattern = re.compile(alternatives) if secrets else None

    def redact(self, value: Any) -> Any:
        """Return `value`, a string or nested mappings and lists, with every secret in its strings replaced."""
        match value:
            case str() if self._pattern:
                return self._pattern.sub(REDACTED, value)
            case Mapping():
                return {key: self.redact(item) for key, item in value.items()}
            case list():
                return [self.redact(item) for item in value]
        return value


def _find_secrets(key: str, value: Any) -> Iterator[str]:
    match value:
        case Mapping():
            for name, item in value.items():
                yield from _find_secrets(f"{key}.{name}", item)
        case list():
            for item in value:
                yield from _find_secrets(key, item)
        case str():
            parent, _, name = key.rpartition(".")
            is_long_variable = parent.endswith("env_vars") and len(value) >= _MIN_UNNAMED_SECRET_LENGTH
            if "${" not in value and (_SECRET_NAME.search(name) or is_long_variable):
                yield value
            yield from (password or parameter for password, parameter in _URL_SECRET.findall(value))
            for variable in filter(_SECRET_NAME.search, _ENVIRONMENT_REFERENCE.findall(value)):
                yield os.getenv(variable, "")
