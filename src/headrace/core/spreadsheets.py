"""Values as CSV cells."""

from typing import Any, Final

import msgspec

_FORMULA_STARTS: Final = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if isinstance(value, str):
        return "'" + value if value.startswith(_FORMULA_STARTS) else value
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list | bool) else value
