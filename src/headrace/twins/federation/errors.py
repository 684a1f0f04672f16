"""How a forwarded request fails (6.3.17)."""

from typing import Any

import msgspec

from headrace.twins.model import errors
from headrace.twins.model.errors import NgsiError
from headrace.twins.outbound import Reply

_DETAIL_LENGTH_MAX = 500


class Gone(NgsiError):
    status, name, title = 410, "ResourceNotFound", "The resource is gone"


class BadGateway(NgsiError):
    status, name, title = 502, "BadGateway", "A context source failed"


class GatewayTimeout(NgsiError):
    status, name, title = 504, "GatewayTimeout", "A context source did not answer"


class LoopDetected(NgsiError):
    status, name, title = 508, "LoopDetected", "The registrations form a loop"


# What a source says about the request itself reaches the client as it is. The rest is a bad gateway.
_PASSED_ON: dict[int, type[NgsiError]] = {
    400: errors.BadRequestData,
    404: errors.ResourceNotFound,
    409: errors.AlreadyExists,
    422: errors.OperationNotSupported,
    504: GatewayTimeout,
    508: LoopDetected,
}


def json_in(reply: Reply) -> Any:
    """None where the body is not JSON."""
    try:
        return msgspec.json.decode(reply.body)
    except (ValueError, RecursionError):
        return None


def error_from(status: object, problem: Any) -> NgsiError:
    problem = problem if isinstance(problem, dict) else {}
    name = str(problem.get("type")).rpartition("/")[2]
    kinds: list[type[NgsiError]] = [errors.Conflict, *_PASSED_ON.values()]
    by_status = _PASSED_ON.get(status, BadGateway) if isinstance(status, int) else BadGateway
    kind = next((kind for kind in kinds if kind.name == name), by_status)
    detail = str(problem.get("detail") or problem.get("title") or "no reason given")[:_DETAIL_LENGTH_MAX]
    return kind(f"the context source answered {status or name}: {detail}")
