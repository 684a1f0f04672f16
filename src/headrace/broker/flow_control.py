"""Back-pressure: pauses publishers while consumers go on draining."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import LimitReached
from headrace.core.gate import Action, Gate

_NO_LIMIT: Final = 1 << 60
_LARGE_BYTES: Final = 1 << 20


class FlowControl:
    def __init__(self, gate: Gate) -> None:
        self.has_backpressure = False  # whether `hold` would pause a publisher; cheap to test after each read
        # The largest body that the disk has room for; below 0 once the disk is full.
        self.body_bytes_max = _NO_LIMIT
        self._gate = gate
        self._waiting_for_disk: list[Action] = []
        self._alarms: dict[str, None] = {}
        self._held: list[Action] = []
        self._wait_for_room: Callable[[Action], None] | None = None

    @property
    def resource_alarms(self) -> list[str]:
        return list(self._alarms)

    def pause_if_needed(self, resume: Action) -> bool:
        """Call it after publishing. True means that the caller must pause until `resume` is called."""
        wait_for_room = self._wait_for_room
        self._forget_pressure()
        if self._alarms:
            self._held.append(resume)
        elif wait_for_room is not None:
            wait_for_room(lambda: self._gate.soon(resume))
        else:
            return False
        return True

    def apply_backpressure(self, wait_for_room: Callable[[Action], None]) -> None:
        """Pauses the current publisher, because its message went to a destination that is too full."""
        if self._wait_for_room is None:
            self._gate.last(self._forget_pressure)
        self._wait_for_room = wait_for_room
        self.has_backpressure = True

    def set_alarm(self, reason: str, raised: bool) -> None:
        """While any alarm (such as "low on disk") is raised, every publisher is paused."""
        if raised:
            self._alarms[reason] = None
        else:
            self._alarms.pop(reason, None)
        self.has_backpressure = bool(self._alarms) or self._wait_for_room is not None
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
        """Call it before background work that grows the store. True means: wait until `resume` is called."""
        if self.body_bytes_max < 0:
            self._waiting_for_disk.append(resume)
        return self.body_bytes_max < 0

    def take_disk_room(self, size: int) -> None:
        """Refuses a body that the disk has no room for.

        Back-pressure only starts after a publish, so without this check new connections could fill the disk.
        """
        if size > self.body_bytes_max:
            raise LimitReached(f"the server's disk has no room for {size} more bytes")
        if size >= _LARGE_BYTES:  # many large bodies may arrive before the free space is measured again
            self.body_bytes_max -= size

    def _forget_pressure(self) -> None:
        self._wait_for_room = None
        self.has_backpressure = bool(self._alarms)
