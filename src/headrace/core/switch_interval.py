"""How long a thread waits for the GIL before it takes it from another.

The loop gives the GIL up for every read of a socket. If it waited the usual interval each time, one thread
that computes, as for an export, would hold up a whole fleet. So the interval is very short while the loop
reads. At other times that would starve the threads, or spend the processor on switching.
"""

import ctypes
import sys
from typing import Final

_USUAL_S: Final = 0.0005  # Python's default is 5 ms
_WHILE_READING_S: Final = 0.00001
_TIMER_SLACK_NS: Final = 1000  # Linux's default would add 50 µs to each wait
_PR_SET_TIMERSLACK: Final = 29


class SwitchInterval:
    def __init__(self) -> None:
        self._is_ours = False  # a program that embeds the server keeps its own

    def take_over(self) -> None:
        self._is_ours = True
        self.set_reading(False)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(_TIMER_SLACK_NS))

    def set_reading(self, is_reading: bool) -> None:
        if self._is_ours:
            sys.setswitchinterval(_WHILE_READING_S if is_reading else _USUAL_S)


SWITCH_INTERVAL: Final = SwitchInterval()
