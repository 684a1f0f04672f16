"""A connection to NATS that outlasts any of its servers, and the streams that a cluster has there."""

import asyncio
import contextlib
import copy
import logging
import secrets
import ssl
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Final, TypeVar

import msgspec
from nats import errors
from nats.aio.client import Client
from nats.js import api
from nats.js import errors as stream_errors
from nats.js.kv import KeyValue

from headrace.core.tls import client_context
from headrace.storage.errors import StoreError

T = TypeVar("T")

FORMAT_VERSION: Final = 2
WRONG_LAST_SEQUENCE: Final = (10071, 10164)
RETRY_GAP_S: Final = 0.1

_log = logging.getLogger(__name__)

_REQUEST_TIMEOUT_S: Final = 2
_COMPLAIN_AFTER_S: Final = 10
_HEADER_ROOM_BYTES: Final = 4096
_CHUNK_BYTES_MAX: Final = 512 << 10
_PENDING_BYTES_MAX: Final = 64 << 20
_NO_SUITABLE_PEERS: Final = 10005
_STREAM_OFFLINE: Final = 10118


class ClusterMetadata(msgspec.Struct):
    """What is settled when a cluster first starts."""

    format: int
    id: str
    partitions: int
    brokers: int = 1


class _Client(Client):
    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """Passing a context to `connect` would demand TLS of `nats://` servers too."""
        return client_context()

    async def _flush_pending(self, force_flush: bool = False) -> None:
        """A write may meet a closed socket before the reader does, which then reconnects.

        nats-py lets that error through once its flusher has ended, and uvloop's is a `RuntimeError`.
        """
        with contextlib.suppress(RuntimeError, OSError):
            await super()._flush_pending(force_flush)

    @property
    def server_id(self) -> str:
        return str(self._server_info["server_id"]) if self.is_connected else ""


class Nats:
    metadata: ClusterMetadata
    bucket: KeyValue

    def __init__(self, name: str) -> None:
        """`name` is the cluster's. It leads every subject, so that clusters can share servers."""
        self.name = name
        self.client = _Client()
        self.streams = self.client.jetstream(timeout=_REQUEST_TIMEOUT_S)
        self.broker_suffix = ""  # ends the names of its broker's journal and snapshots
        self.snapshots = f"{name}_snapshots"
        self.lacks_peers = False  # whether the last failed request found too few servers for a new stream
        self._leases = f"{name}_leases"
        self._last_error = ""

    @property
    def chunk_bytes(self) -> int:
        return min(self.client.max_payload - _HEADER_ROOM_BYTES, _CHUNK_BYTES_MAX)

    @property
    def journal(self) -> str:
        return f"{self.name}_journal{self.broker_suffix}"

    @property
    def journal_subject(self) -> str:
        return f"{self.name}.journal{self.broker_suffix}"

    def of_broker(self, number: int) -> "Nats":
        """The same connection, with that broker's journal and snapshots. Call it once it is set up."""
        other = copy.copy(self)
        other.broker_suffix = f"-{number}" if number else ""
        return other

    def partition_stream(self, partition: int) -> tuple[str, str]:
        """Its name and its subject."""
        return f"{self.name}_partition_{partition}", f"{self.name}.partition.{partition}"

    async def connect(self, urls: list[str], client_name: str) -> None:
        """Waits for as long as it takes."""
        await self.client.connect(
            urls,
            name=client_name,
            error_cb=self._note_error,
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            connect_timeout=1,
            ping_interval=1,
            max_outstanding_pings=3,
            pending_size=_PENDING_BYTES_MAX,
        )

    async def set_up(self, replicas: int, partitions: int, brokers: int = 1) -> None:
        """Make what is missing. Any number of nodes may do so at once.

        Every broker's journal is made now, since no stream can be made while a NATS server is down.
        """
        bucket = api.KeyValueConfig(self._leases, replicas=replicas, direct=False)
        self.bucket = await self.persist("make the lease bucket", lambda: self._bucket(bucket))
        proposed = msgspec.json.encode(
            ClusterMetadata(FORMAT_VERSION, secrets.token_hex(8), partitions, brokers)
        )
        while (stored := await self.value("charter"))[0] is None:
            await self.replace("charter", proposed, stored[1])
        if (version := msgspec.json.decode(stored[0])["format"]) > FORMAT_VERSION:
            raise StoreError(
                f"the cluster {self.name} has format {version}, and this Headrace reads formats up to "
                f"{FORMAT_VERSION}; upgrade Headrace"
            )
        self.metadata = msgspec.json.decode(stored[0], type=ClusterMetadata)
        if version < FORMAT_VERSION:  # from here on, no node of an earlier release can join
            self.metadata.format, self.metadata.brokers = FORMAT_VERSION, brokers
            await self.replace("charter", msgspec.json.encode(self.metadata), stored[1])
            await self.open()  # another node may have come first
        await asyncio.gather(
            *(
                self._make_stream(each.journal, each.journal_subject, replicas)
                for each in map(self.of_broker, range(self.metadata.brokers))
            ),
            self._make_stream(self.snapshots, f"{self.name}.snapshot.*", replicas),
            *(
                self._make_stream(*self.partition_stream(each), replicas)
                for each in range(self.metadata.partitions)
            ),
        )

    async def open(self) -> bool:
        """Returns whether the cluster is there. Unlike `set_up`, it changes nothing."""
        try:
            self.bucket = await self.persist(
                "open the lease bucket", partial(self.streams.key_value, self._leases)
            )
        except stream_errors.BucketNotFoundError:
            return False
        if (stored := (await self.value("charter"))[0]) is not None:
            self.metadata = msgspec.json.decode(stored, type=ClusterMetadata)
        return stored is not None

    async def close(self) -> None:
        await self.client.close()

    async def persist(self, what: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request through elections and reconnections, until JetStream answers it."""
        loop = asyncio.get_running_loop()
        complain_at = loop.time() + _COMPLAIN_AFTER_S
        while True:
            try:
                return await attempt()
            except errors.Error as error:
                if not _is_passing(error):
                    raise
                self.lacks_peers = _lacks_peers(error)
                if loop.time() > complain_at:
                    complain_at = loop.time() + _COMPLAIN_AFTER_S
                    _log.warning("cannot %s yet (%s); %s", what, error, _advice(error))
            await asyncio.sleep(RETRY_GAP_S)

    async def value(self, key: str) -> tuple[bytes | None, int]:
        """A key's value and revision, as the bucket's leader has them."""
        try:
            entry = await self.persist(f"read {key}", lambda: self.bucket.get(key))
        except stream_errors.KeyNotFoundError as missing:
            return None, missing.entry.revision if missing.entry else 0  # a deletion has a revision too
        return entry.value or b"", entry.revision or 0

    async def replace(self, key: str, value: bytes, revision: int) -> int | None:
        """Returns the new revision, or None if another writer came first. `value` must be unique."""
        while True:
            try:
                return await self.persist(f"write {key}", lambda: self.bucket.update(key, value, revision))
            except stream_errors.KeyWrongLastSequenceError:
                stored, newer = await self.value(key)  # it may be our own attempt, whose answer was lost
            if newer != revision:
                return newer if stored == value else None
            await asyncio.sleep(RETRY_GAP_S)  # the write that came first cannot be read until it commits

    async def message(self, stream: str, sequence: int, from_leader: bool = False) -> bytes | None:
        """None if it is purged, or not written yet, or has not reached the replica that was asked."""
        try:
            found = await self.persist(
                f"read {stream}", lambda: self.streams.get_msg(stream, sequence, direct=not from_leader)
            )
        except stream_errors.NotFoundError:
            return None
        return found.data or b""

    async def state(self, stream: str) -> api.StreamState:
        return (await self.persist(f"look at {stream}", lambda: self.streams.stream_info(stream))).state

    async def purge(self, stream: str, before: int | None = None, subject: str | None = None) -> None:
        await self.persist(f"purge {stream}", partial(self.streams.purge_stream, stream, before, subject))

    async def _bucket(self, config: api.KeyValueConfig) -> KeyValue:
        try:
            return await self.streams.key_value(config.bucket)
        except stream_errors.BucketNotFoundError:
            return await self.streams.create_key_value(config)

    async def _make_stream(self, name: str, subject: str, replicas: int) -> None:
        async def make() -> None:
            try:
                await self.streams.stream_info(name)
            except stream_errors.NotFoundError:
                await self.streams.add_stream(
                    name=name, subjects=[subject], num_replicas=replicas, allow_direct=True
                )

        await self.persist(f"make the stream {name}", make)

    async def _note_error(self, error: Exception) -> None:
        if isinstance(error, errors.SecureConnWantedError):
            error = StoreError("the URL says tls://, but the server offers no TLS, so it is not used")
        if (text := str(error) or type(error).__name__) != self._last_error:
            self._last_error = text
            _log.warning("NATS: %s", text)


def _lacks_peers(error: errors.Error) -> bool:
    return isinstance(error, stream_errors.APIError) and error.err_code == _NO_SUITABLE_PEERS


def _advice(error: errors.Error) -> str:
    if _lacks_peers(error):
        return (
            "a new stream needs as many JetStream servers as cluster.replicas, each with free space; "
            "if they are all up and new, restart them all"
        )
    return "most NATS servers must be up, with JetStream"


def _is_passing(error: errors.Error) -> bool:
    if isinstance(error, stream_errors.KeyValueError):  # an answer, and with none of an API error's members
        return False
    if isinstance(error, stream_errors.APIError):
        return error.code in (408, 429, 503) or error.err_code in (_NO_SUITABLE_PEERS, _STREAM_OFFLINE)
    passing = (
        errors.TimeoutError,
        errors.NoRespondersError,
        errors.OutboundBufferLimitError,
        stream_errors.NoStreamResponseError,
    )
    return isinstance(error, passing)
