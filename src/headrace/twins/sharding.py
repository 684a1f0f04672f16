"""Which shard holds an entity.

Shard 0, the home shard, has all of them on a single server. In a cluster it keeps only alarms and snapshots,
and the partition `routes/N` has shard N + 1.
"""

import zlib
from typing import Final

from headrace.twins.tenants import SNAPSHOT_MARK

HOME: Final = 0

_URN: Final = "urn:ngsi-ld:"
_ALARM_IDS: Final = _URN + "Alarm:"


def shard_of(namespace: str, entity_id: str, partitions: int) -> int:
    if SNAPSHOT_MARK in namespace or entity_id.startswith(_ALARM_IDS):
        return HOME
    return 1 + zlib.crc32(shard_key(entity_id).encode(errors="replace")) % partitions


def shard_key(entity_id: str) -> str:
    """`urn:ngsi-ld:Pump:p1` has the key `p1`, and so lies where the readings of the device `p1` arrive."""
    if entity_id.startswith(_URN) and (colon := entity_id.find(":", len(_URN))) >= 0:
        return entity_id[colon + 1 :]
    return entity_id
