"""One client's connection, from CONNECT to close. The same object serves TCP and WebSocket."""

import logging
from typing import Final

from headrace.access.logins import LockedOut, Verdict
from headrace.access.principal import Principal
from headrace.access.sender import Sender
from headrace.broker.errors import AccessRefused, BrokerError
from headrace.core.clock import Timer
from headrace.core.gate import Action
from headrace.wires.link import Link
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.addresses import resolve
from headrace.wires.mqtt.codes import V5, MqttViolation
from headrace.wires.mqtt.decoding import connect_version, decode
from headrace.wires.mqtt.fields import MqttFields
from headrace.wires.mqtt.frames import MqttFrameReader
from headrace.wires.mqtt.grant import PublishGrant
from headrace.wires.mqtt.handshake import Handshake
from headrace.wires.mqtt.inbox import MqttInbox
from headrace.wires.mqtt.packets import Ack, ConnAck, Connect, Packet, SimplePacket, Subscribe, Unsubscribe
from headrace.wires.mqtt.refusals import reason_code
from headrace.wires.mqtt.service import MqttService
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.subscribing import subscribe, unsubscribe
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights

log = logging.getLogger(__name__)

CONNECT_BYTES_MAX: Final = 256 << 10  # the most that we buffer for a client that has not logged in
# Refused logins go to the audit log instead, which limits a flood of them.
_UNLOGGED_CLOSES: Final = (codes.SHUTTING_DOWN, codes.BAD_LOGIN, codes.CONNECTION_RATE_EXCEEDED)
# Of the reasons to refuse a login, those that a DISCONNECT may carry too.
_DISCONNECT_CODES: Final = (codes.SHUTTING_DOWN, codes.SESSION_TAKEN_OVER, codes.QUOTA_EXCEEDED)


class _LoggedInClient:
    """A connection that has logged in."""

    def __init__(
        self,
        session: MqttSession,
        inbox: MqttInbox,
        rights: BrokerRights,
        sender: Sender,
        handshake: Handshake,
    ) -> None:
        self.session = session
        self.sender = sender
        self.keep_alive_s: int = handshake.keep_alive_s
        self.inbox = inbox
        self.rights = rights
        self.is_bridge: bool = handshake.hello.bridge


class MqttConnection(MqttFrameReader):
    def __init__(self, link: Link, service: MqttService, namespace: str = "") -> None:
        """`namespace` is the listener's own, and overrides the one in the MQTT config."""
        super().__init__(min(service.config.packet_bytes_max, CONNECT_BYTES_MAX))
        runtime = service.broker.runtime
        self._link = link
        self._service = service
        self._namespace: str = namespace or service.config.namespace
        self._clock = runtime.clock
        self._flow = runtime.flow
        self._writer: PacketWriter | None = None  # set once the client's version is known
        self._client: _LoggedInClient | None = None
        self._on_login: Action | None = None  # set if a cluster's front proxies this connection
        self._handed_over: tuple[str, str] | None = None  # its namespace and client id at the earlier broker
        self._ended = False
        self._login_pending = False
        self._has_published = False
        self._now_ms = 0
        self._last_received_ms = self._clock.monotonic_ms()
        self._silence_ms_max: int = service.config.connect_timeout_seconds * 1000
        self._timer: Timer | None = self._clock.call_later(self._silence_ms_max, self._check_silence)

    def receive(self, data: bytes) -> None:
        if self._ended:
            return
        self._now_ms = self._clock.now_ms()
        self._last_received_ms = self._clock.monotonic_ms()
        self._has_published = False
        try:
            self.read(data)
        except MqttViolation as violation:
            self.disconnect(violation.code, violation.cause)
        if (
            self._has_published
            and self._flow.has_backpressure
            and self._flow.pause_if_needed(self._resume_publishing)
        ):
            self._link.pause_reading()

    def on_frame(self, data: bytes, start: int, body: int, end: int) -> None:
        first = data[start]
        client = self._client
        if client is None:
            self._handle_connect(first, data, body, end)
        elif first & 0xF0 == codes.PUBLISH:
            self._has_published = True
            client.inbox.publish(data, start, body, end, self._now_ms)
        elif first == codes.PUBACK and end - body == 2:
            client.session.outbox.on_puback(data[body] << 8 | data[body + 1], codes.SUCCESS)
        else:
            assert self._writer is not None
            self._handle(
                decode(first, MqttFields(data, body, end), self._writer.version), client, self._writer
            )

    def drained(self) -> None:
        if self._client is not None and self._writer is not None:
            self._writer.drained()
            self._client.session.topics.resume_retained()
            self._client.session.outbox.dispatch()

    def stop(self, reason: str) -> None:
        running = self._service.broker.runtime.running
        self.disconnect(codes.ADMINISTRATIVE_ACTION if running else codes.SHUTTING_DOWN, reason)

    def closed(self) -> None:
        self._end()

    def describe(self) -> dict[str, object]:
        client, writer = self._client, self._writer
        if client is None or writer is None:
            return {"protocol": "MQTT", "namespace": "", "user": "", "client": ""}
        return {
            "protocol": f"MQTT {codes.VERSION_NAMES[writer.version]}",
            **client.session.describe(),
            "published": client.inbox.published,
            "delivered": writer.delivered,
            "dropped": writer.dropped,
        }

    def serve_through_front(self, on_login: Action, resumed: tuple[str, str] | None) -> None:
        """After the login, the front takes plain publishes and pings itself, and watches the keep-alive.

        A connection that is `resumed` was accepted by an earlier broker. Its front sends its CONNECT again.
        """
        self._on_login, self._handed_over = on_login, resumed
        session = self._awaited_session()
        if session is not None:
            session.stop_timer()

    def grant(self) -> PublishGrant | None:
        """What a cluster's front needs in order to take this client's publishes. None before the login."""
        client, writer, config = self._client, self._writer, self._service.config
        if client is None or writer is None:
            return None
        namespace, principal = client.session.namespace, client.rights.principal
        return PublishGrant(
            namespace=namespace.name,
            client_id=client.session.client_id,
            version=writer.version,
            sender=client.sender.stored(),
            writable=None if principal.unrestricted else principal.readable("write", namespace.name, "#"),
            keep_alive_s=client.keep_alive_s,
            packet_bytes_max=config.packet_bytes_max,
            body_bytes_max=namespace.runtime.config.message_bytes_max,
            aliases_max=config.topic_aliases_max,
            explained_bytes_max=writer.packet_bytes_max if writer.wants_reasons else 0,
        )

    def is_logged_in(self) -> bool:
        return self._client is not None

    def only_publishes(self) -> bool:
        """Whether it has no subscriptions or QoS 2 state, so that another broker needs only its CONNECT."""
        client = self._client
        return client is not None and not client.session.subscriptions and not client.session.unreleased

    def count_published(self, count: int) -> None:
        if self._client is not None:
            self._client.inbox.published += count

    def leave_to_next_broker(self) -> None:
        """Forget the connection without ending its session, so that no will is published."""
        self._ended = True
        self.reading = False

    def disconnect(self, code: int, cause: str) -> None:
        """End the connection from our side, and say why as far as the client's version allows."""
        if self._ended:
            return
        writer = self._writer
        reason = codes.reason_name(code)
        self._service.closes[reason] = self._service.closes.get(reason, 0) + 1
        if code not in _UNLOGGED_CLOSES:
            client_id = "" if writer is None else writer.client_id
            log.info("closing the connection of %r from %s: %s", client_id, self._link.peer, cause)
        is_accepted = self._client is not None or self._handed_over is not None
        if writer is not None and writer.version == V5:
            if self._client is None and is_accepted and code not in _DISCONNECT_CODES:
                code = codes.NOT_AUTHORIZED
            writer.answer(SimplePacket(codes.DISCONNECT, code) if is_accepted else ConnAck(code), cause)
        elif writer is not None and not is_accepted and code in codes.RETURN_CODES:
            writer.answer(ConnAck(codes.RETURN_CODES[code]))
        self._end()

    def _handle_connect(self, first: int, data: bytes, body: int, end: int) -> None:
        if first != codes.CONNECT:  # MQTT-3.1.0-1
            raise MqttViolation(codes.PROTOCOL_ERROR, "the first packet is not an MQTT CONNECT")
        try:
            hello = decode(first, MqttFields(data, body, end), V5)
        except MqttViolation as violation:
            known = violation.code != codes.UNSUPPORTED_VERSION
            version = connect_version(MqttFields(data, body, end)) & 0x7F if known else codes.V311
            self._writer = self._new_writer(Connect(version, ""))
            raise
        assert isinstance(hello, Connect)
        if self._handed_over is not None:
            hello.client_id = self._handed_over[1]  # the earlier broker may have chosen it
        self._writer = self._new_writer(hello)
        handshake = Handshake(hello, self._service, self._namespace)
        if self._link.is_redirected(handshake.namespace):
            self._end()
            return
        self.reading = False
        credentials = handshake.credentials(self._link.certificate_name, self._link.peer)
        if self._link.certificate_only:
            credentials = credentials.of_certificate(self._link.certificate_name)

        def log_in() -> None:
            if not self._ended:
                self._service.logins.log_in(credentials, lambda verdict: self._logged_in(handshake, verdict))

        self._service.broker.runtime.slices.run(log_in)  # after an outage, all clients come at once
        if not self.reading and not self._ended:
            self._login_pending = True
            self._link.pause_reading()

    def _new_writer(self, hello: Connect) -> PacketWriter:
        service = self._service
        runtime = service.broker.runtime
        return PacketWriter(self._link, hello, service.config, runtime, service.last_encoded, self.disconnect)

    def _logged_in(self, handshake: Handshake, principal: Verdict) -> None:
        if self._ended:
            return
        try:
            if principal is None:
                raise MqttViolation(codes.BAD_LOGIN, "the user name or password is wrong")
            if isinstance(principal, LockedOut):
                raise MqttViolation(codes.CONNECTION_RATE_EXCEEDED, str(principal))
            self._open_session(handshake, principal)
        except MqttViolation as violation:
            self.disconnect(violation.code, violation.cause)
        except BrokerError as error:
            self.disconnect(reason_code(error), str(error))
        self.reading = not self._ended
        if self._login_pending:
            self._link.resume_reading()
            self.receive(b"")  # what the client sent without waiting for our CONNACK

    def _open_session(self, handshake: Handshake, principal: Principal) -> None:
        service, writer, hello = self._service, self._writer, handshake.hello
        assert writer is not None
        sessions = service.by_namespace.get(handshake.namespace)
        if sessions is None or not principal.may_enter(handshake.namespace):
            raise AccessRefused(f"no access to namespace {handshake.namespace[:100]!r}")
        rights = BrokerRights(principal, sessions.namespace)
        will = handshake.will(sessions.namespace, rights)
        sender = principal.sender(handshake.namespace, "mqtt", self._link.peer)
        if will is not None:
            will.sender = sender
        if self._handed_over is None:
            resumed = sessions.claim(handshake.client_id, principal, hello.clean_start)
        else:
            resumed = sessions.reclaim(handshake.client_id, principal)
        session = resumed or sessions.create(handshake.client_id, handshake.expiry_s > 0)
        sessions.assign(session, principal)
        session.expiry_s = handshake.expiry_s
        session.will, session.will_delay_s = will, handshake.will_delay_s()
        session.left_ms = 0
        session.save()
        writer.client_id = session.client_id
        if self._handed_over is None:
            writer.answer(ConnAck(codes.SUCCESS, resumed is not None, handshake.granted))
        inbox = MqttInbox(session, writer, sender, None if principal.unrestricted else rights, service.config)
        self._client = _LoggedInClient(session, inbox, rights, sender, handshake)
        service.sys_topics.connected += 1
        self.packet_bytes_max = service.config.packet_bytes_max
        self._stop_timer()
        self._silence_ms_max = handshake.keep_alive_s * 1500  # MQTT-3.1.2-22
        if self._silence_ms_max and self._on_login is None:
            self._timer = self._clock.call_later(self._silence_ms_max, self._check_silence)
        principal.watch(self._revoked)
        session.attach(writer, rights)
        if self._on_login is not None:
            self._on_login()

    def _awaited_session(self) -> MqttSession | None:
        resumed = self._handed_over
        if resumed is None or resumed[0] not in self._service.by_namespace:
            return None
        session = self._service.by_namespace[resumed[0]].by_client.get(resumed[1])
        return session if session is not None and session.is_awaited else None

    def _revoked(self, reason: str) -> None:
        client = self._client
        if client is not None and client.session.will is not None:
            will = client.session.will.copy()
            try:
                client.rights.require_publish(resolve(client.session.namespace, will)[0].name, will)
                namespace = client.session.namespace.name
                client.session.will.sender = client.rights.principal.sender(
                    namespace, "mqtt", self._link.peer
                )
            except BrokerError:
                client.session.will = None
                client.session.save()
        self.disconnect(codes.NOT_AUTHORIZED, reason)

    def _handle(self, packet: Packet, client: _LoggedInClient, writer: PacketWriter) -> None:
        session = client.session
        if isinstance(packet, Ack):
            if packet.kind == codes.PUBACK:
                session.outbox.on_puback(packet.packet_id, packet.code)
            elif packet.kind == codes.PUBREC:
                session.outbox.on_pubrec(writer, packet.packet_id, packet.code)
            elif packet.kind == codes.PUBREL:
                client.inbox.release(packet.packet_id)
            else:
                session.outbox.on_pubcomp(packet.packet_id)
        elif isinstance(packet, Subscribe):
            if client.is_bridge and writer.version != V5:  # the bridge bit stands for these two options
                for asked in packet.filters:
                    asked.no_local = not asked.text.startswith("$share/")
                    asked.retain_as_published = True
            subscribe(packet, session, writer, client.rights, self._service)
        elif isinstance(packet, Unsubscribe):
            unsubscribe(packet, session, writer)
        elif isinstance(packet, SimplePacket) and packet.kind == codes.PINGREQ:
            writer.answer(SimplePacket(codes.PINGRESP))
        elif isinstance(packet, SimplePacket) and packet.kind == codes.DISCONNECT:
            self._handle_disconnect(packet, session)
        else:  # MQTT-3.1.0-2
            raise MqttViolation(codes.PROTOCOL_ERROR, "a client may not send this type of packet now")

    def _handle_disconnect(self, request: SimplePacket, session: MqttSession) -> None:
        expiry_s = request.properties.get("session_expiry_s", session.expiry_s)
        if expiry_s and not session.expiry_s:  # MQTT 5.0, 3.14.2.2.2
            raise MqttViolation(
                codes.PROTOCOL_ERROR, "a session that began with no expiry interval cannot get one"
            )
        session.expiry_s = min(expiry_s, self._service.config.session_expiry_seconds_max)
        if request.code == codes.SUCCESS:  # MQTT-3.14.4-3
            session.will = None
        self._end()

    def _resume_publishing(self) -> None:
        self._last_received_ms = self._clock.monotonic_ms()
        self._link.resume_reading()

    def _check_silence(self) -> None:
        """The keep-alive check. Packets only record their time, which is cheaper than resetting a timer."""
        self._timer = None
        seconds = self._silence_ms_max / 1000
        if self._client is None:
            self.disconnect(codes.SERVER_UNAVAILABLE, f"it did not log in within {seconds:g} s")
            return
        # We paused reading, so the client is not to blame for the silence.
        is_held = self._link.reading_paused and not self._link.congested
        silent_ms = 0 if is_held else self._clock.monotonic_ms() - self._last_received_ms
        if silent_ms >= self._silence_ms_max:
            self.disconnect(codes.KEEP_ALIVE_TIMEOUT, f"nothing came for {seconds:g} s")
        else:
            self._timer = self._clock.call_later(self._silence_ms_max - silent_ms, self._check_silence)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        self.reading = False
        self._stop_timer()
        self._link.close()
        client, self._client, self._writer = self._client, None, None
        if client is not None:
            self._service.sys_topics.connected -= 1
            client.rights.principal.unwatch(self._revoked)
            client.session.detach()
        elif (awaited := self._awaited_session()) is not None:
            awaited.wait_for_client()
