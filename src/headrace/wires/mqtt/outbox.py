"""A session's deliveries from queues and streams, and those of them that await an answer.

At QoS 1 a message stays in its queue until the PUBACK. If that is the session's own queue, the entry
keeps its packet id, for the resend. At QoS 2 a message leaves its queue as it is sent, and belongs to
the session from then on, so that no other consumer can get it.
"""

from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import Consumer, MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.queue import Queue
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.packets import Ack
from headrace.wires.mqtt.records import SENT, SessionRecords
from headrace.wires.mqtt.writer import DUP, RETAIN, PacketWriter

# Packet ids up to this are for the session's own queue, whose entries may be on disk. Higher ones are for
# deliveries in memory. With separate ranges, a new delivery never takes the id of a pending resend.
_OWN_ID_MAX: Final = 0x7FFF


class QueueReader(Consumer):
    """The consumer through which a connected session reads one queue or stream."""

    def __init__(self, source: MessageSource, outbox: "MqttOutbox", writer: PacketWriter, qos: int) -> None:
        super().__init__(source)
        self.outbox = outbox
        self.writer = writer
        self.qos = qos
        self.own_queue: Queue | None = None
        self.retain_as_published = True
        self.lease_goes_elsewhere = True

    def identifiers(self, message: Message) -> list[int] | None:
        return None

    def notes(self, entry: Entry) -> list[tuple[str, str]] | None:
        """User properties that describe this delivery."""
        return None

    def is_ready(self) -> bool:
        link = self.writer.link
        return not link.congested and not link.closing and (self.qos == 0 or self.outbox.room > 0)

    def deliver(self, entry: Entry) -> None:
        self.outbox.send(self, entry)


class _AtLeastOnce:
    __slots__ = ("entry", "reader")

    def __init__(self, reader: QueueReader, entry: Entry) -> None:
        self.reader = reader
        self.entry = entry


class _ExactlyOnce:
    def __init__(self, serial: int, packet_id: int, message: Message | None) -> None:
        self.serial = serial  # the order of sending
        self.packet_id = packet_id
        self.message = message  # None once the client has received it
        self.flags = 0
        self.identifiers: list[int] | None = None
        self.notes: list[tuple[str, str]] | None = None
        self.source = ""
        self.digests: list[bytes] | None = None  # of the shared parts that its record names

    def as_row(self, message: list[Any] | None) -> list[Any]:
        return [self.serial, self.packet_id, message, self.flags, self.identifiers, self.notes, self.source]


class MqttOutbox:
    def __init__(self, namespace: Namespace, records: SessionRecords) -> None:
        self.writer: PacketWriter | None = None
        self.readers: list[QueueReader] = []
        self.room = 0  # how many more deliveries the client's window takes (MQTT-3.3.4-9)
        self._namespace = namespace
        self._records = records
        self._at_least_once: dict[int, _AtLeastOnce] = {}
        self._exactly_once: dict[int, _ExactlyOnce] = {}
        self._to_resend: dict[int, _ExactlyOnce] = {}
        self._last_own_id = 0
        self._last_other_id = _OWN_ID_MAX
        self._serial = 0

    def in_flight(self) -> int:
        return len(self._at_least_once) + len(self._exactly_once)

    def restore(self, row: list[Any]) -> None:
        sent = _ExactlyOnce(row[0], row[1], None)
        if row[2] is not None:
            sent.message, sent.digests = self._namespace.record_parts.restore(row[2])
        sent.flags, sent.identifiers, sent.source = row[3], row[4], row[6]
        sent.notes = None if row[5] is None else [(name, value) for name, value in row[5]]
        self._exactly_once[sent.packet_id] = sent
        self._serial = max(self._serial, sent.serial)

    def attach(self, writer: PacketWriter) -> None:
        """Resends the unacknowledged messages (MQTT-4.4.0-1).

        The session's queue resends once it has a reader.
        """
        self.writer = writer
        self.room = min(writer.window, _OWN_ID_MAX)
        unfinished = sorted(self._exactly_once.values(), key=lambda sent: sent.serial)
        self._to_resend = {sent.packet_id: sent for sent in unfinished}
        self._resend()

    def detach(self) -> None:
        self.writer = None
        for reader in list(self.readers):
            self.remove(reader)
        unanswered: dict[QueueReader, list[Entry]] = {}
        for sent in self._at_least_once.values():
            unanswered.setdefault(sent.reader, []).append(sent.entry)
        self._at_least_once = {}
        for reader, entries in unanswered.items():
            reader.give_back(entries)

    def end(self) -> None:
        for sent in list(self._exactly_once.values()):
            self._forget(sent)
            if sent.message is not None:  # MQTT-4.8.2-5: it may not go to another member
                self._namespace.runtime.count_drop("mqtt_session_ended")

    def add(self, reader: QueueReader) -> None:
        reader.source.subscribe(reader)
        self.readers.append(reader)

    def remove(self, reader: QueueReader) -> None:
        """Stops the reader. What it has sent can still be acknowledged."""
        self.readers.remove(reader)
        reader.source.unsubscribe(reader)

    def dispatch(self) -> None:
        readers = self.readers
        if len(readers) > 1:
            readers.append(readers.pop(0))  # rotate, so that one long queue cannot take the whole window
        for reader in readers:
            reader.source.dispatch()

    def send(self, reader: QueueReader, entry: Entry) -> None:
        message, writer, own_queue = entry.message, reader.writer, reader.own_queue
        qos = min(message.qos, reader.qos)
        flags = qos << 1 | (RETAIN if message.retain and reader.retain_as_published else 0)
        packet_id = 0
        if qos == 1 and own_queue is not None:
            packet_id = entry.tag or self._new_own_id()
            flags |= DUP if entry.tag else 0
        elif qos:
            packet_id = self._new_other_id()
        identifiers, notes = reader.identifiers(message), reader.notes(entry)
        frame = writer.frame(message, flags, packet_id, identifiers, notes)
        if frame is None:
            writer.drop_oversized(message)
            reader.ack(entry)
            self._dead_letter(reader.source.name, message)
            return
        if qos == 1:
            self.room -= 1
            self._at_least_once[packet_id] = _AtLeastOnce(reader, entry)
            if own_queue is not None:
                own_queue.set_tag(entry, packet_id)
        elif qos == 2:
            self.room -= 1
            sent = self._exactly_once[packet_id] = _ExactlyOnce(0, packet_id, message)
            sent.flags, sent.identifiers, sent.notes = flags, identifiers, notes
            sent.source = reader.source.name
            self._save(sent)
        if qos != 1:
            reader.ack(entry)
        writer.deliver(message, frame, entry.is_persistent or message.is_persistent)

    def on_puback(self, packet_id: int, code: int) -> None:
        sent = self._at_least_once.pop(packet_id, None)
        if sent is None:
            return
        self.room += 1
        if self.room == 1:
            self._use_room()
        if code < codes.FAILURE:
            sent.reader.ack(sent.entry)
        else:
            sent.reader.reject(sent.entry)

    def on_pubrec(self, writer: PacketWriter, packet_id: int, code: int) -> None:
        sent = self._exactly_once.get(packet_id)
        if sent is None:
            writer.answer(Ack(codes.PUBREL, packet_id, codes.PACKET_ID_NOT_FOUND))
        elif code >= codes.FAILURE:
            if sent.message is not None and not self._dead_letter(sent.source, sent.message):
                self._namespace.runtime.count_drop("rejected")
            self._finish(sent)
        else:
            if self._to_resend.pop(packet_id, None) is not None:
                self.room -= 1
            sent.message = None
            self._save(sent)
            writer.acknowledge(codes.PUBREL, packet_id)

    def on_pubcomp(self, packet_id: int) -> None:
        sent = self._exactly_once.get(packet_id)
        if sent is not None and sent.message is None:
            self._finish(sent)

    def _finish(self, sent: _ExactlyOnce) -> None:
        self._forget(sent)
        if self._to_resend.pop(sent.packet_id, None) is None:
            self.room += 1
            self._use_room()

    def _use_room(self) -> None:
        self._resend()
        self.dispatch()

    def _resend(self) -> None:
        writer = self.writer
        while writer is not None and self._to_resend and self.room > 0:
            sent = self._to_resend.pop(next(iter(self._to_resend)))
            if sent.message is None:
                writer.acknowledge(codes.PUBREL, sent.packet_id)
            else:
                frame = writer.frame(
                    sent.message, sent.flags | DUP, sent.packet_id, sent.identifiers, sent.notes
                )
                if frame is None:
                    writer.drop_oversized(sent.message)
                    self._forget(sent)
                    continue
                writer.deliver(sent.message, frame, True)
            self.room -= 1

    def _save(self, sent: _ExactlyOnce) -> None:
        self._serial += 1
        sent.serial = self._serial
        if self._records.durable:
            self._release_parts(sent)
            row: list[Any] | None = None
            if sent.message is not None:
                row, sent.digests = self._namespace.record_parts.store(sent.message)
            self._records.put(SENT, str(sent.packet_id), sent.as_row(row))

    def _release_parts(self, sent: _ExactlyOnce) -> None:
        if sent.digests:
            self._namespace.record_parts.release(sent.digests)
            sent.digests = None

    def _forget(self, sent: _ExactlyOnce) -> None:
        self._release_parts(sent)
        del self._exactly_once[sent.packet_id]
        self._records.delete(SENT, str(sent.packet_id))

    def _dead_letter(self, source_name: str, message: Message) -> bool:
        """For a message that has left its queue. Returns whether that has a dead-letter exchange."""
        namespace = self._namespace
        source = namespace.sources.get(source_name)
        if not isinstance(source, Queue) or source.options.dead_letter_exchange is None:
            return False
        namespace.dead_letters.send(source, message, "rejected")
        return True

    def _new_own_id(self) -> int:
        packet_id = self._last_own_id % _OWN_ID_MAX + 1
        while packet_id in self._at_least_once:
            packet_id = packet_id % _OWN_ID_MAX + 1
        self._last_own_id = packet_id
        return packet_id

    def _new_other_id(self) -> int:
        packet_id = self._last_other_id
        while True:
            packet_id = packet_id + 1 if packet_id < codes.PACKET_ID_MAX else _OWN_ID_MAX + 1
            if packet_id not in self._at_least_once and packet_id not in self._exactly_once:
                self._last_other_id = packet_id
                return packet_id
