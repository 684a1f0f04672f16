"""`headrace.Server`: the whole server inside another program."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from headrace.config.loading import load
from headrace.server.assembly import assembled


class Server:
    """Serves for the length of an `async with` block, on the running event loop.

    `config` is a config file, or the same keys as a mapping. The other arguments are the flags of
    `headrace serve`; port 0 picks a free port, which `addresses` then names.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        postgres: str | None = None,
        mqtt: str | None = None,
        amqp: str | None = None,
        stomp: str | None = None,
        http: str | None = None,
    ) -> None:
        given = {"data": data, "postgres": postgres, "mqtt": mqtt, "amqp": amqp, "stomp": stomp, "http": http}
        overrides = {key: os.fspath(value) for key, value in given.items() if value is not None}
        source = config if config is None or isinstance(config, Mapping) else Path(config)
        self._load = partial(load, source, overrides)
        self._stack = AsyncExitStack()
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        self._parts = await self._stack.enter_async_context(assembled(self._load(), self._load, self._fail))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
        if self._failure is not None:
            raise RuntimeError(f"the server stopped serving: {self._failure}") from self._failure

    @property
    def addresses(self) -> dict[str, tuple[str, int]]:
        """The host and port of each listener that is on: `mqtt`, `amqp`, `stomp`, `http`."""
        return dict(self._parts.listeners.addresses)

    async def reload(self) -> None:
        """Read the config again, as SIGHUP does."""
        await self._parts.reload("program")

    def _fail(self, error: Exception) -> None:
        self._failure = error
        asyncio.get_running_loop().call_soon(self._drop_clients)

    def _drop_clients(self) -> None:
        self._parts.listeners.stop_reading()
        self._parts.listeners.abort_connections()
