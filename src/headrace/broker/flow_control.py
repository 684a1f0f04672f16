"""Holds publishers back, while consumers go on draining."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import LimitReached
from headrace.core.gate import Action, Gate

_NO_LIMIT: Final = 1 << 60
_LARGE_BYTES: Final = 1 << 20


class FlowControl:
    def __init__(self, gate: Gate) -> None:
        self.pressed = False  # whether `hold` would hold; cheap to test after each read
        self.body_bytes_max = _NO_LIMIT  # the largest that the disk has room for; below 0 once it is full
        self._gate = gate
        self._waiting_for_disk: list[Action] = []
        self._alarms: dict[str, None] = {}
        self._held: list[Action] = []
        self._wait_for_room: Callable[[Action], None] | None = None

    @property
    def alarms(self) -> list[str]:
        return list(self._alarms)

    def hold(self, resume: Action) -> bool:
        """For whoever has just published. True means: publish no more until `resume` is called."""
        wait_for_room = self._wait_for_room
        self._forget_pressure()
        if self._alarms:
            self._held.append(resume)
        elif wait_for_room is not None:
            wait_for_room(lambda: self._gate.soon(resume))
        else:
            return False
        return True

    def press(self, wait_for_room: Callable[[Action], None]) -> None:
        """The message that is being published went somewhere that is too full."""
        if self._wait_for_room is None:
            self._gate.last(self._forget_pressure)
        self._wait_for_room = wait_for_room
        self.pressed = True

    def set_alarm(self, reason: str, raised: bool) -> None:
        """While any alarm (such as "low on disk") is raised, every publisher is held."""
        if raised:
            self._alarms[reason] = None
        else:
            self._alarms.pop(reason, None)
        self.pressed = bool(self._alarms) or self._wait_for_room is not None
        if not self._alarms:
            held, self._held = self._held, []
            for resume in held:
                self._gate.soon(resume)

    def set_disk_room(self, body_bytes_max: int) -> None:
        self.body_bytes_max = body_bytes_max
        if body_bytes_max >= 0:
            waiting, self._waiting_for_disk = self._waiting_for_disk, []
            for resume in waiting:
                self._gate.soon(resume)

    def waits_for_disk(self, resume: Action) -> bool:
        """For the broker's own work that grows the store. True means: stop until `resume` is called."""
        if self.body_bytes_max < 0:
            self._waiting_for_disk.append(resume)
        return self.body_bytes_max < 0

    def take_disk_room(self, size: int) -> None:
        """A publisher is held only after its publish, so without this new connections could fill the disk."""
        if size > self.body_bytes_max:
            raise LimitReached(f"the server's disk has no room for {size} more bytes")
        if size >= _LARGE_BYTES:  # many may be complete at once, before the disk is looked at again
            self.body_bytes_max -= size

    def _forget_pressure(self) -> None:
        self._wait_for_room = None
        self.pressed = bool(self._alarms)
