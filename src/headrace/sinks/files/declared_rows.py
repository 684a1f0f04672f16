"""A layout whose columns the user declares, each by a key path and a type."""

import re
import sys
from collections.abc import Callable
from typing import Any

import msgspec

from headrace.routes.formats import payloads
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.paths import MISSING, Path, Step, parse_steps, walk_all
from headrace.routes.items.values import as_text
from headrace.sinks.config import Rows
from headrace.sinks.files.partitions import row_time_us
from headrace.sinks.files.tables import LONG_MAX, LONG_MIN, Row, Shaped, TableField, TableSchema
from headrace.sinks.record import SinkRecord, Unwritable

_OTHER_ROOTS = ("content_type", "content_encoding", "schema")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


_CASTS: dict[str, Callable[[Any], Any]] = {
    "string": as_text,
    "json": lambda value: msgspec.json.encode(value).decode(),
    "long": lambda value: int(value) if _is_number(value) and LONG_MIN <= value <= LONG_MAX else None,
    "double": lambda value: float(value) if _is_number(value) else None,
    "bool": lambda value: value if isinstance(value, bool) else None,
}


class _Finder:
    """Follows a path as it is written, or else with `source_ts` spelled as `sourceTs`."""

    def __init__(self, text: str, exploded: list[Step] | None = None) -> None:
        camel = re.sub(r"(?<=[a-z])_([a-z])", lambda match: match[1].upper(), text)
        self._paths = [Path(spelling) for spelling in dict.fromkeys((text, camel))]
        steps = parse_steps(text)
        self._in_envelope = steps if steps[0] in _OTHER_ROOTS else None
        self._in_element: list[list[Step]] = []
        if exploded is not None and _from_root(steps)[: len(exploded)] == exploded:
            self._in_element = [_from_root(parse_steps(path.text))[len(exploded) :] for path in self._paths]

    def find(self, item: Item, element: Any = MISSING) -> Any:
        """None where nothing matches."""
        if self._in_element:
            found = [value for steps in self._in_element for value in walk_all(element, steps)]
        else:
            found = walk_all(item.envelope, self._in_envelope) if self._in_envelope else []
            found += [value for path in self._paths for value in path.all(item)]
        return found[0] if found and found[0] is not MISSING else None


def _from_root(steps: list[Step]) -> list[Step]:
    return steps[1:] if steps[0] == "body" else steps


class DeclaredRows:
    def __init__(self, rows: Rows, tells_times: bool) -> None:
        self._tells_times = tells_times
        array = rows.explode and rows.explode.removesuffix("[]")
        self._array = _Finder(array) if array else None
        exploded = [*_from_root(parse_steps(array)), None] if array else None
        self._columns = [(_Finder(column.path, exploded), _CASTS[column.type]) for column in rows.columns]
        fields = (
            TableField(each.name, "string" if each.type == "json" else each.type) for each in rows.columns
        )
        self.tables = [TableSchema("Projection", tuple(fields))]

    def shape(self, record: SinkRecord) -> Shaped:
        try:
            item = payloads.decode(record.topic, record.received_ms, record.payload)
        except Unprocessable as error:
            raise Unwritable(str(error)) from None
        array = None if self._array is None else self._array.find(item)
        elements = array if isinstance(array, list) else [MISSING]
        times = [row_time_us(item, element) for element in elements] if self._tells_times else []
        return 0, [self._row(item, element) for element in elements], times

    def _row(self, item: Item, element: Any) -> Row:
        found = [(finder.find(item, element), cast) for finder, cast in self._columns]
        return [None if value is None else cast(value) for value, cast in found]
