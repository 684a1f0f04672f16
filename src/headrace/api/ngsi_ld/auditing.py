"""Tells the audit log of each request that deleted something."""

from typing import Final

import msgspec

from headrace.access.audit import AuditLog
from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.wires.http.messages import Response

_BATCH_DELETE: Final = "/entityOperations/delete"
_NOUNS: Final = {
    "entities": "entity",
    "temporal": "history",
    "subscriptions": "subscription",
    "csourceSubscriptions": "subscription",
    "csourceRegistrations": "registration",
    "jsonldContexts": "context",
    "snapshots": "snapshot",
}


def audited_action(method: str, path: str) -> str:
    """Empty for a route that deletes nothing of lasting worth."""
    if path == _BATCH_DELETE:
        return "entity.delete"
    noun = _NOUNS.get(path.split("/")[1]) if method == "DELETE" else None
    if noun is None:
        return ""
    if noun == "entity" and "/attrs" in path:
        return "attribute.delete"
    return f"{noun}.delete" if "{" in path else f"{noun}.purge"


def audit_deletion(audit: AuditLog, action: str, x: HttpExchange, response: Response) -> None:
    request, tenant = x.request, x.call.tenant
    sender = request.principal.sender(tenant, "http", request.peer)
    targets = [" ".join(request.params.values())]
    if isinstance(x.body, list):
        targets = msgspec.json.decode(response.body)["success"] if response.status == 207 else x.body
    for target in targets:
        audit.record(sender, action, tenant, target, request.raw_query)
