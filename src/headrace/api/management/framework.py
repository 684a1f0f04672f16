"""A resource is declared once, by its handler's signature. Checking and OpenAPI both follow from it.

    @api.route("POST", "/queues/{name}/redrive", needs="write")
    async def redrive(call: Call, name: str, query: Redriving) -> Redriven: ...

Path parameters come by name, `query` is the URL's parameters, and `body` is the JSON body.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Final, TypeVar, get_type_hints

import msgspec
import msgspec.inspect
from msgspec import Meta

from headrace.access.audit import AuditLog
from headrace.access.principal import Kind, Principal, Verb
from headrace.broker.errors import BrokerError, LimitReached, NotFound
from headrace.twins.model.errors import NgsiError
from headrace.twins.model.times import format_instant
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter

ROOT: Final = "/api/v1"
JSON: Final = "application/json"
EVERY_NAMESPACE: Final = "*"
_VERBS: Final = {"POST": "add", "PUT": "change", "PATCH": "change", "DELETE": "delete"}
_UNAUDITED: Final = ("messages", "try", "suggest")

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class View(msgspec.Struct, rename="camel"):
    """The base of what a handler answers."""


class Input(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The base of a handler's `query` or `body`."""


class ManagementCall:
    """Who asks, and in which namespace."""

    def __init__(self, request: Request, namespace: str) -> None:
        self.request = request
        self._principal = request.principal
        self.namespace = namespace
        # What is audited if the call succeeds. A handler may replace the route's defaults.
        self.audit_action = ""
        self.audit_target = " ".join(request.params.values())
        self.audit_detail = ""

    @property
    def principal(self) -> Principal:
        """With its present permissions, since a long poll or a trace may outlast a change to them."""
        self._principal = self._principal.current()
        return self._principal

    def may(self, verb: Verb, kind: Kind, name: str) -> bool:
        return self.principal.unrestricted or self.principal.may(verb, self.namespace, kind, name)

    def may_manage(self, verb: Verb, area: str) -> bool:
        may_enter = self.namespace == EVERY_NAMESPACE or self.principal.may_enter(self.namespace)
        return may_enter and self.may(verb, "management", area)

    def require(self, verb: Verb, kind: Kind, name: str) -> None:
        if not self.may(verb, kind, name):
            raise HttpError(403, f"user {self.principal.name!r} may not {verb} the {kind} {shown(name)}")


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    needs: Verb | None
    per_namespace: bool
    status: int
    media: dict[str, Any] | None

    @property
    def area(self) -> str:
        return self.path.removeprefix(ROOT).split("/")[1]

    @cached_property
    def audit_action(self) -> str:
        """Each call that changes the server is audited: `POST /queues/{name}/purge` is `queue.purge`."""
        last = self.path.rpartition("/")[2]
        if self.needs not in ("write", "configure") or last in _UNAUDITED:
            return ""
        is_verb = last != self.area and not last.startswith("{")
        return f"{self.area.removesuffix('s')}.{last if is_verb else _VERBS[self.method]}"

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)

    @cached_property
    def needs_body(self) -> bool:
        return inspect.signature(self.handler).parameters["body"].default is inspect.Parameter.empty

    @cached_property
    def parameters(self) -> dict[str, msgspec.inspect.Field]:
        if "query" not in self.hints:
            return {}
        query = msgspec.inspect.type_info(self.hints["query"])
        assert isinstance(query, msgspec.inspect.StructType)
        return {field.encode_name: field for field in query.fields}


class ManagementApi:
    def __init__(self, router: HttpRouter, audit: AuditLog) -> None:
        self.router = router
        self._audit = audit
        self.operations: list[Operation] = []

    def route(
        self,
        method: str,
        path: str,
        *,
        needs: Verb | None = "read",
        per_namespace: bool = True,
        status: int = 200,
        media: dict[str, Any] | None = None,
        root: str = ROOT,
    ) -> Callable[[Handler], Handler]:
        """`needs` is the management permission; with None, the handler does all the checking. What is not
        `per_namespace` needs that permission in every namespace.

        A handler that returns None answers 204. One that builds its own `Response` names, in `media`,
        the type of its body for each media type.
        """

        def declare(handler: Handler) -> Handler:
            operation = Operation(method, root + path, handler, needs, per_namespace, status, media)
            self.operations.append(operation)
            self.router.add(method, operation.path, lambda request: _respond(operation, request, self._audit))
            return handler

        return declare


def shown(name: str) -> str:
    """A user's text, short enough for an error."""
    return repr(name if len(name) <= 120 else name[:120] + "…")


def time_text(time_ms: int) -> str:
    return format_instant(time_ms * 1000)


async def _respond(operation: Operation, request: Request, audit: AuditLog) -> Response:
    namespace = request.query.get("namespace", request.namespace)
    if "/=." in request.raw_path:
        _restore_dot_names(operation, request)
    call = ManagementCall(request, namespace if operation.per_namespace else EVERY_NAMESPACE)
    _admit(operation, call)
    arguments: dict[str, Any] = request.params | _query(operation, request) | _body(operation, request)
    try:
        answer = await operation.handler(call, **arguments)
    except NgsiError as error:  # NGSI-LD answers 403 for a query that is too large, which here would mislead
        is_too_large = error.status == 403 and error.name != "Forbidden"
        raise HttpError(400 if is_too_large else error.status, error.detail) from None
    except BrokerError as error:
        status = 404 if isinstance(error, NotFound) else 507 if isinstance(error, LimitReached) else 409
        raise HttpError(status, str(error)) from None
    if action := call.audit_action or operation.audit_action:
        sender = call.principal.sender(namespace, "http", request.peer)
        audit.record(
            sender, action, namespace if operation.per_namespace else "", call.audit_target, call.audit_detail
        )
    if answer is None:
        return Response(204)
    if not isinstance(answer, Response):
        answer = Response(operation.status, msgspec.json.encode(answer), {"Content-Type": JSON})
    answer.headers |= {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return answer


def _restore_dot_names(operation: Operation, request: Request) -> None:
    """Browsers take `.` and `..` out of a path, even when encoded. They are written `=.` and `=..`."""
    for pattern, segment in zip(operation.path.split("/"), request.raw_path.split("/"), strict=False):
        if segment in ("=.", "=..") and pattern[1:-1] in request.params:
            request.params[pattern[1:-1]] = segment[1:]


def _admit(operation: Operation, call: ManagementCall) -> None:
    principal = call.principal
    if operation.needs is None or principal.unrestricted:
        return
    if not call.may_manage(operation.needs, operation.area):
        where = f"the namespace {shown(call.namespace)}" if operation.per_namespace else "every namespace"
        raise HttpError(
            403,
            f"user {principal.name!r} lacks the management permission to {operation.needs} "
            f"{operation.area} in {where}",
        )


def _query(operation: Operation, request: Request) -> dict[str, Any]:
    fields = operation.parameters
    known = [*fields, "namespace"] if operation.per_namespace else [*fields]
    given: dict[str, Any] = {}
    for name, value in request.query_pairs():
        if name not in known:
            raise HttpError(400, f"{shown(name)} is not a parameter; here are: {', '.join(known) or 'none'}")
        if name in fields and _is_list(fields[name].type):
            given.setdefault(name, []).append(value)
        elif name in fields and value:  # an empty one is a form's field that was left blank
            if (choices := _choices(fields[name].type)) and value not in choices:
                raise HttpError(400, f"{name}: {shown(value)} is not {' or '.join(choices)}")
            given[name] = value
    if "query" not in operation.hints:
        return {}
    try:
        return {"query": msgspec.convert(given, operation.hints["query"], strict=False)}
    except msgspec.ValidationError as error:
        raise HttpError(400, _explained(error)) from None


def _body(operation: Operation, request: Request) -> dict[str, Any]:
    if "body" not in operation.hints or (not request.body and not operation.needs_body):
        return {}
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HttpError(415, f"send the body as Content-Type: {JSON}")
    try:
        return {"body": msgspec.json.decode(request.body, type=operation.hints["body"])}
    except msgspec.ValidationError as error:
        raise HttpError(400, _explained(error)) from None
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise HttpError(400, f"the body is not JSON: {error}") from None


def _is_list(kind: msgspec.inspect.Type) -> bool:
    inner = kind.type if isinstance(kind, msgspec.inspect.Metadata) else kind
    return isinstance(inner, msgspec.inspect.ListType)


def _choices(kind: msgspec.inspect.Type) -> list[str]:
    kinds = kind.types if isinstance(kind, msgspec.inspect.UnionType) else [kind]
    return [
        str(value) for each in kinds if isinstance(each, msgspec.inspect.LiteralType) for value in each.values
    ]


def _explained(error: msgspec.ValidationError) -> str:
    cause, _, place = str(error).partition(" - at `$.")
    return (f"{place.rstrip('`')}: {cause}" if place else cause)[:500]
