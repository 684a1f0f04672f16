"""InfluxDB's line protocol: `measurement,tag=value field=1.5,count=2i 1700000000000000000`.

As in InfluxDB, a backslash in a name is literal unless it comes before a character that would end the name.
"""

import re
from typing import Any, Final

from headrace.routes.formats.parts import (
    NAME_CHARS_MAX,
    check_count,
    escaped,
    identity_under,
    taken_at,
    time_text,
    with_parts,
)
from headrace.routes.items.item import ENVELOPE, Item, Unprocessable
from headrace.routes.items.samples import MEMBERS_MAX

LINE_CHARS_MAX: Final = 1 << 20
FAULTS_SHOWN_MAX: Final = 5

_SERIES_KEPT_MAX: Final = 50_000
_SERIES_KEPT_CHARS_MAX: Final = 512
_INT64_END: Final = 1 << 63
_NUMBER_CHARS: Final = "0123456789.-+eE"
_WORDS: Final[dict[str, bool | None]] = {
    **dict.fromkeys(["t", "T", "true", "True", "TRUE"], True),
    **dict.fromkeys(["f", "F", "false", "False", "FALSE"], False),
    **dict.fromkeys(["nan", "NaN", "inf", "-inf", "+Inf", "-Inf"], None),  # a missing value
}
_NAME: Final = r"(?:\\[ ,=]|[^ ,=\n])++"
_KEY: Final = re.compile(r"[ \t]*+((?:\\ |[^ \n])++) *+")
_MEASUREMENT: Final = re.compile(r"(?:\\,|[^,])++")
_TAG: Final = re.compile(rf",({_NAME})=(=?{_NAME}|=)")  # InfluxDB takes a leading = too
_FIELD: Final = re.compile(rf'({_NAME})=(?:"((?:[^"\\]++|\\.)*+)"|([^ ,"\r\n]++))(,?)', re.DOTALL)
_TIME: Final = re.compile(r"(?: ++([^ \r\n]++))?[ \r]*+(?=\n|\Z)")
_NOT_UTF8: Final = re.compile(r"[\ud800-\udfff]")  # as `surrogateescape` leaves such bytes
_IN_NAME: Final = re.compile(r"\\([ ,=])")
_IN_STRING: Final = re.compile(r'\\(["\\])')


class LineSeries:
    """A measurement and a tag set."""

    def __init__(self, measurement: str, tags: dict[str, str]) -> None:
        self.measurement = measurement
        self.tags = tags
        self._topic = ""
        self._identity: dict[str, Any] = {}

    def identity(self, topic: str) -> dict[str, Any]:
        if topic != self._topic or not self._identity:
            names = [] if topic.rpartition("/")[2] == self.measurement else [_label(self.measurement)]
            names += [f"{_label(key)}={_label(self.tags[key])}" for key in sorted(self.tags)]
            self._topic, self._identity = topic, identity_under(topic, names)
        return self._identity


class LinePoint:
    def __init__(self, series: LineSeries, fields: dict[str, Any], time_ns: int | None, line: str) -> None:
        self.series = series
        self.fields = fields
        self.time_ns = time_ns
        self.line = line  # with its time in nanoseconds


_known_series: Final[dict[str, LineSeries]] = {}


class LineReader:
    """Reads a text a slice at a time, and goes on past a line that is wrong."""

    def __init__(self, text: str, unit_ns: int = 1) -> None:
        self.fault_count = 0
        self.faults: list[str] = []  # the first few
        self._text = text
        self._unit_ns = unit_ns
        self._position = 0
        self._line_number = 0
        self._time_given = ""  # the last time's text, since neighbouring lines mostly have the same
        self._time_ns = 0
        self._time_in_ns = ""

    def is_done(self) -> bool:
        return self._position >= len(self._text)

    def read(self, chars: int) -> list[LinePoint]:
        """The points of the lines that start within the next `chars` characters."""
        text, points = self._text, []
        stop = min(self._position + chars, len(text))
        while self._position < stop:
            start = self._position
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            line = text[start:end]
            self._position = end + 1
            self._line_number += 1
            try:
                point = self._point(line, start)
            except ValueError as error:
                self.fault_count += 1
                if len(self.faults) < FAULTS_SHOWN_MAX:
                    self.faults.append(f"unable to parse line {self._line_number}, {line[:80]!r}: {error}")
            else:
                if point is not None:
                    points.append(point)
        return points

    def _point(self, line: str, start: int) -> LinePoint | None:
        if len(line) > LINE_CHARS_MAX:
            raise ValueError(f"it has more than {LINE_CHARS_MAX} characters")
        words = line.split(" ", 3)
        series = _known_series.get(words[0])
        is_plain = len(words) == 3 and words[2].isdigit() and '"' not in line and "\\" not in line
        if series is None or not is_plain or not line.isascii():
            return self._scanned_point(line, start)
        fields: dict[str, Any] = {}
        for field in words[1].split(","):
            name, _, value = field.partition("=")
            if not name or not value:
                return self._scanned_point(line, start)  # the slow parser names the error
            fields[name] = _value(value)
        return self._timed(series, fields, line, words[2])

    def _scanned_point(self, line: str, start: int) -> LinePoint | None:
        """The slow parser, for any line: one with escapes, extra spaces, or strings with line feeds."""
        if not line.strip() or line.lstrip().startswith("#"):
            return None
        text, limit = self._text, start + LINE_CHARS_MAX + 1
        key = _KEY.match(text, start, limit)
        assert key is not None
        found: list[re.Match[str]] = []
        position, has_more = key.end(), True
        while has_more:
            field = _FIELD.match(text, position, limit)
            if field is None:
                raise ValueError("a field is name=value, and a string has both its quotes")
            found.append(field)
            position, has_more = field.end(), field[4] == ","
        time = _TIME.match(text, position, limit)
        if time is None or time.end() == limit:
            raise ValueError("only a timestamp may follow the fields")
        self._position = time.end() + 1
        self._line_number += text.count("\n", start, position)
        if _NOT_UTF8.search(text, start, time.end()):
            raise ValueError("it is not UTF-8")
        fields: dict[str, Any] = {}
        for field in found:
            value = _value(field[3]) if field[2] is None else _unescaped(_IN_STRING, field[2])
            fields[_unescaped(_IN_NAME, field[1])] = value
        series, given = _known_series.get(key[1]) or _new_series(key[1]), time[1] or ""
        return self._timed(series, fields, text[key.start(1) : time.end(1) if given else position], given)

    def _timed(self, series: LineSeries, fields: dict[str, Any], line: str, given: str) -> LinePoint:
        if len(fields) > MEMBERS_MAX:
            raise ValueError(f"it has more than {MEMBERS_MAX} fields")
        if not given:
            return LinePoint(series, fields, None, line)
        if given != self._time_given:
            time_ns = _integer(given) * self._unit_ns
            if not -_INT64_END < time_ns < _INT64_END:
                raise ValueError("its time is outside the years 1677 to 2262; check the precision")
            self._time_given, self._time_ns, self._time_in_ns = given, time_ns, str(time_ns)
        if self._unit_ns != 1:
            line = line[: len(line) - len(given)] + self._time_in_ns
        return LinePoint(series, fields, self._time_ns, line)


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Raises `Unprocessable`."""
    check_count(payload.count(b"\n"))
    try:
        reader = LineReader(payload.decode("utf-8-sig").rstrip("\0"))
    except UnicodeDecodeError as error:
        raise Unprocessable(f"the payload is not UTF-8 text ({error})") from None
    points = reader.read(len(payload))
    if reader.faults:
        raise Unprocessable(reader.faults[0])
    return item_of(topic, received_ms, payload, points)


def item_of(topic: str, received_ms: int, payload: bytes, points: list[LinePoint]) -> Item:
    """Each point is a part, with its fields as a flat body."""
    parts: list[Item] = []
    previous: LinePoint | None = None
    header: dict[str, Any] = {}
    provenance = taken_at(received_ms * 1000)
    for point in points:
        series, time_ns = point.series, point.time_ns
        if (
            previous is None
            or time_ns != previous.time_ns
            or series.measurement != previous.series.measurement
        ):
            header = {"name": series.measurement}
            # A point without a time gets that of its arrival, even if it has a field named `ts` or `time`.
            provenance = taken_at(received_ms * 1000 if time_ns is None else time_ns // 1000)
            if time_ns is not None:  # clients resend freely, since InfluxDB keeps one point for each time
                provenance.replaces, provenance.nanos = True, time_ns % 1000
                header["timestamp"] = time_text(time_ns // 1000)
        identity = series.identity(topic)
        envelope = {"header": header, "identity": identity, "tags": series.tags, "body": point.fields}
        part = Item(topic, received_ms, ENVELOPE, envelope)
        part.provenance, part.controller = provenance, ""  # a point names no controller
        parts.append(part)
        previous = point
    return with_parts(topic, received_ms, payload, parts)


def _new_series(key: str) -> LineSeries:
    if len(key) > NAME_CHARS_MAX:
        raise ValueError(f"its measurement and tags have more than {NAME_CHARS_MAX} characters")
    measurement = _MEASUREMENT.match(key)
    if measurement is None:
        raise ValueError("it has no measurement")
    tags: dict[str, str] = {}
    position = measurement.end()
    while position < len(key):
        tag = _TAG.match(key, position)
        if tag is None:
            raise ValueError("a tag is name=value, with neither empty")
        name = _unescaped(_IN_NAME, tag[1])
        if name in tags:
            raise ValueError(f"it has the tag {name[:60]!r} twice")
        tags[name], position = _unescaped(_IN_NAME, tag[2]), tag.end()
    series = LineSeries(_unescaped(_IN_NAME, measurement[0]), tags)
    if len(_known_series) >= _SERIES_KEPT_MAX:
        _known_series.clear()
    if len(key) <= _SERIES_KEPT_CHARS_MAX:
        _known_series[key] = series
    return series


def _value(text: str) -> Any:
    suffix = text.lstrip(_NUMBER_CHARS)
    if not suffix:
        number = float(text)
        if number - number == 0:
            return number
    elif suffix == "i":
        whole = _integer(text[:-1])
        if -_INT64_END <= whole < _INT64_END:
            return whole
    elif suffix == "u":
        whole = _integer(text[:-1])
        if 0 <= whole < 2 * _INT64_END:
            return whole
    elif text in _WORDS:
        return _WORDS[text]
    else:
        raise ValueError(f"{text[:60]!r} is no number or boolean, and a string needs quotes")
    raise ValueError(f"{text[:60]} is out of range")


def _integer(text: str) -> int:
    if len(text) > 40 or not text.isascii() or not text.removeprefix("-").isdigit():
        raise ValueError(f"{text[:60]!r} is not an integer")
    return int(text)


def _unescaped(escape: re.Pattern[str], text: str) -> str:
    return escape.sub(r"\1", text) if "\\" in text else text


def _label(name: str) -> str:
    return escaped(name).replace("=", "\\=")
