"""The shared parts of messages that are kept in records, such as MQTT's unfinished QoS 2 deliveries."""

from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.message_rows import MessageRowReader, digests_in, stored_row

_KIND: Final = "part"


class RecordParts:
    """Stores each part as a record of its own. Its reference count is rebuilt from the rows at start-up."""

    def __init__(self, records: Records, reader: MessageRowReader) -> None:
        self._records = records
        self._reader = reader
        self._uses: dict[bytes, int] = {}
        self._restored = {bytes.fromhex(key): data for key, data in records.restored(_KIND).items()}

    def store(self, message: Message) -> tuple[list[Any], list[bytes]]:
        """Returns the message's row, and the digests to `release` when that row is deleted."""
        parts: dict[bytes, bytes] = {}
        row = stored_row(message, parts)
        for digest, data in parts.items():
            if digest not in self._uses:
                self._records.put(_KIND, digest.hex(), data)
        return row, self._use(list(parts))

    def restore(self, row: list[Any]) -> tuple[Message, list[bytes]]:
        digests = self._use(digests_in(row))
        return self._reader.message(row, self._restored), digests

    def release(self, digests: list[bytes]) -> None:
        for digest in digests:
            self._uses[digest] -= 1
            if not self._uses[digest]:
                del self._uses[digest]
                self._restored.pop(digest, None)
                self._records.delete(_KIND, digest.hex())

    def _use(self, digests: list[bytes]) -> list[bytes]:
        for digest in digests:
            self._uses[digest] = self._uses.get(digest, 0) + 1
        return digests
