"""A front vouches for its workers while they are too busy to announce themselves.

A worker with a large fleet can be in one call for longer than a lease, as it loads a partition or collects
garbage. Were its units moved, the workers that load them would fall silent in turn.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Final, NamedTuple

from headrace.cluster.roster import Presence, Roster

_BUSY_S_MAX: Final = 60

_LOOK_EVERY_S: Final = 0.5
_BUSY_SHARE: Final = 0.8  # a worker that is frozen, or cut off from NATS, hardly runs


class _Look(NamedTuple):
    at: float
    runnable_s: float
    heard: Presence  # the worker's last announcement
    heard_at: float


async def vouch_for_busy_workers(roster: Roster) -> None:
    looks: dict[str, _Look] = {}
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        earlier, looks, busy = looks, {}, []
        for worker in roster.own_workers().values():
            now, runnable_s, before = time.monotonic(), _runnable_s(worker.pid), earlier.get(worker.address)
            heard_at = before.heard_at if before is not None and before.heard is worker else now
            looks[worker.address] = _Look(now, runnable_s, worker, heard_at)
            is_running = before is not None and runnable_s - before.runnable_s > _BUSY_SHARE * (
                now - before.at
            )
            if is_running and now - heard_at < _BUSY_S_MAX:
                busy.append(worker.address)
        roster.own.busy = busy


def _runnable_s(pid: int) -> float:
    """For how long its threads have run, or waited for a core. Only Linux tells."""
    total_ns = 0
    with contextlib.suppress(OSError):  # it may end meanwhile
        for thread in Path(f"/proc/{pid}/task").iterdir():
            running_ns, waiting_ns, _ = map(int, (thread / "schedstat").read_text().split())
            total_ns += running_ns + waiting_ns
    return total_ns / 1e9
