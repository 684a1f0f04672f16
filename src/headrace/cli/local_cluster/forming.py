"""Gets new NATS servers to the point where they can place a stream.

On a busy machine, NATS 2.10 can elect a first leader whose list of peers lacks a server. Either of those two
may be the one that is stuck, so all are restarted. Only making a stream shows whether that has cured it.
"""

import asyncio
import contextlib
from functools import partial
from typing import Final

from nats.js.errors import NotFoundError

from headrace.cli.local_cluster.nats import LocalNats
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats

_PROBE: Final = "headrace-probe"
_FORM_S_MAX: Final = 120
_PATIENCE_S: Final = 12  # a server can count as offline until its next report, which takes up to 10 s


async def wait_until_formed(servers: list[LocalNats]) -> None:
    """Raises `StoreError`."""
    nats = Nats(_PROBE)
    try:
        async with asyncio.timeout(_FORM_S_MAX):
            await nats.connect([server.url for server in servers], "headrace local-cluster")
            patience_s = _PATIENCE_S
            while not await _can_place_a_stream(nats, len(servers), patience_s):
                if nats.lacks_peers:
                    for server in servers:
                        server.stop()
                    for server in servers:
                        server.start()
                    patience_s = 2 * _PATIENCE_S  # an election comes first
            with contextlib.suppress(NotFoundError):  # the answer to an earlier attempt was lost
                await nats.persist("delete a trial stream", partial(nats.streams.delete_stream, _PROBE))
    except TimeoutError:
        raise StoreError(
            f"the NATS servers formed no cluster; see {servers[0].folder / 'nats.log'}"
        ) from None
    finally:
        await nats.close()


async def _can_place_a_stream(nats: Nats, replicas: int, patience_s: float) -> bool:
    add = partial(nats.streams.add_stream, name=_PROBE, num_replicas=replicas)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            await nats.persist("make a trial stream", add)
            return True
    return False
