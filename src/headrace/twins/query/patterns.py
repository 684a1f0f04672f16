"""Users' regular expressions. RE2 never backtracks, so no pattern can stall the server."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

from headrace.twins.errors import BadRequestData, quoted

PATTERN_LENGTH_MAX: Final = 2048
_PROGRAM_BYTES_MAX: Final = 1 << 20

Pattern = Callable[[str], bool]


def compile_pattern(text: object, member: str = "idPattern") -> Pattern:
    """A test of whether the pattern occurs anywhere in a string."""
    if not isinstance(text, str) or not text or len(text) > PATTERN_LENGTH_MAX:
        raise BadRequestData(
            f"{member}: expected a regular expression of 1 to {PATTERN_LENGTH_MAX} characters"
        )
    try:
        return _compile(text)
    except ValueError as error:
        raise BadRequestData(f"{member}: {quoted(text)} is not a regular expression: {error}") from None


@lru_cache(maxsize=256)
def _compile(text: str) -> Pattern:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PROGRAM_BYTES_MAX
    try:
        search = re2.compile(text.encode(), options).search
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None
    return lambda subject: search(subject.encode(errors="replace")) is not None
