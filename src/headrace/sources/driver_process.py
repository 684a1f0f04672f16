"""The process that runs all sources of one type, so that a slow library cannot hold up the server's loop.

It is started with a socket to the server as its standard input, and ends when that closes.
"""

import asyncio
import logging
import socket
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import Final

import msgspec

from headrace.core.retry import BackOff
from headrace.sources import frames
from headrace.sources.driver import Driver, DriverOutput, LinkDown, WriteFailed

_RECONNECT: Final = BackOff(500, 30_000)
_DRIVERS: Final = {  # by name, so that a process imports only its own protocol's library
    "modbus": "headrace.sources.modbus.driver:ModbusDriver",
    "opcua": "headrace.sources.opcua.driver:OpcUaDriver",
}


class _Source:
    def __init__(
        self, config: frames.SourceConfig, state: dict[str, bytes], writer: asyncio.StreamWriter
    ) -> None:
        self.output = DriverOutput(config, state, writer)
        self.driver: Driver = resolve_name(_DRIVERS[config.kind])(config, self.output)
        self._task = asyncio.create_task(self._keep_reading())

    async def stop(self, stale_because: str | None = None) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self.driver.close()
        if stale_because is not None:
            self.driver.mark_stale(stale_because)
        with suppress(ConnectionError):
            await self.output.send()

    async def _keep_reading(self) -> None:
        while True:
            try:
                await self.driver.run()
            except LinkDown as error:
                cause = str(error)
            except Exception as error:  # a library that was sent something it does not expect
                cause = f"{type(error).__name__}: {error}"
            self.driver.mark_stale(cause)
            self.output.disconnected(cause)
            await self.output.send()
            await asyncio.sleep(_RECONNECT.wait_ms(self.output.failures_in_a_row) / 1000)


async def _write(source: _Source, command: frames.WriteRequest, writer: asyncio.StreamWriter) -> None:
    answer = frames.WriteResult(command.number, None)
    try:
        await source.driver.write(command.signal, msgspec.json.decode(command.value))
    except ValueError as error:
        answer = frames.WriteResult(command.number, str(error), is_users_fault=True)
    except WriteFailed as error:
        answer = frames.WriteResult(command.number, str(error))
    except LinkDown as error:
        answer = frames.WriteResult(command.number, f"{error}; it may or may not have been written")
    frames.send(writer, answer)


async def _serve() -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    sources: dict[str, _Source] = {}
    writes: set[asyncio.Task[None]] = set()
    while (command := await frames.receive(reader, frames.COMMANDS)) is not None:
        if isinstance(command, frames.Start):
            state = command.state
            if (earlier := sources.get(command.config.name)) is not None:
                await earlier.stop()
                state = earlier.output.state  # the server's copy lacks what is still on its way there
            sources[command.config.name] = _Source(command.config, state, writer)
        elif isinstance(command, frames.Remove):
            if (removed := sources.pop(command.source, None)) is not None:
                await removed.stop("the source was removed")
        else:
            writes.add(task := asyncio.create_task(_write(sources[command.source], command, writer)))
            task.add_done_callback(writes.discard)
    # Close the sessions, since a PLC allows only a few.
    await asyncio.gather(*(source.stop() for source in sources.values()))
    writer.close()
    with suppress(ConnectionError):
        await writer.wait_closed()


if __name__ == "__main__":
    logging.disable()  # the libraries log each failure at length, and the server logs each once
    asyncio.run(_serve())
