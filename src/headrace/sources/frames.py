"""What the server and a driver process say to each other, as MessagePack after a length."""

import asyncio
from typing import Any, Final, TypeVar

import msgspec

from headrace.sources.modbus.config import ModbusSource
from headrace.sources.opcua.config import OpcUaSource

T = TypeVar("T")

SourceConfig = OpcUaSource | ModbusSource

_LENGTH_BYTES: Final = 4


class Start(msgspec.Struct, tag=True):
    """Run this source, in place of any of its name."""

    config: SourceConfig
    state: dict[str, bytes]


class Remove(msgspec.Struct, tag=True):
    source: str


class WriteRequest(msgspec.Struct, tag=True):
    number: int
    source: str
    signal: str
    value: bytes  # JSON


class ReadingBatch(msgspec.Struct, tag=True):
    """The server commits the messages and the changes to the source's state together."""

    source: str
    namespace: str
    messages: list[tuple[str, bytes]]
    state: dict[str, bytes]


class Status(msgspec.Struct, tag=True):
    source: str
    connected: bool = False
    error: str | None = None
    signals: int = 0
    missed: int = 0
    fault_count: int = 0
    faults: dict[str, str] = {}  # the cause, for the first few signals that cannot be read


class WriteResult(msgspec.Struct, tag=True):
    number: int
    error: str | None
    is_users_fault: bool = False


COMMANDS: Final[msgspec.msgpack.Decoder[Start | Remove | WriteRequest]] = msgspec.msgpack.Decoder(
    Start | Remove | WriteRequest
)
REPORTS: Final[msgspec.msgpack.Decoder[ReadingBatch | Status | WriteResult]] = msgspec.msgpack.Decoder(
    ReadingBatch | Status | WriteResult
)


def send(writer: asyncio.StreamWriter, frame: Any) -> None:
    data = msgspec.msgpack.encode(frame)
    writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)


async def receive(reader: asyncio.StreamReader, decoder: msgspec.msgpack.Decoder[T]) -> T | None:
    """None once the other process has gone."""
    try:
        return decoder.decode(
            await reader.readexactly(int.from_bytes(await reader.readexactly(_LENGTH_BYTES)))
        )
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
