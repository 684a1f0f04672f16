"""A worker that cannot reach PostgreSQL, or must not use its database, says so and is given no work."""

import asyncio
import logging
from collections.abc import Callable
from typing import Final

import psycopg

from headrace.cluster.member import Member
from headrace.config.schema import Config
from headrace.server.stores import SERVER_UNIT
from headrace.storage.errors import StoreError

_log = logging.getLogger(__name__)

_PROBE_EVERY_S: Final = 0.5
_PROBE_TIMEOUT_S: Final = 3

# Both hold in every format, since opening the database would already upgrade it.
_HAS_UNITS: Final = "SELECT 1 FROM pg_tables WHERE schemaname = 'headrace' AND tablename = 'units'"
_IS_SINGLE_SERVERS: Final = f"""SELECT 1 FROM headrace.units WHERE name = '{SERVER_UNIT}'
    AND NOT EXISTS (SELECT FROM headrace.units WHERE cluster IS NOT NULL)"""


async def keep_probing(
    member: Member, config: Callable[[], Config], on_usable: Callable[[str], None]
) -> None:
    """`config` is asked for each connection, since a reload may correct the URL. `on_usable` is told it."""
    while True:
        try:
            await _probe_until_failure(member, config(), on_usable)
        except StoreError as error:
            _report(member, str(error))
        except (psycopg.Error, TimeoutError) as error:
            cause = str(error).strip().partition("\n")[0] or "it does not answer"
            _report(member, f"cannot reach PostgreSQL: {cause}")
        await asyncio.sleep(_PROBE_EVERY_S)


def _report(member: Member, trouble: str) -> None:
    if trouble != member.roster.own.trouble:
        _log.warning("%s", trouble)
    member.report(trouble)


async def _probe_until_failure(member: Member, config: Config, on_usable: Callable[[str], None]) -> None:
    connection = await psycopg.AsyncConnection.connect(
        config.postgres or "", autocommit=True, connect_timeout=_PROBE_TIMEOUT_S
    )

    async def has_rows(query: str) -> bool:
        probe = asyncio.ensure_future(connection.execute(query))
        probe.add_done_callback(lambda done: done.cancelled() or done.exception())
        # In steps, so that a long turn of our own loop counts as one. It is not cancelled, since that would
        # wait for the server too.
        for _ in range(round(_PROBE_TIMEOUT_S / _PROBE_EVERY_S)):
            await asyncio.wait([probe], timeout=_PROBE_EVERY_S)
            if probe.done():
                return probe.result().rowcount > 0
        raise TimeoutError

    try:
        may_convert = config.cluster.convert_database
        if not may_convert and await has_rows(_HAS_UNITS) and await has_rows(_IS_SINGLE_SERVERS):
            raise StoreError(
                "the database is a single server's, and is left as it is. Give the cluster another, or "
                "back it up and start with --convert-database: the cluster then takes its twins for good, "
                "without its queues, sessions, stored users or routes' state"
            )
        on_usable(config.postgres or "")
        while True:
            await has_rows("SELECT 1")
            member.report("")
            await asyncio.sleep(_PROBE_EVERY_S)
    finally:
        await connection.close()
