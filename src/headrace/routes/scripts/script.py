"""What a compiled script is to a stage, whichever language it was written in."""

import math
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, Protocol

SOURCE_BYTES_MAX: Final = 256 * 1024
RESULT_BYTES_MAX: Final = 4 * 1024 * 1024
DEPTH_MAX: Final = 64  # of arrays and objects in one another
VALUE_BYTES: Final = 8  # what each value of a result counts for, beside its text


class ScriptError(Exception):
    """A script that cannot be loaded, or a run that failed."""


class LimitError(ScriptError):
    """A run was stopped from outside. The script cannot catch it."""


class Limits(NamedTuple):
    steps: int = 1_000_000
    memory_bytes: int = 32 * 1024 * 1024


class Script(Protocol):
    """Runs share nothing, and never change the values that they are given."""

    names: frozenset[str]  # the variables that the script can read, of those that it was offered

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        """The result as JSON data, or None if there is none."""

    def accepts(self, variables: Mapping[str, Any]) -> bool:
        """Whether the result is one that keeps a message in a filter."""


class _Copier:
    def __init__(self) -> None:
        self._bytes_left = RESULT_BYTES_MAX

    def copy(self, value: object, depth: int) -> Any:
        self._bytes_left -= VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
        if self._bytes_left < 0:
            raise LimitError(f"the result is larger than {RESULT_BYTES_MAX} bytes")
        if isinstance(value, str):
            return _text(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise ScriptError(f"the result holds {value}, which JSON cannot")
            return float(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if not -(2**63) <= value < 2**64:
                raise ScriptError("the result holds an integer of more than 64 bits")
            return int(value)
        if depth >= DEPTH_MAX:
            raise LimitError(f"the result is nested more than {DEPTH_MAX} deep")
        if isinstance(value, list | tuple):
            return [self.copy(item, depth + 1) for item in value]
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise ScriptError("the result has a key that is not a string")
            return {self.copy(key, depth): self.copy(item, depth + 1) for key, item in value.items()}
        raise ScriptError(f"the result holds a {type(value).__name__.lower()}, which JSON cannot")


def _text(value: str) -> str:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ScriptError("the result holds text that is not Unicode") from None
    return str(value)


def as_json(value: object) -> Any:
    """A copy of `value` that every later stage and encoder can take."""
    return _Copier().copy(value, 0)
