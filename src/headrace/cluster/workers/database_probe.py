"""A worker that cannot reach PostgreSQL says so, and is given no work."""

import asyncio
import logging
from collections.abc import Callable
from typing import Final

import psycopg

from headrace.cluster.member import Member

_log = logging.getLogger(__name__)

_PROBE_EVERY_S: Final = 0.5
_PROBE_TIMEOUT_S: Final = 3


async def keep_probing(member: Member, url: Callable[[], str]) -> None:
    """`url` is asked for each connection, since a reload may correct it."""
    while True:
        try:
            await _probe_until_failure(member, url())
        except (psycopg.Error, TimeoutError) as error:
            cause = str(error).strip().partition("\n")[0] or "it does not answer"
            trouble = f"cannot reach PostgreSQL: {cause}"
            if trouble != member.roster.own.trouble:
                _log.warning("%s", trouble)
            member.report(trouble)
        await asyncio.sleep(_PROBE_EVERY_S)


async def _probe_until_failure(member: Member, url: str) -> None:
    connection = await psycopg.AsyncConnection.connect(url, autocommit=True, connect_timeout=_PROBE_TIMEOUT_S)
    try:
        while True:
            probe = asyncio.ensure_future(connection.execute("SELECT 1"))
            probe.add_done_callback(lambda done: done.cancelled() or done.exception())
            # Shielded, since cancelling a statement waits for the server too.
            await asyncio.wait_for(asyncio.shield(probe), _PROBE_TIMEOUT_S)
            member.report("")
            await asyncio.sleep(_PROBE_EVERY_S)
    finally:
        await connection.close()
