"""The record of each run of `headrace replay`, which the server keeps as a retained message."""

import asyncio
import hashlib
import os
import zlib
from typing import Literal

import msgspec

from headrace.cli.recordings.recording import RecordedSample
from headrace.wires.mqtt.client import MqttClient, MqttError, connect
from headrace.wires.mqtt.packets import Publish, TopicFilter
from headrace.wires.mqtt.remote import Remote

Mode = Literal["add", "again", "replace"]

_DIGEST_MASK = (1 << 64) - 1
_RECORD_BYTES_MAX = 64 << 20
_TIMEOUT_S = 120


def value_key(value: object) -> bytes:
    """Alike for 20 and 20.0, since a spreadsheet saves the one as the other."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return msgspec.json.encode(whole, order="sorted")


def digest_of(time_us: int, sample: RecordedSample) -> int:
    text = f"{time_us} {sample.quality} {sample.signal} ".encode() + value_key(sample.value)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


class ReadingSpan(msgspec.Struct, array_like=True):
    """Some readings of one signal. The digest is a sum, so it does not depend on their order."""

    first_us: int
    last_us: int
    count: int = 0
    digest: int = 0


class ReadingDigest(msgspec.Struct):
    """A summary by which the same readings can be recognised later, without storing them."""

    spans: dict[str, ReadingSpan] = {}  # by signal
    order: int = 0  # a digest that does depend on their order

    def add(self, signal: str, time_us: int, digest: int) -> None:
        span = self.spans.get(signal)
        if span is None:
            span = self.spans[signal] = ReadingSpan(time_us, time_us)
        elif time_us > span.last_us:
            span.last_us = time_us
        elif time_us < span.first_us:
            span.first_us = time_us
        span.count += 1
        span.digest = (span.digest + digest) & _DIGEST_MASK
        self.order = (self.order * 1_000_003 + digest) & _DIGEST_MASK


class ReplayRun(msgspec.Struct):
    """It is stored before its first reading is sent, and again once the last is confirmed."""

    id: str  # the producer id of its readings
    number: int  # a later run has a higher one
    mode: Mode
    readings: ReadingDigest
    is_whole: bool  # whether it covers a whole file, and so supersedes earlier runs for those times
    is_done: bool = False

    @property
    def revision(self) -> str | None:
        """It sorts after those of earlier runs."""
        return f"{self.number:06}-{self.id[-8:]}" if self.mode == "replace" else None


class RunLog:
    """The runs of one instance on one device."""

    def __init__(self, device: str, instance: str) -> None:
        self._prefix = f"$replay/{device}/{instance}/"

    def storing(self, run: ReplayRun) -> Publish:
        return Publish(self._prefix + run.id, zlib.compress(msgspec.msgpack.encode(run)), 1, True)

    def forgetting(self, run: ReplayRun) -> Publish:
        return Publish(self._prefix + run.id, b"", 1, True)

    async def read(self, remote: Remote) -> list[ReplayRun]:
        """Raises `MqttError`."""
        heard: dict[str, Publish] = {}

        def take(client: MqttClient, message: Publish) -> None:
            heard[message.topic] = message
            client.ack(message)

        # MQTT does not say when the retained messages end, so one of our own is sent after them.
        end = f"{self._prefix}end-{os.urandom(8).hex()}"
        try:
            async with asyncio.timeout(_TIMEOUT_S), await connect(remote, on_message=take) as client:
                await client.subscribe(TopicFilter(self._prefix + "+", 1))
                await client.publish(Publish(end, b"", 1))
                await client.until(lambda: end in heard)
        except TimeoutError:
            raise MqttError(f"the records of earlier replays did not come within {_TIMEOUT_S} s") from None
        return [_decoded(message) for message in heard.values() if message.payload]


def _decoded(message: Publish) -> ReplayRun:
    try:
        return msgspec.msgpack.decode(
            zlib.decompressobj().decompress(message.payload, _RECORD_BYTES_MAX), type=ReplayRun
        )
    except (zlib.error, msgspec.DecodeError):
        raise MqttError(
            f"the retained message on {message.topic} is no record of a replay; clear it"
        ) from None
