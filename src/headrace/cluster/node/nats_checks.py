"""Keeps a node from starting on a NATS that answers before it syncs, and says why NATS is not ready."""

import asyncio
import logging
from typing import Final

from headrace.config.cluster import ClusterConfig, url_list
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.sync_check import Survey, ask_monitors, ask_system_account

_log = logging.getLogger(__name__)

_RETRY_GAP_S: Final = 0.2
_COMPLAIN_EVERY_S: Final = 10
_RECHECK_EVERY_S: Final = 60


class NatsChecks:
    def __init__(self, nats: Nats, config: ClusterConfig) -> None:
        self.trouble = ""
        self._nats = nats
        self._config = config

    async def confirm_syncing(self) -> None:
        """Waits until NATS is known to sync. Raises `StoreError` if it does not."""
        loop = asyncio.get_running_loop()
        complain_at = loop.time() + _COMPLAIN_EVERY_S
        while doubt := await self._doubt():
            self.trouble = f"cannot tell yet whether NATS syncs: {doubt}"
            if loop.time() > complain_at:
                complain_at = loop.time() + _COMPLAIN_EVERY_S
                _log.warning("%s", self.trouble)
            await asyncio.sleep(_RETRY_GAP_S)
        self.trouble = ""

    async def keep_checking(self) -> None:
        """A server that was down, or has been set up anew, may not sync. Stopping would not mend that."""
        while True:
            await asyncio.sleep(_RECHECK_EVERY_S)
            try:
                await self._doubt()
            except StoreError as error:
                _log.error("%s", error)

    async def explain_delay(self) -> None:
        """Runs while the node waits for its streams, and says what to do if NATS is stuck."""
        try:
            while True:
                await asyncio.sleep(_COMPLAIN_EVERY_S)
                self.trouble = ""
                if self._nats.lacks_peers and (leader := (await self._survey()).leader_that_miscounts()):
                    self.trouble = (
                        f"JetStream's leader {leader} has left a server out of its group, so it cannot place "
                        "streams; restart all the NATS servers, and this node goes on by itself"
                    )
                    _log.error("%s", self.trouble)
        finally:
            self.trouble = ""

    async def _doubt(self) -> str:
        if self._config.allow_unsynced:
            return ""
        return (await self._survey()).doubt(self._nats.client.server_id)

    async def _survey(self) -> Survey:
        if self._config.nats_system:
            return await ask_system_account(url_list(self._config.nats_system))
        return await ask_monitors(url_list(self._config.nats_monitor))
