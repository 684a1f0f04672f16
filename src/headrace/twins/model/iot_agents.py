"""What FIWARE's IoT Agents need beyond the specification.

An agent finds a device by the service and path of the request. It sends both when it registers or
subscribes, but only as headers, and expects them back. So they are kept, where a user can see them.
"""

from collections.abc import Mapping
from typing import Any, Final

from headrace.twins.documents import Document

SERVICE: Final = "fiware-service"
_HEADERS: Final = (SERVICE, "fiware-servicepath")


def completed_registration(written: Document, headers: Mapping[str, str]) -> Document:
    return _with_service(written, "contextSourceInfo", headers) if _is_agent(headers) else written


def completed_subscription(written: Document, headers: Mapping[str, str]) -> Document:
    notification = written.get("notification")
    if not (_is_agent(headers) and isinstance(notification, dict)):
        return written
    # An agent says "all attributes" with an empty array, which 5.2.14 forbids.
    kept: dict[str, Any] = {k: v for k, v in notification.items() if (k, v) != ("attributes", [])}
    if isinstance(kept.get("endpoint"), dict):
        kept["endpoint"] = _with_service(kept["endpoint"], "receiverInfo", headers)
    return written | {"notification": kept}


def _is_agent(headers: Mapping[str, str]) -> bool:
    return all(name in headers for name in _HEADERS)


def _with_service(document: Document, member: str, headers: Mapping[str, str]) -> Document:
    pairs = document.get(member, [])
    if not isinstance(pairs, list):
        return document
    given = {str(pair.get("key")).lower() for pair in pairs if isinstance(pair, dict)}
    return document | {member: pairs + [{"key": n, "value": headers[n]} for n in _HEADERS if n not in given]}
