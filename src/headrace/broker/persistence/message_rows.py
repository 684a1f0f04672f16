"""Encodes and decodes a message's stored row, in which shared parts are replaced by their digests."""

from typing import Any, Final

from headrace.broker.message import Message, message_from_row
from headrace.broker.persistence.journal import JournalBatch, MessagePage
from headrace.broker.persistence.packing import unpack
from headrace.broker.persistence.shared_parts import SharedPart, SharedParts
from headrace.core.clock import Clock

# Indexes into `Message.as_row`. A map at one of them is always a reference to a shared part.
_TOPIC: Final = 0
_BODY: Final = 1
_PROPERTIES: Final = 5
_SLOTS: Final = (_TOPIC, _BODY, _PROPERTIES)
_DIGEST: Final = "digest"

_CACHE_BYTES_MAX: Final = 32 << 20
_CACHE_MS: Final = 30_000


def stored_row(message: Message, parts: dict[bytes, bytes]) -> list[Any]:
    """The message's row. Each shared part that the row refers to is added to `parts`, under its digest."""
    row = message.as_row()
    shared = message.shared
    if shared is not None and shared.holders > 1:
        if shared.is_worth_sharing(len(message.body)):
            _leave_out(row, _BODY, shared.part(_BODY, message.body, message.body), parts)
        if shared.is_worth_sharing(len(message.topic)):
            _leave_out(row, _TOPIC, shared.part(_TOPIC, message.topic, message.topic), parts)
        properties = message.properties
        if properties is not None and shared.is_worth_sharing(properties.weight()):
            _leave_out(row, _PROPERTIES, shared.part(_PROPERTIES, properties, row[_PROPERTIES]), parts)
    return row


def add_page(batch: JournalBatch, page: MessagePage, parts: dict[bytes, bytes]) -> None:
    if parts:
        page.digests = list(parts)
        batch.parts.update(parts)
    batch.added.append(page)


def digests_in(row: list[Any]) -> list[bytes]:
    return [row[slot][_DIGEST] for slot in _SLOTS if slot < len(row) and isinstance(row[slot], dict)]


def _leave_out(row: list[Any], slot: int, part: SharedPart, parts: dict[bytes, bytes]) -> None:
    row[slot] = {_DIGEST: part.digest}
    parts[part.digest] = part.data


class MessageRowReader:
    """Decodes rows. It caches recent parts, so that queues which read the same one share it in memory."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cached: dict[tuple[int, bytes], SharedPart] = {}
        self._cached_bytes = 0

    def message(self, row: list[Any], parts: dict[bytes, bytes]) -> Message:
        if not parts:
            return message_from_row(row)
        found: dict[int, SharedPart] = {}
        for slot in _SLOTS:
            if slot < len(row) and isinstance(row[slot], dict):
                found[slot] = self._part(slot, row[slot][_DIGEST], parts)
                row[slot] = found[slot].source
        message = message_from_row(row)
        if found:
            message.shared = SharedParts()
            for slot, part in found.items():
                message.shared.restore(slot, part)
        return message

    def _part(self, slot: int, digest: bytes, parts: dict[bytes, bytes]) -> SharedPart:
        part = self._cached.get((slot, digest))
        if part is None:
            if not self._cached:
                self._clock.call_later(_CACHE_MS, self._forget)
            data = parts[digest]
            part = self._cached[slot, digest] = SharedPart(
                data if slot == _BODY else unpack(data), digest, data
            )
            self._cached_bytes += len(data)
            while self._cached_bytes > _CACHE_BYTES_MAX and len(self._cached) > len(_SLOTS):
                self._cached_bytes -= len(self._cached.pop(next(iter(self._cached))).data)
        return part

    def _forget(self) -> None:
        self._cached = {}
        self._cached_bytes = 0
