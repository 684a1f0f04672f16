"""How far each signal has been published. It is committed with the readings, so it holds through a crash."""

from typing import Final

import msgspec

_SIGNALS_PER_PART: Final = 100  # a batch saves only the parts that it changed
_HEARD: Final = "heard"


class SignalPosition(msgspec.Struct, array_like=True):
    """Times are microseconds on the server's clock."""

    signal: str
    part: int
    time: int = 0  # of its last reading, or 0 before the first
    checksum: int = 0  # of that reading's value and status
    stale_at: int = 0  # when it was marked STALE, unless a reading has followed


class Positions:
    def __init__(self, state: dict[str, bytes]) -> None:
        self.heard_at = int(state.get(_HEARD, 0))  # the server's last known time
        self._parts = [
            msgspec.msgpack.decode(state[str(part)], type=list[SignalPosition])
            for part in range(len(state.keys() - {_HEARD}))
        ]
        self.by_signal = {position.signal: position for part in self._parts for position in part}
        self._changed: set[int] = set()
        self._saved_heard_at = self.heard_at

    def of(self, signal: str) -> SignalPosition:
        if signal not in self.by_signal:
            if not self._parts or len(self._parts[-1]) >= _SIGNALS_PER_PART:
                self._parts.append([])
            self.by_signal[signal] = position = SignalPosition(signal, len(self._parts) - 1)
            self._parts[-1].append(position)
            self.changed(position)
        return self.by_signal[signal]

    def changed(self, position: SignalPosition) -> None:
        self._changed.add(position.part)

    def take_changes(self) -> dict[str, bytes]:
        changes = {str(part): msgspec.msgpack.encode(self._parts[part]) for part in self._changed}
        self._changed.clear()
        if self.heard_at != self._saved_heard_at:
            self._saved_heard_at = self.heard_at
            changes[_HEARD] = b"%d" % self.heard_at
        return changes
