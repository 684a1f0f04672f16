"""One AMQP connection: its handshake, its channels and its close."""

from typing import Final

from headrace.access.logins import Credentials, Logins, Verdict
from headrace.access.principal import Principal
from headrace.broker.broker import Broker
from headrace.wires.amqp import codes, methods
from headrace.wires.amqp.channel import AmqpChannel
from headrace.wires.amqp.channel_state import ChannelState, Peer
from headrace.wires.amqp.codes import AmqpViolation
from headrace.wires.amqp.config import AmqpConfig
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.fields import AmqpFields, short_text
from headrace.wires.amqp.frames import (
    BODY,
    FRAME_BYTES_MIN,
    HEADER,
    HEARTBEAT,
    HEARTBEAT_FRAME,
    METHOD,
    PROTOCOL_HEADER,
    AmqpFrameReader,
    close_arguments,
    method_frame,
    method_of,
)
from headrace.wires.amqp.handshake import agree, read_start_ok, start_arguments
from headrace.wires.client import BrokerClient
from headrace.wires.framed_session import FramedSession
from headrace.wires.link import Link

# Beside the methods of the handshake, a session may be waiting for one of these.
_PROTOCOL_HEADER_DUE: Final = -1
_ANYTHING: Final = -2


class AmqpSession(FramedSession):
    def __init__(
        self, link: Link, config: AmqpConfig, broker: Broker, logins: Logins, cache: DecodeCache
    ) -> None:
        super().__init__(link, broker, logins, config.connect_timeout_seconds)
        self._config = config
        self._cache = cache
        self._reader = AmqpFrameReader(self.buffer, config.frame_bytes_max)
        self._peer = Peer(config.frame_bytes_max, config.consumers_max)
        self._awaited = _PROTOCOL_HEADER_DUE
        self._method = 0
        self._principal: Principal | None = None
        self._channels_max: int = config.channels_max
        self._channels: dict[int, AmqpChannel] = {}
        self._blocked = False

    def read_frames(self) -> None:
        if self._awaited == _PROTOCOL_HEADER_DUE and not self._read_protocol_header():
            return
        reader = self._reader
        channel: AmqpChannel | None = None
        touched: dict[AmqpChannel, None] = {}
        try:
            while not self.holds and not self.ended and reader.advance():
                if channel is None or channel.number != reader.channel or channel.gone:
                    channel = self._channels.get(reader.channel)
                    if channel is None or reader.kind == HEARTBEAT:
                        self._take_unchannelled(reader.kind, reader.channel, reader.payload)
                        continue
                    touched[channel] = None
                channel.take(reader.kind, reader.payload)
        except AmqpViolation as violation:
            self._refuse(violation.code, str(violation), self._method if channel is None else channel.method)
        for channel in touched:
            channel.publisher.send_confirms()
        if self.ended:
            self._await_close_ok()

    def release_consumers(self) -> None:
        channels, self._channels = self._channels, {}
        for channel in channels.values():
            channel.release_consumers()

    def stop(self, reason: str) -> None:
        if self._awaited != _PROTOCOL_HEADER_DUE:
            self._refuse(codes.CONNECTION_FORCED, reason, 0)
        self.end()
        self.link.close()

    def announce_blocked(self, reason: str) -> None:
        if self._peer.supports_blocked and self._blocked != bool(reason) and not self.ended:
            self._blocked = bool(reason)
            if reason:
                self._send(methods.CONNECTION_BLOCKED, short_text(reason))
            else:
                self._send(methods.CONNECTION_UNBLOCKED, b"")

    def describe(self) -> dict[str, object]:
        return {
            **self.identity("amqp", self._peer.name or self._peer.product),
            "channels": len(self._channels),
            "consumers": self._peer.consumers,
            "blocked": self.link.reading_paused,
        }

    def _read_protocol_header(self) -> bool:
        header = self.buffer.data[: len(PROTOCOL_HEADER)]
        if not PROTOCOL_HEADER.startswith(header):  # 4.2.2: answer with the version that we speak
            self.link.send(PROTOCOL_HEADER)
            self.stop("")
            return False
        if header != PROTOCOL_HEADER:
            return False
        self.buffer.at = len(PROTOCOL_HEADER)
        self._send(methods.CONNECTION_START, start_arguments(bool(self.link.certificate_name)))
        self._awaited = methods.CONNECTION_START_OK
        return True

    def _take_unchannelled(self, kind: int, number: int, payload: bytes) -> None:
        """A frame that belongs to no open channel."""
        self._method = 0
        if kind == HEARTBEAT and number == 0:
            return
        if kind not in (METHOD, HEADER, BODY):
            raise AmqpViolation(
                codes.FRAME_ERROR, f"a frame of type {kind} on channel {number} has no meaning"
            )
        method = self._method = method_of(payload) if kind == METHOD else 0
        if number == 0:
            if kind != METHOD:
                raise AmqpViolation(codes.UNEXPECTED_FRAME, "channel 0 carries no content")
            self._take_connection_method(method, AmqpFields(payload, 4))
        elif method == methods.CHANNEL_OPEN and self.client is not None:
            self._open_channel(number, self.client)
        elif method != methods.CHANNEL_CLOSE_OK:  # it comes late when both sides closed at once
            raise AmqpViolation(codes.CHANNEL_ERROR, f"channel {number} is not open")

    def _take_connection_method(self, method: int, fields: AmqpFields) -> None:
        if method == methods.CONNECTION_CLOSE:
            self.end()
            self.link.send_committed(method_frame(0, methods.CONNECTION_CLOSE_OK))
            self.link.close()
        elif method == methods.CONNECTION_UPDATE_SECRET and self.client is not None:
            self.log_in("amqp", Credentials(self.client.principal.name, fields.long_bytes()), self._renewed)
        elif method != self._awaited:
            if method not in (methods.CONNECTION_BLOCKED, methods.CONNECTION_UNBLOCKED):
                raise AmqpViolation(codes.COMMAND_INVALID, f"{methods.label(method)} is out of place")
        elif method == methods.CONNECTION_START_OK:
            self.log_in(
                "amqp", read_start_ok(fields, self._peer, self.link.certificate_name), self._logged_in
            )
        elif method == methods.CONNECTION_TUNE_OK:
            self._tune(fields)
        else:
            self._open(fields.name())

    def _logged_in(self, principal: Verdict) -> None:
        if not isinstance(principal, Principal):
            cause = principal or "wrong user or password"
            self._refuse(codes.ACCESS_REFUSED, f"login was refused: {cause}", 0)
            return
        self._principal = principal
        config = self._config
        limits = config.channels_max.to_bytes(2) + config.frame_bytes_max.to_bytes(4)
        self._send(methods.CONNECTION_TUNE, limits + config.heartbeat_seconds.to_bytes(2))
        self._awaited = methods.CONNECTION_TUNE_OK

    def _renewed(self, verdict: Verdict) -> None:
        principal = verdict if isinstance(verdict, Principal) else None
        client = self.client
        assert client is not None
        is_same_user = principal is not None and principal.name == client.principal.name
        if principal is None or not is_same_user or not principal.may_enter(client.namespace.name):
            self._refuse(codes.NOT_ALLOWED, "the new secret was refused", methods.CONNECTION_UPDATE_SECRET)
        else:
            self.renew(client, principal)
            client.reply(method_frame(0, methods.CONNECTION_UPDATE_SECRET_OK))

    def _tune(self, fields: AmqpFields) -> None:
        self._channels_max = agree("channel_max", fields.number(2), 1, self._config.channels_max)
        frame_bytes = agree("frame_max", fields.number(4), FRAME_BYTES_MIN, self._config.frame_bytes_max)
        self._reader.frame_bytes_max = self._peer.frame_bytes_max = frame_bytes
        interval_ms = fields.number(2) * 1000
        self.heartbeat.start(HEARTBEAT_FRAME, interval_ms, interval_ms)
        self._awaited = methods.CONNECTION_OPEN

    def _open(self, vhost: str) -> None:
        principal = self._principal
        assert principal is not None
        name = self._config.namespace if vhost in ("/", "") else vhost
        if self.leaves_for(name):
            return
        if not principal.may_enter(name):
            raise AmqpViolation(codes.NOT_ALLOWED, f"user '{principal.name}' may not enter vhost '{vhost}'")
        namespace = self.broker.namespaces.get(name)
        if namespace is None:
            raise AmqpViolation(codes.NOT_ALLOWED, f"vhost '{vhost}' not found; see broker.namespaces")
        self.enter(namespace, principal, "amqp", self._config.unacked_max, self._config.transaction_bytes_max)
        self._send(methods.CONNECTION_OPEN_OK, b"\x00")
        self._awaited = _ANYTHING

    def _open_channel(self, number: int, client: BrokerClient) -> None:
        if number > self._channels_max:
            raise AmqpViolation(
                codes.NOT_ALLOWED, f"channel {number} is past channel_max, {self._channels_max}"
            )
        state = ChannelState(number, client, self._peer)
        self._channels[number] = AmqpChannel(state, self._cache, self._forget_channel)
        state.reply(methods.CHANNEL_OPEN_OK, bytes(4))

    def _forget_channel(self, number: int) -> None:
        self._channels.pop(number).gone = True

    def _refuse(self, code: int, cause: str, method: int) -> None:
        if not self.ended:
            self.end()
            self._send(methods.CONNECTION_CLOSE, close_arguments(code, cause, method))

    def _await_close_ok(self) -> None:
        """Waits for `close-ok`. Closing the socket while the client still writes could lose our error."""
        reader = self._reader
        try:
            while not self.link.closing and reader.advance():
                method = method_of(reader.payload) if reader.kind == METHOD and reader.channel == 0 else 0
                if method == methods.CONNECTION_CLOSE:
                    self._send(methods.CONNECTION_CLOSE_OK, b"")
                if method in (methods.CONNECTION_CLOSE, methods.CONNECTION_CLOSE_OK):
                    self.link.close()
        except AmqpViolation:  # the frames can no longer be told apart
            self.link.close()

    def _send(self, method: int, arguments: bytes) -> None:
        self.link.send(method_frame(0, method, arguments))
