"""Users' regular expressions. RE2 never backtracks, so no pattern can stall the server."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from headrace.twins.model.errors import BadRequestData, quoted

PATTERN_LENGTH_MAX: Final = 2048
_PROGRAM_BYTES_MAX: Final = 1 << 20

Pattern = Callable[[str], bool]


def compile_pattern(text: object, parameter: str = "idPattern") -> Pattern:
    """A test of whether the pattern occurs anywhere in a string."""
    if not isinstance(text, str) or not text or len(text) > PATTERN_LENGTH_MAX:
        raise BadRequestData(
            f"{parameter}: expected a regular expression of 1 to {PATTERN_LENGTH_MAX} characters"
        )
    try:
        search = _compile(text).search
    except ValueError as error:
        raise BadRequestData(f"{parameter}: {quoted(text)} is not a regular expression: {error}") from None
    return lambda subject: search(subject.encode(errors="replace")) is not None


def program_size(pattern: str) -> int:
    """Of a valid pattern. At worst, a search takes this many steps for each byte."""
    return int(_compile(pattern).programsize)


@lru_cache(maxsize=256)
def _compile(text: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PROGRAM_BYTES_MAX
    try:
        return re2.compile(text.encode(), options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None
