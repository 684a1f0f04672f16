"""An MQTT connection at a front. Its session is the broker's, but the front takes its plain publishes itself.

Each packet passes three queues, in order. It waits until it can be routed; then until the partitions' streams
have it; then, if anything else wants it, until the broker has. Only then is it acknowledged. Any other packet
goes to the session when its turn comes, and later publishes wait until the session has answered it.
"""

from collections import deque
from typing import Any, Final

import msgspec

from headrace.access.readable import ReadableFilter
from headrace.access.sender import stored_sender
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.publishing import is_retained, producer_stamp
from headrace.cluster import traces
from headrace.cluster.ingest.batches import PendingBatch
from headrace.cluster.ingest.front_ingest import FrontIngest
from headrace.cluster.ingest.marks import ProducerMark
from headrace.cluster.ingest.table import NO_ROUTES, TableRoute, TopicReceivers
from headrace.cluster.routes.stream_input import MESSAGE
from headrace.cluster.tunnel import frames
from headrace.cluster.tunnel.client import ProxiedConnection, Tunnels
from headrace.core.clock import Timer
from headrace.wires.link import Link
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.connection import CONNECT_BYTES_MAX
from headrace.wires.mqtt.fields import frame, text, two_bytes
from headrace.wires.mqtt.frames import MqttFrameReader
from headrace.wires.mqtt.grant import PublishGrant
from headrace.wires.mqtt.mapping import message_properties
from headrace.wires.mqtt.packets import Ack
from headrace.wires.mqtt.publish_reader import PublishReader
from headrace.wires.mqtt.writer import explained

_PUBACK: Final = b"\x40\x02"
_PINGRESP: Final = b"\xd0\x00"
_ANSWERS_TO_DELIVERIES: Final = (codes.PUBACK, codes.PUBREC, codes.PUBCOMP)
# A publish with one of these needs a check or a timer that only the broker has.
_HEADERS_FOR_THE_BROKER: Final = ("x-delay", "x-deliver-at", "user-id", "BCC")

_PACKET_OVERHEAD_BYTES: Final = 400
_PENDING_BYTES_MAX: Final = 1 << 20
_FRONT_PENDING_BYTES_MAX: Final = 64 << 20  # past this, each connection has one read under way
_UNREAD_ANSWER_BYTES_MAX: Final = 1 << 20
_MARKS_MAX: Final = 50_000  # past this, the oldest is asked for again when it is needed
_WAIT_FOR_NEXT_BROKER_MS: Final = 30_000

# What becomes of a packet at its turn.
_PUBLISH: Final = 0
_PING: Final = 1
_RELAY: Final = 2  # an answer to a delivery, on which nothing later depends
_REQUEST: Final = 3  # anything else for the session
_TUNNEL_FRAME: Final = 4  # a frame's kind and value: the connection is ending


class _Packet:
    def __init__(self, kind: int, size: int, content: Any = None) -> None:
        self.kind = kind
        self.size = size + _PACKET_OVERHEAD_BYTES
        self.content = content
        self.message: Message | None = None
        self.packet_id = 0
        self.mark: ProducerMark | None = None
        self.sequence = 0
        self.generation = 0
        self.batches: list[PendingBatch] = []  # in the partitions' streams
        self.row: tuple[Any, ...] | None = None  # for the broker
        self.forwarded: PendingBatch | None = None
        self.index = 0  # of its row there


class _Frames(MqttFrameReader):
    def __init__(self, proxy: "MqttProxy") -> None:
        super().__init__(CONNECT_BYTES_MAX)
        self._proxy = proxy

    def on_frame(self, data: bytes, start: int, body: int, end: int) -> None:
        self._proxy.on_frame(data, start, body, end)


class MqttProxy(ProxiedConnection):
    def __init__(
        self, tunnels: Tunnels, ingests: list[FrontIngest], wire: str, namespace: str, link: Link
    ) -> None:
        """`ingests` are by broker, and `namespace` is the listener's."""
        super().__init__(tunnels, wire, namespace, link, None, True)
        self._ingests = ingests
        self._ingest = ingests[self._tunnel.broker]  # nothing waits there before the login
        self._clock = tunnels.clock
        self._frames = _Frames(self)
        self._connect = b""
        self._grant: PublishGrant | None = None
        self._reader: PublishReader | None = None
        self._namespace = ""
        self._writable: ReadableFilter | None = None
        self._allowed_topic = ""
        self._marks: dict[str, ProducerMark] = {}
        self._unrouted: deque[_Packet] = deque()
        self._appending: deque[_Packet] = deque()
        self._forwarding: deque[_Packet] = deque()
        self._pending_bytes = 0
        self._early_bytes = 0  # read before the login was answered
        self._unread_answer_bytes = 0
        self._unanswered_requests = 0  # that have been routed
        self._sent_requests = 0  # those of them that the session may have seen
        self._holds = 0
        self._only_publishes = False
        self._is_paused = False
        self._is_logged_in = False  # at the broker that there is now
        self._is_in_doubt = False  # a publish may be lost, so no mark may pass it
        self._input_has_ended = False
        self._is_ending = False  # no further packet is read
        self._now_ms = 0
        self._heard_ms = 0
        self._timer: Timer | None = None
        self._advance_later = self._advance  # one object, so that a batch calls it once

    def receive(self, data: bytes) -> None:
        if self._is_ending:
            return
        self._now_ms, self._heard_ms = self._clock.now_ms(), self._clock.monotonic_ms()
        if self._reader is None and self._connect:
            self._early_bytes += len(data)
        try:
            self._frames.read(data)
        except MqttViolation as violation:
            self._end_with(frames.VIOLATION, [violation.code, violation.cause])
        self._advance()

    def on_frame(self, data: bytes, start: int, body: int, end: int) -> None:
        reader, first = self._reader, data[start]
        if reader is None:
            self._connect, self._frames.reading = data[start:end], False
            self._window.write(self._connect)
        elif first & 0xF0 == codes.PUBLISH:
            self._take_publish(reader, data, start, body, end)
        elif first == codes.PINGREQ and body == end:
            self._queue(_Packet(_PING, 0))
        else:
            self._queue(
                _Packet(_RELAY if first in _ANSWERS_TO_DELIVERIES else _REQUEST, end - start, data[start:end])
            )

    def end_of_input(self) -> None:
        self._input_has_ended = True
        if self._reader is not None or not self._connect:
            self._end_with(frames.END, None)
            self._advance()

    def drained(self) -> None:
        super().drained()
        if self._unread_answer_bytes and not self._link.congested:
            self._unread_answer_bytes = 0
            self._pace_reading()

    def stop(self, reason: str) -> None:
        self._end_with(frames.VIOLATION, [codes.SHUTTING_DOWN, reason])
        self._advance()

    def closed(self) -> None:
        """What has been read still takes effect, as on one server."""
        if self._reader is None:
            self._discard()
        else:
            self.end_of_input()

    def from_broker(self, kind: int, value: Any) -> None:
        if kind == frames.GRANT:
            self._is_logged_in, self._only_publishes = True, value[1]
            self._follow_grant(msgspec.convert(value[0], PublishGrant))
            self._advance()
        elif kind == frames.SYNC:
            self._unanswered_requests -= value[0]
            self._sent_requests -= value[0]
            self._only_publishes = value[1]
            self._advance()
        else:
            super().from_broker(kind, value)
            if kind in (frames.END, frames.ABORT):
                self._discard()

    def broker_lost(self) -> None:
        grant = self._grant
        if grant is None or not self._only_publishes or self._sent_requests:
            self.from_broker(frames.END, None)
            return
        self._is_logged_in = False
        self._window.reset()
        self._open((grant.namespace, grant.client_id), _WAIT_FOR_NEXT_BROKER_MS)
        self._window.write(self._connect)

    def _follow_grant(self, grant: PublishGrant) -> None:
        self._grant, self._namespace, self._writable = grant, grant.namespace, grant.writable
        self._allowed_topic = ""
        sender = stored_sender(grant.sender)
        if self._reader is not None:
            self._reader.sender = sender
            return
        self._ingest = self._ingests[self._tunnel.broker]
        self._ingest.holds[self.number] = self._hold
        self._reader = PublishReader(
            grant.version, grant.client_id, sender, grant.body_bytes_max, grant.aliases_max
        )
        self._frames.packet_bytes_max, self._frames.reading = grant.packet_bytes_max, not self._is_ending
        self._early_bytes = 0
        self.receive(b"")  # what the client sent without waiting for its CONNACK
        if self._input_has_ended:
            self.end_of_input()
        if grant.keep_alive_s and not self._is_ending:
            self._check_silence()

    def _take_publish(self, reader: PublishReader, data: bytes, start: int, body: int, end: int) -> None:
        message = reader.read(data, start, body, end, self._now_ms)
        packet = _Packet(_PUBLISH, end - start)
        packet.message, packet.packet_id = message, reader.packet_id
        is_plain = message.qos < 2 and (message.topic is self._allowed_topic or self._allows(message.topic))
        if is_plain and (reader.properties is None or self._take_properties(packet, message, reader)):
            self._queue(packet)
        elif data[body] or data[body + 1]:
            self._queue(_Packet(_REQUEST, end - start, data[start:end]))
        else:  # the session may not have seen the publish that gave this alias its topic
            self._queue(
                _Packet(_REQUEST, end - start, frame(data[start], text(message.topic) + data[body + 2 : end]))
            )

    def _allows(self, topic: str) -> bool:
        """The session decides about addresses, commands, and whatever may be refused."""
        if (
            topic.startswith("$")
            or "/cmd/" in topic + "/"
            or not (self._writable is None or self._writable.admits(topic))
        ):
            return False
        self._allowed_topic = topic
        return True

    def _take_properties(self, packet: _Packet, message: Message, reader: PublishReader) -> bool:
        """Returns whether the publish is still a plain one."""
        try:
            properties = message.properties = message_properties(reader.properties or {})
            stamp = producer_stamp(message)
        except (BrokerError, MqttViolation):
            return False
        if properties is None:
            return True
        if properties.reply_topic is not None or properties.reply_queue is not None:
            return False
        if properties.headers and not properties.headers.keys().isdisjoint(_HEADERS_FOR_THE_BROKER):
            return False
        if stamp is not None:
            (user, producer_id), packet.sequence = stamp
            if producer_id not in self._marks:
                if len(self._marks) >= _MARKS_MAX:
                    self._ingest.marks.close(self._marks.pop(next(iter(self._marks))))
                name = (self._namespace, user, producer_id)
                self._marks[producer_id] = self._ingest.marks.open(name, self._advance_later)
            packet.mark = self._marks[producer_id]
        return True

    def _queue(self, packet: _Packet) -> None:
        self._unrouted.append(packet)
        self._pending_bytes += packet.size
        self._ingest.pending_bytes += packet.size

    def _end_with(self, kind: int, value: object) -> None:
        if not self._is_ending:
            self._is_ending, self._frames.reading = True, False
            self._queue(_Packet(_TUNNEL_FRAME, 0, (kind, value)))

    def _advance(self) -> None:
        while True:
            if self._unrouted:
                self._route_some()
            while self._appending and self._is_appended(self._appending[0]):
                self._forward(self._appending.popleft())
            if not self._finish_some() or not self._unrouted or self._appending or self._forwarding:
                break
        self._pace_reading()

    def _route_some(self) -> None:
        unrouted, table = self._unrouted, self._ingest.table
        is_table_valid = table.is_valid()
        while unrouted:
            packet = unrouted[0]
            message = packet.message
            if packet.kind == _REQUEST:
                self._unanswered_requests += 1
            elif packet.kind <= _PING and self._unanswered_requests:
                return
            elif message is not None:
                receivers = table.receivers(self._namespace, message.topic)
                # A topic that no route takes goes to the broker, which needs no table for it.
                if not self._is_logged_in or (receivers.routes and not is_table_valid):
                    self._ingest.wait_for_table(self._advance_later, message.time_ms)
                    return
                if packet.mark is not None and not self._is_mark_current(packet.mark, packet.sequence):
                    return
                self._route(packet, message, receivers)
            self._appending.append(unrouted.popleft())

    def _is_mark_current(self, mark: ProducerMark, sequence: int) -> bool:
        """A producer that goes back, or was refused, is asked about again once all before it is finished."""
        if not mark.is_known:
            return False
        if sequence > mark.newest or (mark.generation and sequence <= mark.at_broker):
            return True
        if not self._appending and not self._forwarding:
            self._ingest.marks.ask(mark)
        return False

    def _route(self, packet: _Packet, message: Message, receivers: TopicReceivers) -> None:
        ingest, mark = self._ingest, packet.mark
        if mark is not None:
            if not mark.generation:
                receivers, mark.newest = NO_ROUTES, 1 << 62
            elif packet.sequence <= mark.at_broker:  # the broker drops it and counts it
                receivers = NO_ROUTES
            else:
                mark.newest, packet.generation = packet.sequence, mark.generation
        is_wanted = (
            receivers.has_others
            or message.retain
            or (message.properties is not None and is_retained(message))
        )
        trace = 0
        if ingest.taps_left and receivers.routes:
            ingest.taps_left -= 1
            is_wanted, trace = True, traces.new_number(self._tunnel.broker) if ingest.is_tracing else 0
        row = message.as_row()
        if receivers.routes:
            self._append(packet, message, receivers.routes, row, trace)
        if is_wanted:
            packet.row = (self.number, message.qos, self._namespace, row, bool(receivers.routes), trace)

    def _append(
        self, packet: _Packet, message: Message, routes: list[TableRoute], row: list[Any], trace: int
    ) -> None:
        by_partition: dict[int, list[str]] = {}
        for route in routes:
            partition = route.partition_of(message)
            if partition in by_partition:
                by_partition[partition].append(route.name)
            else:
                by_partition[partition] = [route.name]
        message.decoded = None
        for partition, names in by_partition.items():
            stamped = [MESSAGE, names, row, trace]
            if packet.generation:
                stamped += [packet.generation, packet.sequence]
            batch = self._ingest.partitions[partition].add(stamped, packet.size, names, message.time_ms)
            batch.waiters[self._advance_later] = None
            packet.batches.append(batch)

    def _is_appended(self, packet: _Packet) -> bool:
        for batch in packet.batches:  # noqa: SIM110
            if not batch.is_done:
                return False
        return True

    def _forward(self, packet: _Packet) -> None:
        """Runs after the append, or the broker would drop the resend of a publish that the routes lack."""
        if packet.row is not None:
            batch = packet.forwarded = self._ingest.forwarded.add(packet.row)
            batch.waiters[self._advance_later] = None
            packet.index = len(batch.rows) - 1
        self._forwarding.append(packet)

    def _finish_some(self) -> bool:
        """Returns whether it finished any."""
        forwarding, ingest = self._forwarding, self._ingest
        relayed: list[bytes] = []
        size = requests = published = unseen = 0
        while forwarding:
            packet = forwarding[0]
            message, batch = packet.message, packet.forwarded
            if batch is not None and not batch.is_done:
                break
            forwarding.popleft()
            size += packet.size
            if message is None:
                if packet.kind == _PING:
                    self._answer(_PINGRESP)
                elif packet.kind == _TUNNEL_FRAME:
                    self._relay(relayed, requests)
                    relayed, requests = [], 0
                    self._tell_session(*packet.content)
                else:
                    relayed.append(packet.content)
                    requests += packet.kind == _REQUEST
            elif batch is None or self._is_accepted(packet, message, batch):
                published += 1
                unseen += batch is None
                if message.qos:
                    self._answer(_PUBACK + two_bytes(packet.packet_id))
                if packet.mark is not None and batch is None and not self._is_in_doubt:
                    ingest.marks.reach(packet.mark, packet.generation, packet.sequence)
        self._relay(relayed, requests)
        self._release(size)
        if published:
            ingest.published[self.number] = ingest.published.get(self.number, 0) + published
            ingest.unseen[self._namespace] = ingest.unseen.get(self._namespace, 0) + unseen
        return size > 0

    def _is_accepted(self, packet: _Packet, message: Message, batch: PendingBatch) -> bool:
        grant, refusals = self._grant, batch.refusals
        assert grant is not None
        if refusals is None:  # the outcome is unknown, so no reason code would be right
            self._is_in_doubt = True
            self._link.close()
            self._discard()
            return False
        if packet.index not in refusals:
            return True
        code, cause = refusals[packet.index]
        if message.qos and grant.version == codes.V5:
            ack = Ack(codes.PUBACK, packet.packet_id, code)
            self._answer(explained(ack, codes.V5, cause, grant.explained_bytes_max))
        elif message.qos:  # before 5.0 an acknowledgement can only say yes
            self._send(frames.VIOLATION, [code, cause])
            self._link.close()
            self._discard()
        return False

    def _relay(self, packets: list[bytes], requests: int) -> None:
        if packets:
            self._window.write(b"".join(packets))
        if requests:
            self._sent_requests += requests
            self._send(frames.SYNC, requests)

    def _tell_session(self, kind: int, value: object) -> None:
        self._sent_requests += 1  # the next broker would not know that the connection is ending
        self._send(kind, value)

    def _answer(self, data: bytes) -> None:
        if self._link.congested:
            self._unread_answer_bytes += len(data)
        self._link.send(data)

    def _release(self, size: int) -> None:
        self._pending_bytes -= size
        self._ingest.pending_bytes -= size

    def _discard(self) -> None:
        """The session is over. What is on its way to a stream or the broker still arrives."""
        self._is_ending, self._frames.reading = True, False
        self._release(sum(packet.size for packet in self._unrouted))
        self._unrouted.clear()
        self._leave_tunnel()
        self._ingest.holds.pop(self.number, None)
        while self._marks:
            self._ingest.marks.close(self._marks.popitem()[1])
        if self._timer is not None:
            self._timer.cancel()

    def _hold(self, change: int) -> None:
        self._holds = self._holds + change if change else 0
        self._pace_reading()

    def _pace_reading(self) -> None:
        is_front_full = self._ingest.pending_bytes > _FRONT_PENDING_BYTES_MAX
        must_pause = (
            self._pending_bytes + self._early_bytes > (0 if is_front_full else _PENDING_BYTES_MAX)
            or self._holds > 0
            or self._unread_answer_bytes > _UNREAD_ANSWER_BYTES_MAX
        )
        if must_pause != self._is_paused:
            self._is_paused = must_pause
            if must_pause:
                self._link.pause_reading()
            else:
                self._heard_ms = self._clock.monotonic_ms()
                self._link.resume_reading()

    def _check_silence(self) -> None:
        """MQTT-3.1.2-22. One timer a connection, which packets never touch."""
        assert self._grant is not None
        silence_ms_max = self._grant.keep_alive_s * 1500
        is_held = self._link.reading_paused and not self._link.congested  # we stopped reading it
        silent_ms = 0 if is_held else self._clock.monotonic_ms() - self._heard_ms
        if silent_ms < silence_ms_max:
            self._timer = self._clock.call_later(silence_ms_max - silent_ms, self._check_silence)
            return
        self._end_with(
            frames.VIOLATION, [codes.KEEP_ALIVE_TIMEOUT, f"nothing came for {silence_ms_max / 1000:g} s"]
        )
        self._advance()
