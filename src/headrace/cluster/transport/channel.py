"""Ordered, lossless frames between two processes, over core NATS.

Core NATS drops messages when a server fails, so packets are numbered and resent until acknowledged.
All frames of one loop turn travel as one packet.
"""

import asyncio
import contextlib
import logging
import secrets
import struct
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from nats import errors
from nats.aio.msg import Msg

from headrace.broker.persistence.packing import pack, unpack
from headrace.storage.jetstream.connection import Nats

Frame = list[Any]

_log = logging.getLogger(__name__)

# Kind, the receiver's id for the channel, the sender's id for it, sequence, acknowledged sequence.
_HEAD: Final = struct.Struct("!BQQQQ")
_HELLO, _ACK, _PART, _LAST_PART, _RESET = range(5)

_WINDOW_BYTES: Final = 4 << 20
_ACK_AFTER_BYTES: Final = 256 << 10
_TICK_S: Final = 0.25
_RESEND_AFTER_TICKS: Final = 4
_PROBE_EVERY_TICKS: Final = 20  # so that a lost reset is found out


class Channel:
    def __init__(self, endpoint: "Endpoint", peer: str, service: str) -> None:
        self.peer = peer
        self.service = service
        self.id = secrets.randbits(63) + 1
        self.peer_id = 0  # no frame leaves until it is known, so a late copy cannot reach a new channel
        self.closed = False
        self.on_frames: Callable[[list[Frame]], None] = lambda _: None
        self.on_closed: list[Callable[[], None]] = []
        self._endpoint = endpoint
        self._frames: list[Frame] = []
        self._unsent: deque[tuple[int, bytes]] = deque()
        self._unacknowledged: deque[tuple[int, bytes]] = deque()
        self._unacknowledged_bytes = 0
        self._acknowledged = 0
        self._received = 0
        self._owed_bytes = 0
        self._parts: list[bytes] = []
        self._ticks_without_progress = 0
        self._ticks_silent = 0

    def send(self, frame: Frame) -> None:
        """Callers bound what they have outstanding. On a closed channel it does nothing."""
        if not self.closed:
            if not self._frames:
                self._endpoint.loop.call_soon(self._flush)
            self._frames.append(frame)

    def close(self) -> None:
        """At once: frames that are under way may or may not arrive."""
        self._flush()
        if not self.closed:
            self.closed = True
            self._endpoint.forget(self)
            if self.peer_id:
                self._transmit(_RESET)
            for callback in self.on_closed:
                self._endpoint.loop.call_soon(callback)

    def greet(self) -> None:
        self._transmit(_ACK if self.peer_id else _HELLO, 0, b"" if self.peer_id else self.service.encode())

    def receive(self, kind: int, peer_id: int, sequence: int, acknowledged: int, data: bytes) -> None:
        if kind == _RESET:
            self.peer_id = 0
            self.close()
            return
        self.peer_id = self.peer_id or peer_id
        if peer_id != self.peer_id:
            return
        while self._acknowledged < acknowledged:
            self._acknowledged += 1
            self._unacknowledged_bytes -= len(self._unacknowledged.popleft()[1])
            self._ticks_without_progress = 0
        if kind != _ACK:
            self._take(kind, sequence, data)
        self._fill_window()

    def tick(self) -> None:
        self._ticks_silent += 1
        self._ticks_without_progress = self._ticks_without_progress + 1 if self._unacknowledged else 0
        if self._ticks_without_progress >= _RESEND_AFTER_TICKS:
            self._ticks_without_progress = 0
            for sequence, (kind, data) in enumerate(self._unacknowledged, self._acknowledged + 1):
                self._transmit(kind, sequence, data)
        elif not self.peer_id or self._owed_bytes or self._ticks_silent >= _PROBE_EVERY_TICKS:
            self.greet()

    def _take(self, kind: int, sequence: int, data: bytes) -> None:
        self._owed_bytes += len(data)
        if sequence == self._received + 1:
            self._received = sequence
            self._parts.append(data)
            if kind == _LAST_PART:
                parts, self._parts = self._parts, []
                self.on_frames(unpack(b"".join(parts)))
        if self._owed_bytes >= _ACK_AFTER_BYTES and not self.closed:
            self.greet()

    def _flush(self) -> None:
        if self._frames:
            frames, self._frames = self._frames, []
            try:
                data = pack(frames)
            except Exception:  # going on without them would break the promise of order
                _log.exception("closing a channel to %s after an internal error", self.service)
                self.close()
                return
            size = self._endpoint.nats.chunk_bytes
            for start in range(0, len(data), size):
                self._unsent.append(
                    (_LAST_PART if start + size >= len(data) else _PART, data[start : start + size])
                )
            self._fill_window()

    def _fill_window(self) -> None:
        while (
            self._unsent and self.peer_id and not self.closed and self._unacknowledged_bytes < _WINDOW_BYTES
        ):
            kind, data = packet = self._unsent.popleft()
            self._unacknowledged.append(packet)
            self._unacknowledged_bytes += len(data)
            self._transmit(kind, self._acknowledged + len(self._unacknowledged), data)

    def _transmit(self, kind: int, sequence: int = 0, data: bytes = b"") -> None:
        self._owed_bytes = self._ticks_silent = 0
        head = _HEAD.pack(kind, self.peer_id, self.id, sequence, self._received)
        self._endpoint.publish(self.peer, head + data)


class Endpoint:
    """A process's address in the cluster, its channels, and the services that it offers on them."""

    def __init__(self, nats: Nats) -> None:
        self.nats = nats
        self.loop = asyncio.get_running_loop()
        self.address = f"{nats.name}.member.{secrets.token_hex(8)}"
        self.services: dict[str, Callable[[Channel], object]] = {}
        self._channels: dict[int, Channel] = {}
        self._outgoing: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()

    async def run(self) -> None:
        await self.nats.client.subscribe(self.address, cb=self._receive)
        await asyncio.gather(self._keep_publishing(), self._keep_ticking())

    def open(self, peer: str, service: str) -> Channel:
        channel = self._new_channel(peer, service)
        channel.greet()
        return channel

    def close_where(self, is_doomed: Callable[[Channel], bool]) -> None:
        for channel in [each for each in self._channels.values() if is_doomed(each)]:
            channel.close()

    def publish(self, subject: str, packet: bytes) -> None:
        self._outgoing.put_nowait((subject, packet))

    def forget(self, channel: Channel) -> None:
        del self._channels[channel.id]

    async def flush(self) -> None:
        """Give what was published a moment to reach NATS."""
        with contextlib.suppress(TimeoutError, errors.Error):
            await asyncio.wait_for(self._outgoing.join(), 1)
            await self.nats.client.flush(1)

    def _new_channel(self, peer: str, service: str) -> Channel:
        channel = Channel(self, peer, service)
        self._channels[channel.id] = channel
        return channel

    async def _receive(self, message: Msg) -> None:
        if not message.data:  # NATS says that nobody has that address, which the roster will find out too
            return
        kind, own_id, peer_id, sequence, acknowledged = _HEAD.unpack_from(message.data)
        data = message.data[_HEAD.size :]
        if kind == _HELLO and data.decode() in self.services:
            self._accept(message.reply, peer_id, data.decode())
        elif (channel := self._channels.get(own_id)) is not None:
            try:
                channel.receive(kind, peer_id, sequence, acknowledged, data)
            except Exception:
                _log.exception("closing a channel to %s after an internal error", channel.service)
                channel.close()
        elif kind != _RESET:
            self.publish(message.reply, _HEAD.pack(_RESET, peer_id, own_id, 0, 0))

    def _accept(self, peer: str, peer_id: int, service: str) -> None:
        channel = next((each for each in self._channels.values() if each.peer_id == peer_id), None)
        if channel is None:
            channel = self._new_channel(peer, service)
            channel.peer_id = peer_id
            self.services[service](channel)
        channel.greet()

    async def _keep_publishing(self) -> None:
        client = self.nats.client
        while True:
            subject, packet = await self._outgoing.get()
            if client.is_connected:  # whatever matters is sent again
                with contextlib.suppress(errors.Error):
                    await client.publish(subject, packet, reply=self.address)
            self._outgoing.task_done()

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            for channel in list(self._channels.values()):
                channel.tick()
