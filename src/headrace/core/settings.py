"""The base of every block of the config file, and the spellings that they share."""

import re

import msgspec

DEFAULT_NAMESPACE = "default"

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)")
_DURATION_DAYS_MAX = 365_000
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


class Settings(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    """Subclasses describe each field with `msgspec.Meta(description=...)`, for the reference page,
    and repeat `frozen=True`, which type checkers do not inherit.

    A `ValueError` raised in `__post_init__` is reported with the file and the key of the block.
    """


class ConfigError(Exception):
    """A setting that cannot be used, found after the file was read."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key}: {cause}" if key else cause)
        self.key = key
        self.cause = cause


def duration_ms(text: str) -> int:
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 500ms, 60s, 5m, 1h")
    length_ms = float(match[1]) * _UNIT_MS[match[2]]
    if length_ms > _DURATION_DAYS_MAX * _UNIT_MS["d"]:
        raise ValueError(f"{text!r} is too long; a duration may be at most {_DURATION_DAYS_MAX}d")
    return round(length_ms)
