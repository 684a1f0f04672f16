"""`GG_CONFIG`: the config that a deployment has given a component."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable

from headrace.cli.edgecommons.greengrass.ipc import IpcError, connected
from headrace.core.retry import BackOff
from headrace.core.settings import ConfigError

log = logging.getLogger(__name__)

_SETTLE_S = 0.5
_BACK_OFF = BackOff(100, 30_000)


class DeployedConfig:
    """Holds the latest text, so that a reload never waits for the nucleus."""

    def __init__(self, component: str | None, key: str) -> None:
        """Without `component`, it is our own. Raises `ConfigError`."""
        self._component = component
        self._key = key
        try:
            self.text = asyncio.run(self._read_once())
        except IpcError as error:
            raise ConfigError(str(self), f"cannot be read: {error}") from None

    def __str__(self) -> str:
        return " ".join(filter(None, ["GG_CONFIG", self._component, self._key]))

    async def follow(self, reload: Callable[[], Awaitable[object]]) -> None:
        """Calls `reload` whenever `text` is new. It never returns."""
        failures = 0
        while True:
            try:
                async with connected() as ipc:
                    updated = asyncio.Event()
                    await ipc.subscribe_to_configuration(self._component, self._key, updated.set)
                    while True:
                        text = json.dumps(await ipc.configuration(self._component, self._key))
                        failures = 0
                        if text != self.text:
                            self.text = text
                            await reload()
                        await ipc.wait_for(updated)
                        while updated.is_set():  # a deployment is announced key by key
                            updated.clear()
                            await asyncio.sleep(_SETTLE_S)
            except IpcError as error:
                if not failures:
                    log.warning("%s cannot be watched for now: %s", self, error)
            failures += 1
            await asyncio.sleep(_BACK_OFF.wait_ms(failures) / 1000)

    async def _read_once(self) -> str:
        async with connected() as ipc:
            return json.dumps(await ipc.configuration(self._component, self._key))
