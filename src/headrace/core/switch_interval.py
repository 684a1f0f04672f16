"""How long a thread waits for the GIL before it takes it from another.

The loop gives the GIL up for every read of a socket, and for every row that it writes to SQLite. If it waited
the usual interval each time, one thread that computes, as for an export, would hold up a whole fleet. So the
interval is very short during such calls. At other times that would starve the threads, or spend the processor
on switching.
"""

import ctypes
import sys
from typing import Final

_USUAL_S: Final = 0.0005  # Python's default is 5 ms
_SHORT_S: Final = 0.00001
_TIMER_SLACK_NS: Final = 1000  # Linux's default would add 50 µs to each wait
_PR_SET_TIMERSLACK: Final = 29


class SwitchInterval:
    def __init__(self) -> None:
        self._is_ours = False  # a program that embeds the server keeps its own
        self._shortenings = 0

    @property
    def is_short(self) -> bool:
        """A thread that can pause should do so meanwhile."""
        return self._shortenings > 0

    def take_over(self) -> None:
        self._is_ours = True
        sys.setswitchinterval(_USUAL_S)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(_TIMER_SLACK_NS))

    def shorten(self) -> None:
        """Each call needs its own `restore`."""
        if self._is_ours:
            self._shortenings += 1
            if self._shortenings == 1:
                sys.setswitchinterval(_SHORT_S)

    def restore(self) -> None:
        if self._is_ours:
            self._shortenings -= 1
            if self._shortenings == 0:
                sys.setswitchinterval(_USUAL_S)


SWITCH_INTERVAL: Final = SwitchInterval()
