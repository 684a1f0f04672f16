"""JSON Lines, and its near relations: an array of objects, or indented objects one after another."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from headrace.cli.recordings import names
from headrace.cli.recordings.options import RecordingError
from headrace.cli.recordings.source import RawRecord
from headrace.cli.recordings.text import TextFile

_RECORD_CHARS_MAX = 1 << 20
_DEPTH_MAX = 32
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\[\]\x1e]+|(?://|#|```).*)*")


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def looks_like_json(file: TextFile) -> bool:
    with file.open() as text:
        head = text.read(4096)
    return head[_skip_gap(head, 0) :].startswith("{")


class JsonRecords:
    is_typed = True
    separator = ""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self.notes: list[str] = []
        self.titles: list[str] = []

    def headings(self, column: str) -> list[str]:
        return [column]

    def records(self) -> Iterator[RawRecord]:
        with self._file.open() as text:
            buffer, at, line, has_more = "", 0, 1, True
            while True:
                if has_more and len(buffer) - at < _RECORD_CHARS_MAX:
                    more = text.read(2 * _RECORD_CHARS_MAX)
                    buffer, at, has_more = buffer[at:] + more, 0, bool(more)
                start = _skip_gap(buffer, at)
                line += buffer.count("\n", at, start)
                if start == len(buffer) and not has_more:
                    return
                at = start
                if at < len(buffer):
                    records, at = _decode(buffer, start, line)
                    yield from records
                    line += buffer.count("\n", start, at)


def _skip_gap(buffer: str, at: int) -> int:
    gap = _BETWEEN_RECORDS.match(buffer, at)
    return gap.end() if gap else at


def _decode(buffer: str, start: int, line: int) -> tuple[list[RawRecord], int]:
    try:
        value, end = _DECODER.raw_decode(buffer, start)
        if buffer.count("{", start, end) + buffer.count("[", start, end) > _DEPTH_MAX:
            _check_depth(value)
        if "\\ud" in buffer[start:end].lower():
            json.dumps(value, ensure_ascii=False).encode()
        if isinstance(value, dict):
            return [RawRecord(line, cells) for cells in _samples(value) or [_flatten(value, "")]], end
        fault = "expected a JSON object"
    except json.JSONDecodeError as error:
        fault = f"it is not JSON, or longer than 1 MiB ({error.msg.removesuffix(' at').lower()})"
    except (RecursionError, RecordingError):
        fault = f"it nests deeper than {_DEPTH_MAX} levels"
    except UnicodeError:
        fault = "it holds half of a surrogate pair"
    except ValueError:
        fault = "it holds a number that is too long"
    end = buffer.find("\n", start)
    return [RawRecord(line, {}, f"{fault}; correct it")], len(buffer) if end < 0 else end


def _check_depth(value: object, depth: int = 1) -> None:
    """How deep the decoder itself goes depends on Python's version."""
    if isinstance(value, dict | list):
        if depth > _DEPTH_MAX:
            raise RecordingError
        for member in value.values() if isinstance(value, dict) else value:
            _check_depth(member, depth + 1)


def _samples(message: dict[str, Any]) -> list[dict[str, object]]:
    """A recorded signal update gives one record for each sample."""
    match message.get("body", message):
        case {"signal": {"id": str(signal)}, "samples": [*samples]}:
            return [
                {
                    "time": sample.get("sourceTs") or sample.get("serverTs"),
                    "signal": signal,
                    "value": sample.get("value"),
                    "quality": sample.get("quality"),
                }
                for sample in samples
                if isinstance(sample, dict)
            ]
    return []


def _flatten(value: dict[str, Any], prefix: str) -> dict[str, object]:
    cells: dict[str, object] = {}
    for key, member in value.items():
        name = prefix + names.tidy(key)
        if isinstance(member, dict):
            cells.update(_flatten(member, name + "."))
        else:
            cells[name] = member
    return cells
