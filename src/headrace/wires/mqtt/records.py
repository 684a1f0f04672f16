"""A session's durable state, as small records that join the broker's next commit."""

from typing import Any, Final

from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack

SESSION: Final = "mqtt-session"
SUBSCRIPTION: Final = "mqtt-subscription"
RETAINED_OWED: Final = "mqtt-retained-owed"  # a subscription that still lacks some of its retained messages
RECEIVED: Final = "mqtt-received"  # QoS 2 from the client, until its PUBREL
SENT: Final = "mqtt-sent"  # QoS 2 to the client, until its PUBCOMP


class SessionRecords:
    def __init__(self, records: Records, client_id: str, durable: bool) -> None:
        self.client_id = client_id
        self.durable = durable  # a session that ends with its connection stores nothing but its will
        self._records = records

    def put(self, kind: str, key: str, row: list[Any]) -> None:
        if self.durable or kind == SESSION:
            self._records.put(kind, self._key(key), pack([self.client_id, row]))

    def delete(self, kind: str, key: str) -> None:
        if self.durable or kind == SESSION:
            self._records.delete(kind, self._key(key))

    def _key(self, key: str) -> str:
        return f"{len(self.client_id)}:{self.client_id}{key}"


def restored(records: Records, kind: str) -> list[tuple[str, list[Any]]]:
    """Each stored row of one kind, with its client id."""
    pairs = [unpack(value) for value in records.restored(kind).values()]
    return [(pair[0], pair[1]) for pair in pairs]
