"""The records of an export, in the order in which they come. They speak of no store's tables.

Changing one changes the file's format, so raise `file.FORMAT_VERSION` with it.
"""

import msgspec

from headrace.twins.history.blocks import BlockInfo


class _Record(msgspec.Struct, tag=True, array_like=True, frozen=True):
    pass


class BrokerRecord(_Record, frozen=True):
    namespace: str
    kind: str
    key: str
    value: bytes


class BrokerPart(_Record, frozen=True):
    """A body, topic or set of properties that several pages share."""

    digest: bytes
    data: bytes


class BrokerPage(_Record, frozen=True):
    log: int
    first: int
    count: int
    size: int
    due_ms: int
    states: bytes
    messages: bytes
    digests: list[bytes] = []  # of the parts that it names


class RouteDefinition(_Record, frozen=True):
    route: str
    definition: bytes


class RouteState(_Record, frozen=True):
    route: str
    table: str
    batch: bytes


class SinkPart(_Record, frozen=True):
    number: int
    sink: str
    paths: bytes  # as `pack_paths` makes them
    first_offset: int
    end_offset: int | None  # None until it is sealed
    is_revealed: bool


class TwinDocument(_Record, frozen=True):
    kind: str
    namespace: str
    id: str
    body: bytes


class TwinEntity(_Record, frozen=True):
    namespace: str
    id: str
    body: bytes
    ranks: bytes


class TwinNotification(_Record, frozen=True):
    audience: str
    id: str
    at_ms: int
    reason: str
    data: bytes
    refusal: str = ""
    position: int | None = None  # None is the one after the last record's


class TwinBatch(_Record, frozen=True):
    first: int
    end: int
    at: int
    position: int
    data: bytes


class TwinMark(_Record, frozen=True):
    flushed_before: int


class HistoryState(_Record, frozen=True):
    state: bytes


class HistoryEntity(_Record, frozen=True):
    namespace: str
    record: bytes


class HistoryBlock(_Record, frozen=True):
    info: BlockInfo
    data: bytes


AnyBrokerRecord = BrokerRecord | BrokerPart | BrokerPage
UnitRecord = AnyBrokerRecord | RouteDefinition | RouteState | SinkPart
TwinsRecord = (
    TwinDocument
    | TwinEntity
    | TwinNotification
    | TwinBatch
    | TwinMark
    | HistoryState
    | HistoryEntity
    | HistoryBlock
)
Record = UnitRecord | TwinsRecord
