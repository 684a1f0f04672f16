"""Tells a snapshot's endpoint of its status (5.16.6). It is tried once: the status can always be read."""

import logging
from typing import Final
from uuid import uuid4

import msgspec

from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.model.members import RESERVED_HEADERS, Members
from headrace.twins.model.times import format_instant
from headrace.twins.outbound import HttpClient, Unreachable
from headrace.twins.snapshots.documents import QUERY_LISTS, Snapshot

_log: Final = logging.getLogger(__name__)

_TIMEOUT_MS: Final = 10_000
_NOTIFIED: Final = (
    "expiresAt",
    "snapshotPriority",
    "snapshotStatus",
    *(f"{name}Details" for name in QUERY_LISTS),
)


async def notify(http: HttpClient, tenant: str, snapshot: Snapshot, now: int) -> None:
    notification = {
        "id": f"urn:ngsi-ld:SnapshotNotification:{uuid4()}",
        "type": "SnapshotNotification",
        "snapshotId": snapshot["id"],
        "notifiedAt": format_instant(now),
        **{name: snapshot[name] for name in _NOTIFIED if name in snapshot},
    }
    given = Members(snapshot).pairs("receiverInfo", as_headers=True)
    headers = {name: value for name, value in given.items() if name.lower() not in RESERVED_HEADERS}
    headers["Content-Type"] = "application/json"
    if tenant != DEFAULT_NAMESPACE:
        headers["NGSILD-Tenant"] = tenant
    try:
        await http.request(
            "POST", snapshot["endpoint"], headers, msgspec.json.encode(notification), _TIMEOUT_MS, 0
        )
    except Unreachable as error:
        _log.warning("the endpoint of the snapshot %s was not told of it: %s", snapshot["id"], error)
