"""Lets a long job on the event loop take turns with the wires."""

import asyncio
import time
from typing import Final

TURN_S: Final = 0.005


class Turns:
    """They are of processor time, so that a small job is one turn, and one commit, on a busy machine too."""

    def __init__(self) -> None:
        self._ends_at = time.thread_time() + TURN_S

    async def give_way(self) -> None:
        """If this turn is over. Anything may then have changed, and what was written may be committed."""
        if time.thread_time() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.thread_time() + TURN_S
