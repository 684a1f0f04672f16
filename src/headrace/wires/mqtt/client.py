"""A small asyncio MQTT client. One object is one connection: to reconnect, make another.

async with await connect(Remote.from_url("mqtt://localhost")) as client:
    await client.publish(Publish("plant/pump", b"21.5", qos=1))
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Self, cast

from headrace.core.waiting import called_back
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import (
    Ack,
    ConnAck,
    Connect,
    FilterAck,
    Packet,
    Publish,
    SimplePacket,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from headrace.wires.mqtt.properties import MqttProperties
from headrace.wires.mqtt.remote import Remote

# A broker before 5.0 does not say how many unconfirmed publishes it takes. Mosquitto takes 20.
_WINDOW_BEFORE_5 = 20
_WINDOW_MAX = 4096
_BATCH_BYTES_MAX = 1 << 16
_CLOSE_TIMEOUT_S = 5
_LOOKS_PER_TIME_LIMIT = 4


class MqttError(Exception):
    """The connection could not be made, or has ended."""

    code = 0  # the broker's reason code of 5.0, if it gave one


class HungUp(MqttError):
    """The other side, or the network, ended the connection."""

    def __init__(self, cause: str, code: int = 0) -> None:
        super().__init__(cause)
        self.code = code


class Unanswered(MqttError):
    """The broker left a publish, a subscription or a ping unanswered for too long."""


class Refused(MqttError):
    """The broker said no to a login, a publish or a subscription."""

    def __init__(self, what: str, code: int, detail: str = "") -> None:
        super().__init__(
            f"{what} was refused: {codes.reason_name(code)}" + (f" ({detail})" if detail else "")
        )
        self.code = code


Confirm = Callable[[MqttError | None], None]


async def connect(
    remote: Remote,
    *,
    on_message: Callable[["MqttClient", Publish], None] | None = None,
    session_expiry_s: int = 0,
    clean_start: bool = True,
    timeout_s: float = 10,
    address: str | None = None,
) -> "MqttClient":
    """Connects. `on_message` may run before this returns, and must see that each message gets a `client.ack`.

    `address` is the IP address that the remote's name was already resolved to.
    """
    password = None if remote.password is None else remote.password.encode()
    version = codes.V5 if remote.version == "5.0" else codes.V311
    hello = Connect(
        version, remote.client_id, clean_start, remote.keep_alive_seconds, remote.username, password
    )
    if session_expiry_s:
        hello.properties["session_expiry_s"] = session_expiry_s
    # The standard's default. Unless told so, Mosquitto sends 20, queues 1,000 and drops the rest.
    hello.properties["receive_maximum"] = 65_535
    client = MqttClient(hello, on_message)
    try:
        async with asyncio.timeout(timeout_s):
            tls = None if remote.tls is None else remote.tls.context()
            loop = asyncio.get_running_loop()
            await loop.create_connection(
                lambda: client,
                address or remote.host,
                remote.tcp_port,
                ssl=tls,
                server_hostname=remote.host if tls else None,
            )
            await client.until(lambda: client.connected)
    except (OSError, UnicodeError) as error:
        cause = f"no answer within {timeout_s:g} s" if isinstance(error, TimeoutError) else str(error)
        raise MqttError(f"cannot connect to {remote.address}: {cause}") from error
    finally:
        if not client.connected:
            client.abort()
    return client


class MqttClient(asyncio.Protocol):
    def __init__(self, hello: Connect, on_message: Callable[["MqttClient", Publish], None] | None) -> None:
        self.connected = False
        self.session_present = False
        self.server: MqttProperties = {}  # what the broker's CONNACK said
        self.error: MqttError | None = None  # why the connection ended
        self.window = _WINDOW_BEFORE_5
        self._hello = hello
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._decoder = PacketDecoder(hello.version)
        self._transport: asyncio.Transport | None = None
        self._changed = asyncio.Event()
        self._batch = bytearray()
        self._socket_full = False
        self._is_closing = False
        self._last_packet_id = 0
        self._unconfirmed: dict[int, Confirm | None] = {}
        self._waiting: deque[tuple[Publish, Confirm | None]] = deque()
        self._refusal: MqttError | None = None
        self._answers: dict[int, FilterAck | None] = {}
        self._unreleased: dict[int, bool] = {}  # QoS 2 messages taken, and whether each is acknowledged
        self._pauses = 0
        self._ping_unanswered = False
        self._ping_timer: asyncio.TimerHandle | None = None
        self._pings = self._pongs = 0
        self._answer_timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def has_room(self) -> bool:
        return self.connected and not self._socket_full and len(self._unconfirmed) < self.window

    def send(self, message: Publish, done: Confirm | None = None) -> None:
        """Publish in order, without waiting. `done` gets None once confirmed (at QoS 0, at once).

        Without `done`, the next `room` or `flush` raises a refusal.
        """
        if self.error is not None:
            self._confirm(done, self.error)
        elif self._waiting or len(self._unconfirmed) >= self.window:
            self._waiting.append((message, done))
        else:
            self._transmit(message, done)

    async def room(self) -> None:
        """Wait until `send` would not have to buffer."""
        await self.until(lambda: self.has_room)
        self._raise_refusal()

    async def flush(self) -> None:
        """Wait until everything sent is confirmed."""
        await self.until(lambda: not self._unconfirmed and self.error is None)
        self._raise_refusal()

    async def publish(self, message: Publish) -> None:
        """Publish, and wait for the confirm."""
        outcome: asyncio.Future[MqttError | None] = called_back(lambda done: self.send(message, done))
        if (error := await outcome) is not None:
            raise error

    async def publish_checked(self, message: Publish) -> None:
        """As `publish`. Where no confirm will come, an answered ping shows that the broker has read it."""
        await self.publish(message)
        if not min(message.qos, self.server.get("maximum_qos", 2)):
            await self.ping()

    async def ping(self) -> None:
        self._send_ping()
        number = self._pings
        await self.until(lambda: self._pongs >= number)

    def limit_answers(self, limit_s: float) -> None:
        """End the connection once the oldest request has waited this long for its answer."""
        self._check_answer_timeout(limit_s, None, 0)

    async def subscribe(self, *filters: TopicFilter) -> list[int]:
        """Returns the QoS granted to each filter."""
        answer = await self._ask(Subscribe(self._next_packet_id(), list(filters), {}))
        for entry, code in zip(filters, answer.codes, strict=False):
            if code >= codes.FAILURE:
                detail = answer.properties.get("reason_string", "")
                raise Refused(f"the subscription to {entry.text!r}", code, detail)
        return answer.codes

    async def unsubscribe(self, *filters: str) -> None:
        await self._ask(Unsubscribe(self._next_packet_id(), list(filters)))

    def ack(self, message: Publish) -> None:
        """Acknowledge messages in the order in which they came."""
        if message.qos == 2:
            self._unreleased[message.packet_id] = True
        if message.qos:
            self._write(Ack(codes.PUBACK if message.qos == 1 else codes.PUBREC, message.packet_id))

    def pause_reading(self) -> None:
        """Hold the broker back. Pauses nest: each needs its own `resume_reading`."""
        self._pauses += 1
        if self._pauses == 1 and self._transport is not None and not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._pauses -= 1
        if self._pauses == 0 and self._transport is not None and not self._transport.is_closing():
            self._transport.resume_reading()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait until `condition` holds after something arrives. Raises if the connection ends first."""
        while not condition():
            if self.error is not None:
                raise self.error
            self._changed.clear()
            await self._changed.wait()

    async def closed(self) -> MqttError:
        """Wait for the end of the connection, and return its cause."""
        await self.until(lambda: self.error is not None)
        return cast(MqttError, self.error)

    async def close(self) -> None:
        """Sends DISCONNECT and closes. This does not wait for confirms: `flush` does."""
        if self.error is None and self._transport is not None:
            self._write(SimplePacket(codes.DISCONNECT))
            self._write_batch()
            self._is_closing = True
            self._transport.close()
            giving_up = self._loop.call_later(_CLOSE_TIMEOUT_S, self.abort)
            await self.closed()
            giving_up.cancel()

    def abort(self, error: MqttError | None = None) -> None:
        """Closes the connection without a DISCONNECT."""
        if self.error is not None:
            return
        self.error = error or MqttError("the connection was closed")
        self.connected = False
        self._changed.set()
        for timer in (self._ping_timer, self._answer_timer):
            if timer is not None:
                timer.cancel()
        # After a cancelled connect, uvloop has closed the transport without marking it as closing.
        transport, self._transport = self._transport, None
        if transport is not None:
            transport.abort()
        owed = [*self._unconfirmed.values(), *(done for _, done in self._waiting)]
        self._unconfirmed.clear()
        self._waiting.clear()
        for done in owed:
            self._confirm(done, self.error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._write(self._hello)

    def connection_lost(self, exc: Exception | None) -> None:
        cause = "the connection was closed" if exc is None else f"the connection was lost: {exc}"
        self.abort(None if self._is_closing else HungUp(cause))

    def pause_writing(self) -> None:
        self._socket_full = True

    def resume_writing(self) -> None:
        self._socket_full = False
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        self._ping_unanswered = False
        self._changed.set()
        try:
            for packet in self._decoder.feed(data):
                if self.error is None:
                    self._handle(packet)
        except codes.MqttViolation as violation:
            self.abort(MqttError(f"the other side does not speak MQTT: {violation.cause}"))

    def _handle(self, packet: Packet) -> None:
        if isinstance(packet, Ack):
            self._acknowledged(packet)
        elif isinstance(packet, Publish):
            self._received(packet)
        elif isinstance(packet, ConnAck):
            self._handle_connack(packet)
        elif isinstance(packet, FilterAck) and packet.packet_id in self._answers:
            self._answers[packet.packet_id] = packet
        elif isinstance(packet, SimplePacket) and packet.kind == codes.DISCONNECT:
            cause = packet.properties.get("reason_string") or codes.reason_name(packet.code)
            self.abort(HungUp(f"the broker closed the connection: {cause}", packet.code))
        elif isinstance(packet, SimplePacket) and packet.kind == codes.PINGRESP:
            self._pongs += 1

    def _handle_connack(self, answer: ConnAck) -> None:
        if answer.code:
            reasons = {old: new for new, old in codes.RETURN_CODES.items()}
            detail = answer.properties.get("reason_string", "")
            self.abort(Refused("the connection", reasons.get(answer.code, answer.code), detail))
            return
        self.connected = True
        self.session_present = answer.session_present
        self.server = answer.properties
        if self._hello.version == codes.V5:
            self.window = min(self.server.get("receive_maximum", _WINDOW_MAX), _WINDOW_MAX)
        if keep_alive_s := self.server.get("server_keep_alive_s", self._hello.keep_alive_s):
            self._ping_timer = self._loop.call_later(keep_alive_s, self._ping, keep_alive_s)

    def _ping(self, keep_alive_s: int) -> None:
        if self._ping_unanswered and self._pauses == 0:
            self.abort(MqttError(f"the broker has not answered for {keep_alive_s} s"))
            return
        self._ping_unanswered = self._pauses == 0
        self._send_ping()
        self._ping_timer = self._loop.call_later(keep_alive_s, self._ping, keep_alive_s)

    def _send_ping(self) -> None:
        self._pings += 1
        self._write(SimplePacket(codes.PINGREQ))

    def _check_answer_timeout(self, limit_s: float, awaited: object, looks: int) -> None:
        """Checks the timeout.

        Time with reading paused does not count, since the answer may be in the socket.
        """
        oldest = (
            next(iter(self._answers), None)
            or next(iter(self._unconfirmed.items()), None)
            or (("ping", self._pongs) if self._pongs < self._pings else None)
        )
        looks = looks + 1 if oldest is not None and oldest == awaited and not self._pauses else 0
        if looks == _LOOKS_PER_TIME_LIMIT:
            self.abort(Unanswered(f"the broker has acknowledged nothing for {limit_s:g} s"))
        elif self.error is None:
            gap_s = limit_s / _LOOKS_PER_TIME_LIMIT
            self._answer_timer = self._loop.call_later(
                gap_s, self._check_answer_timeout, limit_s, oldest, looks
            )

    def _received(self, message: Publish) -> None:
        if message.qos == 2:
            if message.packet_id in self._unreleased:  # MQTT-4.3.3-10
                if self._unreleased[message.packet_id]:
                    self.ack(message)
                return
            self._unreleased[message.packet_id] = False
        if self._on_message is not None:
            self._on_message(self, message)

    def _acknowledged(self, ack: Ack) -> None:
        if ack.kind == codes.PUBREL:
            self._unreleased.pop(ack.packet_id, None)
            self._write(Ack(codes.PUBCOMP, ack.packet_id))
        elif ack.kind == codes.PUBREC and ack.code < codes.FAILURE:
            self._write(Ack(codes.PUBREL, ack.packet_id))
        elif ack.packet_id in self._unconfirmed:
            done = self._unconfirmed.pop(ack.packet_id)
            if ack.code >= codes.FAILURE and ack.kind != codes.PUBCOMP:
                self._confirm(done, Refused("a publish", ack.code, ack.properties.get("reason_string", "")))
            else:
                self._confirm(done, None)
            while self._waiting and len(self._unconfirmed) < self.window:
                self._transmit(*self._waiting.popleft())

    def _transmit(self, message: Publish, done: Confirm | None) -> None:
        # Exceeding a limit that the broker announced would end the connection, and again on every retry.
        qos = min(message.qos, self.server.get("maximum_qos", 2))
        retain = message.retain and self.server.get("retain_available", 1) == 1
        packet_id = self._next_packet_id() if qos else 0
        try:
            packet = Publish(message.topic, message.payload, qos, retain, message.properties, packet_id)
            data = encode(packet, self._hello.version)
        except ValueError as error:
            self._confirm(done, Refused("a publish", codes.MALFORMED_PACKET, str(error)))
            return
        if len(data) > (limit := self.server.get("maximum_packet_size", len(data))):
            self._confirm(done, Refused("a publish", codes.PACKET_TOO_LARGE, f"over {limit} bytes"))
            return
        self._write_bytes(data)
        if qos:
            self._unconfirmed[packet_id] = done
        else:
            self._confirm(done, None)

    def _confirm(self, done: Confirm | None, error: MqttError | None) -> None:
        if done is not None:
            done(error)
        elif self._refusal is None:
            self._refusal = error

    def _raise_refusal(self) -> None:
        refusal, self._refusal = self._refusal, None
        if refusal is not None:
            raise refusal

    async def _ask(self, request: Subscribe | Unsubscribe) -> FilterAck:
        self._answers[request.packet_id] = None
        try:
            self._write(request)
            await self.until(lambda: self._answers[request.packet_id] is not None)
            return cast(FilterAck, self._answers[request.packet_id])
        finally:
            del self._answers[request.packet_id]

    def _next_packet_id(self) -> int:
        while True:
            self._last_packet_id = packet_id = self._last_packet_id % codes.PACKET_ID_MAX + 1
            if packet_id not in self._unconfirmed and packet_id not in self._answers:
                return packet_id

    def _write(self, packet: Packet) -> None:
        self._write_bytes(encode(packet, self._hello.version))

    def _write_bytes(self, data: bytes) -> None:
        if not self._batch:
            self._loop.call_soon(self._write_batch)
        self._batch += data
        if len(self._batch) >= _BATCH_BYTES_MAX:
            self._write_batch()

    def _write_batch(self) -> None:
        if self._batch and self._transport is not None and not self._transport.is_closing():
            self._transport.write(bytes(self._batch))
        self._batch.clear()
