"""What all kinds of window share: their values, their stored form, and their output."""

from typing import Any, Final

import msgspec
from mypy_extensions import mypyc_attr

from headrace.core.reading import BAD
from headrace.routes.items.item import Item
from headrace.routes.items.keys import Key
from headrace.routes.items.provenance import Provenance
from headrace.routes.items.values import as_text
from headrace.routes.persistence.state import KeyedState
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Accumulator, Reducers
from headrace.routes.stages.window_input import WindowInput, WindowSample

WHOLE: Final = ""  # in place of a member's name, for a message that is one signal
NO_WATERMARK: Final = -(2**61)

# The bits of `Window.flags`.
LATE: Final = 1  # it was opened behind the watermark
COMPLETE: Final = 2  # though late, it has every sample of its span
REPLACES: Final = 4  # its span has been sent before
BY_ARRIVAL: Final = 8  # its samples have no time of their own, so the clock closes it
OF_MEMBER: Final = 16  # it is of a member of flat JSON, which may well not be a measurement

_TRACED_WINDOWS_MAX: Final = 3
_REVISION_CHARS_MAX: Final = 200
_SOURCE_WORDS: Final = ("instance", "component", "topic")
_encode_into: Final = msgspec.json.Encoder().encode_into
_decode: Final = msgspec.json.Decoder().decode


@mypyc_attr(acyclic=True)
class Window:
    def __init__(
        self, serial: int, start_ms: int, flags: int, origin: list[Any], accumulator: Accumulator
    ) -> None:
        self.serial = serial  # tells it from the other windows of its key, in the journal
        self.start_ms = start_ms
        self.flags = flags
        self.late = bool(flags & LATE)
        self.accumulator = accumulator
        self.journalled = False
        self._origin: Any = _compacted(origin)

    def origin(self) -> list[Any]:
        """What the output inherits from the first message."""
        origin: list[Any] = _decode(self._origin) if isinstance(self._origin, bytes) else self._origin
        return origin

    def storable_origin(self) -> object:
        return msgspec.Raw(self._origin) if isinstance(self._origin, bytes) else self._origin


@mypyc_attr(acyclic=True)
class KeyWindows:
    """One key's open windows, in the order that they were opened."""

    def __init__(self) -> None:
        self.windows: list[Window] = []
        self.opened = 0
        self.watermark_ms = NO_WATERMARK  # windows that end here or earlier have closed
        self.heard_ms = 0  # when its last message arrived. Not stored: downtime is not silence
        self.heard_of_us = 0  # that message's own time
        self.has_had_arrival_times = False  # if not, none of its windows is `BY_ARRIVAL`

    def add(self, window: Window) -> None:
        self.windows.append(window)
        if window.flags & BY_ARRIVAL:
            self.has_had_arrival_times = True


class Windows:
    def __init__(
        self,
        context: StageContext,
        key: Key,
        source: WindowInput,
        reducers: Reducers,
        idle_min_ms: int,
        by_event_time: bool,
    ) -> None:
        self.tick_ms = 1000
        self._context = context
        self._corrects = context.feeds_twin or reducers.functions.carries
        self._key = key
        self._source = source
        self._reducers = reducers
        self._by_event_time = by_event_time
        self._key_is_in_body = any(path.in_body for path in key.paths)
        self._merges = key.text is not None and not any(word in key.text for word in _SOURCE_WORDS)
        self._series: KeyedState[KeyWindows] = context.state(
            self._pack,
            self._unpack,
            idle_min_ms,
            can_evict=None if context.route.key_limits.evicts else _has_no_windows,
            on_evict=self._close_evicted,
        )
        self._evicted: list[Item] = []
        # For each key, the key of its latest revision that has open windows.
        self._revised: dict[str, str] | None = None

    def process(self, item: Item, out: list[Item]) -> None:
        key, members = self._key.of(item), self._source.members(item, self._by_event_time)
        if members is not None:
            self._add_members(key, members, item, out)
            return
        points = self._source.points(item, self._by_event_time)
        base = key
        if item.samples() and "revision" in item.body and (revision := self._revision(item)):
            key = f"{key}#{revision}"
        if self._corrects:
            self._check(key, points)
        series = self._series.get(key) or self._new_series(key)
        if key != base or self._revised is None or self._revised:
            self._close_other_revisions(base, key, points, out)
        self._add(key, series, WHOLE, points, item, out)

    def take_over(self, earlier: "Windows") -> None:
        """Takes over the windows of the stage that this one replaces, which had the same spans and keys."""
        for key, series in earlier._series.items():
            for window in series.windows:
                window.accumulator = window.accumulator.with_reducers(self._reducers)
            self._series.adopt(key, series)
        self._evicted = earlier._evicted

    def _close_other_revisions(
        self, base: str, key: str, points: list[WindowSample], out: list[Item]
    ) -> None:
        """Sends a span's windows in the order of their samples, so a reader knows which were replaced."""
        if self._revised is None:
            self._revised = {
                base_key(each, window): each
                for each, series in self._series.items()
                for window in series.windows
                if base_key(each, window) != each
            }
        for other in (base, self._revised.get(base, base)):
            series = None if other == key else self._series.get(other)
            if series is not None:
                self._close_covering(other, series, points, out)
            if other != base and other != key and (series is None or not series.windows):
                del self._revised[base]
        if key != base:
            self._revised[base] = key

    def _close_covering(
        self, key: str, series: KeyWindows, points: list[WindowSample], out: list[Item]
    ) -> None:
        """Close the windows that any of the points would go into."""

    def _add_members(self, base: str, members: dict[str, WindowSample], item: Item, out: list[Item]) -> None:
        keys = {member: f"{base}#{member}" for member in members}
        if not keys:
            self._context.dropped(item, "no values")
        if self._corrects:
            for member, key in keys.items():
                self._check(key, [members[member]])
        self._series.make_room(list(keys.values()))
        for member, key in keys.items():
            self._add(key, self._series.get(key) or KeyWindows(), member, [members[member]], item, out)

    def _new_series(self, key: str) -> KeyWindows:
        self._series.make_room([key])
        return KeyWindows()

    def _check(self, key: str, points: list[WindowSample]) -> None:
        """Raises `Unprocessable` for a message that must be refused as a whole."""

    def _add(
        self,
        key: str,
        series: KeyWindows,
        member: str,
        points: list[WindowSample],
        item: Item,
        out: list[Item],
    ) -> None:
        raise NotImplementedError

    def _revision(self, item: Item) -> str:
        """Samples that are sent to replace earlier ones have windows of their own."""
        samples = item.samples()
        if not samples or "revision" not in item.body or self._reducers.is_edgecommons:
            return ""
        first = samples[0]
        is_replacing = isinstance(first, dict) and "replaces" in first  # false for a repeated time
        return as_text(item.body["revision"])[:_REVISION_CHARS_MAX] if is_replacing else ""

    def _origin(self, member: str, item: Item) -> list[Any]:
        envelope = item.envelope.copy()
        envelope["body"] = self._signal(item, member)
        origin = [item.topic, item.encoding, item.body_kind, item.output_topic, envelope]
        members = {} if self._reducers.is_edgecommons else self._members_to_keep(item)
        if members:
            origin.append(members)
        return origin

    def _open(self, series: KeyWindows, start_ms: int, flags: int, member: str, item: Item) -> Window:
        origin = self._origin(member, item)
        if len(origin) > 5 and "revision" in origin[5]:
            flags |= REPLACES
        if member != WHOLE:
            flags |= OF_MEMBER
        series.opened += 1
        window = Window(series.opened, start_ms, flags, origin, Accumulator(self._reducers))
        series.add(window)
        return window

    def _signal(self, item: Item, member: str) -> Any:
        """The output's signal. Where one topic carries several things, its name says which."""
        element = "" if item.provenance is None or self._key.text is not None else item.provenance.element
        if member != WHOLE:
            key = self._key.of(item)
            owner = key if self._key_is_in_body else element
            return {"id": f"{owner}.{member}" if owner else member, "name": f"{key}/{member}"}
        signal = item.body.get("signal") if isinstance(item.body, dict) else None
        if isinstance(signal, dict) and self._reducers.has_other_unit:
            return {name: value for name, value in signal.items() if name != "unit"}
        return {"id": element} if signal is None and element else signal

    def _members_to_keep(self, item: Item) -> dict[str, Any]:
        members: dict[str, Any] = {}
        if item.samples() is not None and not self._merges and isinstance(item.body.get("device"), dict):
            members["device"] = item.body["device"]
        elif item.device() is not None and not self._merges:
            identity = item.envelope["identity"]
            if identity.get("instance") not in (None, "main") or self._context.route.controllers.other(item):
                members["device"] = {
                    "adapter": identity.get("component"),
                    "instance": identity.get("instance"),
                }
        if self._key.text is None and (dataset_id := self._context.route.controllers.dataset_id(item)):
            members["datasetId"] = dataset_id
        if self._revision(item):
            members["revision"] = item.body["revision"]
        return members

    def _store(self, key: str, series: KeyWindows, item: Item, out: list[Item]) -> None:
        self._series.put(key, series)
        self._release_evicted(out)
        if item.trace is not None:
            spans = "; ".join([self._span(window) for window in series.windows[-_TRACED_WINDOWS_MAX:]])
            detail = f"{self._context.place}: into the window of key {key} (open: {spans or 'none'})"
            item.trace.step(self._context.route.place, "folded", detail)

    def _span(self, window: Window) -> str:
        raise NotImplementedError

    def _release_evicted(self, out: list[Item]) -> None:
        if self._evicted:
            out.extend(self._evicted)
            self._evicted = []

    def _close_evicted(self, key: str, series: KeyWindows) -> None:
        for window in series.windows:
            self._send(key, window, self._evicted)

    def _send(self, key: str, window: Window, out: list[Item]) -> None:
        raise NotImplementedError

    def _output(self, key: str, window: Window, start_ms: int, end_ms: int, out: list[Item]) -> Provenance:
        """Emits the window. Returns the output's provenance, whose times the caller sets."""
        origin, accumulator, provenance = window.origin(), window.accumulator, Provenance()
        results = accumulator.results()
        value = results[self._reducers.names[0]]
        is_silent = (
            bool(accumulator.carried)
            and not accumulator.count
            and not accumulator.excluded
            and not window.flags & REPLACES
        )
        if (
            value is None
            and window.flags & OF_MEMBER
            and (accumulator.count or is_silent)
            and not accumulator.has_numbers()
        ):
            return provenance
        is_unusable = (
            accumulator.excluded
            and not accumulator.count
            and self._reducers.names[0] not in accumulator.carried
        )
        is_void = (value is None or is_unusable) and not self._reducers.is_edgecommons
        sample: dict[str, Any] = {"value": value, "quality": BAD if is_void else accumulator.quality}
        bounds: dict[str, Any] = {"startMs": start_ms, "endMs": end_ms, "count": accumulator.count}
        if accumulator.carried:
            bounds["coverage"] = accumulator.carried["coverage"]
        if accumulator.excluded:
            bounds["excluded"] = accumulator.excluded
        if accumulator.non_numeric() and not self._reducers.is_edgecommons:
            bounds["nonNumeric"] = accumulator.non_numeric()
        if window.late and not window.flags & COMPLETE:
            bounds["late"] = True
        if window.flags & REPLACES:
            sample["replaces"] = True
        envelope: dict[str, Any] = origin[4].copy()
        signal, header = envelope["body"], envelope.get("header")
        body = {"signal": {"id": key} if signal is None else signal, "samples": [sample]}
        envelope["body"] = {
            **body,
            "agg": results,
            "window": bounds,
            **(origin[5] if len(origin) > 5 else {}),
        }
        if isinstance(header, dict):
            envelope["header"] = {**header, "name": "ProcessedTelemetry"}
        item = Item(origin[0], end_ms, origin[1], envelope, origin[2])
        item.output_topic = origin[3]
        item.provenance = provenance
        provenance.merged = self._merges
        provenance.is_partial = "late" in bounds
        out.append(item)
        return provenance

    def _pack(self, series: KeyWindows, whole: bool) -> list[Any]:
        data: list[Any] = [series.opened, series.watermark_ms]
        for window in series.windows:
            if window.journalled and not whole:
                data.append([window.serial, window.accumulator.pack(False)])
            else:
                data.append(
                    [
                        window.serial,
                        window.accumulator.pack(True),
                        window.start_ms,
                        window.flags,
                        window.storable_origin(),
                    ]
                )
                window.journalled = True
        return data

    def _unpack(self, data: list[Any], earlier: KeyWindows | None) -> KeyWindows:
        known = {} if earlier is None else {window.serial: window for window in earlier.windows}
        series = KeyWindows()
        series.opened, series.watermark_ms = data[0], data[1]
        for packed in data[2:]:
            if len(packed) > 2:
                window = Window(packed[0], packed[2], int(packed[3]), packed[4], Accumulator(self._reducers))
            else:
                window = known[packed[0]]
            window.accumulator.unpack(packed[1])
            series.add(window)
        return series


def base_key(key: str, window: Window) -> str:
    """The key of the series that a revision's window revises. For any other window, its own."""
    if not window.flags & REPLACES:
        return key
    origin = window.origin()
    if len(origin) < 6 or "revision" not in origin[5]:
        return key
    return key.removesuffix(f"#{as_text(origin[5]['revision'])[:_REVISION_CHARS_MAX]}")


def _compacted(origin: list[Any]) -> object:
    """As JSON it takes a sixth of the memory. What JSON would change, such as bytes, stays as it is."""
    buffer = bytearray()  # `encode` would return bytes with spare capacity
    try:
        _encode_into(origin, buffer)
        return bytes(buffer) if _decode(buffer) == origin else origin
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return origin


def _has_no_windows(series: KeyWindows) -> bool:
    return not series.windows
