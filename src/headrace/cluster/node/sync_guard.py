"""Keeps a node from starting on a NATS that answers before it syncs."""

import asyncio
import logging
from typing import Final

from headrace.config.cluster import ClusterConfig, url_list
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.sync_check import ask_monitors, ask_system_account

_log = logging.getLogger(__name__)

_RETRY_GAP_S: Final = 0.2
_COMPLAIN_EVERY_S: Final = 10
_RECHECK_EVERY_S: Final = 60


class SyncGuard:
    def __init__(self, nats: Nats, config: ClusterConfig) -> None:
        self.trouble = ""
        self._nats = nats
        self._config = config

    async def confirm(self) -> None:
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

    async def _doubt(self) -> str:
        config = self._config
        if config.allow_unsynced:
            return ""
        if config.nats_system:
            survey = await ask_system_account(url_list(config.nats_system))
        else:
            survey = await ask_monitors(url_list(config.nats_monitor))
        return survey.doubt(self._nats.client.server_id)
