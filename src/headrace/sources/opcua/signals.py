"""Turns a server's values into readings: each once, in order, and never older than a STALE mark."""

import zlib

from asyncua import ua

from headrace.core.reading import BAD, GOOD, STALE, quality_of
from headrace.sources.driver import DriverOutput
from headrace.sources.opcua.nodes import Variable
from headrace.sources.opcua.positions import Positions
from headrace.sources.opcua.values import as_json, microseconds

_SEVERITY = 0xC000_0000
_OVERFLOW = 0x480  # Part 4, 7.39: the server dropped values from this item's queue


class MonitoredSignal:
    def __init__(self, variable: Variable, positions: Positions, output: DriverOutput) -> None:
        self.variable = variable
        self.position = positions.of(variable.id)
        self.waiting: list[ua.DataValue] | None = []  # live values, until the gap before them is read
        self._positions = positions
        self._output = output
        self._is_first = True
        self._read_until = 0  # from history, which may be ahead of the first live values

    def take_past(self, data: ua.DataValue) -> None:
        """A value from the server's history."""
        time = _time_of(data)
        if time is not None and time > self.position.time:
            self._publish(data, time)
            self._read_until = time

    def go_live(self) -> None:
        waiting, self.waiting = self.waiting or [], None
        for data in waiting:
            self.take(data)

    def take(self, data: ua.DataValue) -> None:
        if self.waiting is not None:
            self.waiting.append(data)
            return
        position, time = self.position, _time_of(data) or self._positions.heard_at
        if time < self._read_until or (time == self._read_until and not self._is_first):
            self._is_first = False
            return
        self._read_until = 0
        if self._is_first:
            # A subscription starts with the current value, however old that is.
            self._is_first = False
            if position.time < time <= position.stale_at:
                self._publish(data, time)
            if not position.stale_at and time <= position.time and _checksum(data) == position.checksum:
                return
            if time <= (latest := max(position.time, position.stale_at)):
                time = max(self._positions.heard_at, latest + 1)  # the value still holds, so it is dated now
        self._publish(data, time)

    def _publish(self, data: ua.DataValue, time: int) -> None:
        position, status = self.position, data.StatusCode or ua.StatusCode()
        position.time, position.checksum = time, _checksum(data)
        if time > position.stale_at:
            position.stale_at = 0
        self._positions.changed(position)
        if status.value & _OVERFLOW == _OVERFLOW:
            self._output.missed += 1
        try:
            value = as_json(data.Value)
        except ValueError as error:
            self._output.fault(position.signal, time, str(error))
            return
        quality = quality_of(status.value & _SEVERITY) if status.value & _SEVERITY else GOOD
        cause = ua.StatusCode(status.value & 0xFFFF_0000).name if status.value >> 16 else None
        if value is None and quality == GOOD:
            quality, cause = BAD, "the value is null"
        self._output.add(
            position.signal, None if quality == BAD else value, time, quality, cause, self.variable.unit
        )


def mark_stale(
    positions: Positions, output: DriverOutput, cause: str, signals: set[str] | None = None
) -> None:
    """Dates the marks by the server's clock, so that its next values are newer even if that is slow."""
    for position in positions.by_signal.values():
        if position.time and not position.stale_at and (signals is None or position.signal in signals):
            position.stale_at = max(positions.heard_at, position.time + 1)
            positions.changed(position)
            output.add(position.signal, None, position.stale_at, STALE, cause)


def _time_of(data: ua.DataValue) -> int | None:
    return microseconds(data.SourceTimestamp) or microseconds(data.ServerTimestamp)


def _checksum(data: ua.DataValue) -> int:
    status = 0 if data.StatusCode is None else data.StatusCode.value >> 16
    return zlib.crc32(ascii((None if data.Value is None else data.Value.Value, status)).encode())
