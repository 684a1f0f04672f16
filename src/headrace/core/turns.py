"""Lets a long job yield the event loop every few milliseconds, so that clients are served meanwhile."""

import asyncio
import time
from typing import Final

TURN_S: Final = 0.005


class Turns:
    """Turns are measured in CPU time, so a small job is one turn and one commit even on a busy machine."""

    def __init__(self) -> None:
        self._ends_at = time.thread_time() + TURN_S

    async def give_way(self) -> None:
        """Yields to the loop if this turn is over.

        Anything may then change, and earlier writes may commit.
        """
        if time.thread_time() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.thread_time() + TURN_S
