"""Erasing twins for good."""

from dataclasses import asdict
from typing import Annotated, Final

from msgspec import Meta

from headrace.access.audit import AuditLog
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.twins import twin_call
from headrace.twins.erasure import Eraser
from headrace.twins.model.names import is_uri
from headrace.wires.http.errors import HttpError

_NOT_REACHED: Final = [
    "backups, exports, and copies of the disk or the database",
    "archives, and all that sinks, bridges, subscribers and other brokers were sent",
    "messages in the broker: retained ones, queues, streams and routes' dead letters",
    "what routes hold, such as open windows and last values",
    "the id, where a relationship, a subscription, a registration or a log names it",
]
_NOT_REACHED_IN_POSTGRES: Final = [
    "PostgreSQL's write-ahead log and statistics, until it reuses their space",
    "on a cluster, the readings that passed through JetStream",
]


class Erasure(Input):
    entities: Annotated[list[str], Meta(max_length=1000, description="Their ids.")] = []
    all: Annotated[bool, Meta(description="Instead of ids: every twin of the namespace.")] = False


class ErasureReport(View):
    """What was found. `changes` are entries of the change streams."""

    entities: int
    histories: int
    snapshot_copies: int
    changes: int
    notifications: int
    not_reached: list[str]


def add_erasure(api: ManagementApi, eraser: Eraser, audit: AuditLog, is_postgres: bool) -> None:
    @api.route("POST", "/twins/erase", needs="configure")
    async def erase_twins(call: ManagementCall, body: Erasure) -> ErasureReport:
        """Erase twins, with their history, changes, notifications and copies, from the store's files."""
        if bool(body.entities) == body.all:
            raise HttpError(400, "give either entities, or all")
        for entity in body.entities:
            if not is_uri(entity):
                raise HttpError(400, f"entities: {shown(entity)} is not a URI")
        if body.all:
            call.require("configure", "management", "namespaces")
        ids, call.audit_target = sorted(set(body.entities)) or None, " ".join(body.entities) or "*"
        await eraser.check_rights(twin_call(call), ids)
        ids = ids and await eraser.with_alarms(call.namespace, ids)
        # Audit it in the commit that starts it, since after a crash it is finished without this request.
        sender = call.principal.sender(call.namespace, "http", call.request.peer)
        audit.record(sender, "twin.begin-erasure", call.namespace, call.audit_target)
        erased = await eraser.erase(call.namespace, ids)
        call.audit_detail = f"{erased.entities} entities, {erased.histories} histories"
        not_reached = _NOT_REACHED + (_NOT_REACHED_IN_POSTGRES if is_postgres else [])
        return ErasureReport(**asdict(erased), not_reached=not_reached)
