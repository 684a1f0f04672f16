"""Holds publishers back, while consumers go on draining."""

from collections.abc import Callable

from headrace.core.gate import Action, Gate


class Flow:
    def __init__(self, gate: Gate) -> None:
        self.pressed = False  # whether `hold` would hold; cheap to test after each read
        self._gate = gate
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

    def _forget_pressure(self) -> None:
        self._wait_for_room = None
        self.pressed = bool(self._alarms)
