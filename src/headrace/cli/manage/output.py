"""Tables for people, and JSON for scripts. Control characters in clients' text never reach the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_WIDTH_IN_A_PIPE = 10_000


class Rate(float):
    """A figure for each second."""


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def text_of(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Rate):
        return f"{value:,.1f}/s" if value < 100 else f"{value:,.0f}/s"
    if isinstance(value, int):
        return f"{value:,}"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def payload_text(payload: dict[str, Any]) -> str:
    is_document = payload["encoding"] in ("json", "protobuf")
    text = json.dumps(payload["value"], ensure_ascii=False) if is_document else payload["value"]
    prefix = "base64:" if payload["encoding"] == "base64" else ""
    return printable(prefix + text) + (f"… ({payload['bytes']:,} bytes)" if payload["truncated"] else "")


def duration_text(seconds: int) -> str:
    days, hours, minutes = seconds // 86_400, seconds // 3600 % 24, seconds // 60 % 60
    return f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m {seconds % 60}s"


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _WIDTH_IN_A_PIPE
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    made = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        is_figure = any(type(row[index]) in (int, Rate) for row in rows)
        made.add_column(heading.upper(), justify="right" if is_figure else "left", overflow="fold")
    for row in rows:
        made.add_row(*(Text(text_of(value)) for value in row))
    return made


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]], noun: str, total: int = 0) -> None:
    """`total` is the count of all rows, if these are only the first."""
    if rows:
        console().print(table(headings, rows))
    else:
        note(f"There are no {noun}.")
    if total > len(rows):
        note(f"{len(rows):,} of {total:,} {noun}; see --limit.")


def print_members(members: Iterable[tuple[str, Any]]) -> None:
    members = list(members)
    width = max(len(name) for name, _ in members)
    for name, value in members:
        print(f"{name:<{width}}  {text_of(value)}")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
