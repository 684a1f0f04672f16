"""What the journal holds, apart from readings. Names are IRIs, and times microseconds."""

from typing import Any, Final

import msgspec

from headrace.twins.model import Attributes

TEMPORAL_TOPIC: Final = "TEMPORALENTITY"
DELETE_TEMPORAL: Final = "deleteTemporal"

# What a revision does to the entity's current state.
CREATED: Final = "create"
APPENDED: Final = "append"
UPDATED: Final = "update"
DELETED: Final = "delete"
HISTORY_ONLY: Final = "history"


class Revision(msgspec.Struct, array_like=True, tag=0, omit_defaults=True):
    """The instances that one write gave an entity. A deleted one is null, and has `deletedAt`."""

    namespace: str
    at: int
    operation: str
    effect: str
    id: str
    types: list[str]
    attrs: Attributes
    expires_at: str | None = None
    row_lags: bool = False  # the entity's row is sure to have it only once its history is folded


class Notice(msgspec.Struct, array_like=True, tag=1):
    """Any other change: to a subscription, a registration, an @context, or what history holds."""

    namespace: str
    at: int
    operation: str
    topic: str
    id: str
    document: Any


class Source(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """All that the readings of one series have in common. The journal names it by a number."""

    namespace: str
    id: str
    type: str
    attribute: str  # as the core @context names it
    extras: bytes  # JSON


Record = Revision | Notice
