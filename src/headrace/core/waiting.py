"""The gate, for coroutines."""

import asyncio

from headrace.core.gate import Gate


async def on_disk(gate: Gate) -> None:
    """Return once everything changed so far is on disk. After a failed commit it never returns."""
    if gate.latest <= gate.synced and not gate.failed:
        return
    done = asyncio.get_running_loop().create_future()
    gate.hold(lambda: None if done.done() else done.set_result(None))
    await done
