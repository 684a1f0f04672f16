"""What every HTTP request passes before its handler: where it comes from, who sent it, and how often."""

import asyncio
import base64
import hashlib
import ipaddress
import socket
from typing import Final

from headrace.access.authenticator import Authenticator
from headrace.access.logins import Credentials, LockedOut
from headrace.access.principal import OPEN
from headrace.access.rates import RateCounter
from headrace.access.service import ANONYMOUS, Access, Login, Ticket
from headrace.broker.flow_control import FlowControl
from headrace.twins.federation.subscriptions import RECEIVING_PATH
from headrace.twins.model.jsonld.library import PATH as CONTEXTS_PATH
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response

_WEBSOCKETS: Final = ("/mqtt", "/stomp", "/ws")  # their clients log in with MQTT or STOMP instead
_PUBLIC: Final = frozenset({"/", "/console", "/favicon.ico", "/healthz", "/readyz", *_WEBSOCKETS})
_INFLUX_PROBES: Final = ("/ping", "/health")
_INFLUX_1: Final = ("/write", "/query")  # whose clients may give a login in the URL
_PUBLIC_FOLDER: Final = "/console/"
# An attacker cannot point a name with one of these suffixes at this machine, as in DNS rebinding.
_PRIVATE_SUFFIXES: Final = (".localhost", ".local", ".internal", ".home.arpa")
_LOGINS_KEPT_MAX: Final = 10_000
_TOKEN_RECHECK_MS: Final = 60_000
_LOGIN_LASTS_MS: Final = 3_600_000  # after this it is checked, and audited, again
_EXPOSED_HEADERS: Final = (
    "Location, Link, Retry-After, Content-Range, NGSILD-Tenant, NGSILD-Results-Count, NGSILD-Warning, "
    "NGSILD-EntityMap, NGSILD-Snapshot, Fiware-Service"
)


class Admission:
    def __init__(
        self, access: Access, authenticator: Authenticator, flow: FlowControl, write_holds: set[str]
    ) -> None:
        """`write_holds` is a live set of reasons to delay writes to twins. They do not pause publishers."""
        self._write_holds = write_holds
        self._access = access
        self._authenticator = authenticator
        self._flow = flow
        self._open = Login(access, Ticket(OPEN, ""))
        self._requests = RateCounter(access.clock, 1000)
        self._logins: dict[bytes, tuple[Login, int]] = {}  # a cache of logins, each with its expiry time
        self._revision = access.revision
        self._own_names = {"localhost", socket.gethostname().lower()}
        self._last_good_host = ""

    async def admit(self, request: Request) -> Response | None:
        """Sets `request.principal`. Returns the answer to a CORS preflight, or raises `HttpError`."""
        access, headers = self._access, request.headers
        if self._revision != access.revision:
            self._revision, self._last_good_host = access.revision, ""
            self._logins.clear()
            self._open = Login(access, Ticket(OPEN, ""))
        if "origin" in headers or "sec-fetch-site" in headers:
            self._check_origin(request)
            if request.method == "OPTIONS" and "access-control-request-method" in headers:
                return _preflight(request)
        if access.is_open:
            login = self._open
        elif _is_public(request):
            login = Login(access, Ticket(ANONYMOUS, ""))
        else:
            login = await self._log_in(request)
        request.principal = login
        if not login.name and (access.is_open or access.config.allow_anonymous):
            self._check_host(request)
        limit = access.config.requests_per_second_max
        if limit is not None and request.raw_path not in ("/healthz", "/readyz"):
            sender = (login.name, "" if login.name else request.peer.rpartition(":")[0])
            if self._requests.count(sender, 1) > limit:
                cause = f"more than {limit} requests came in a second; see access.requestsPerSecondMax"
                raise HttpError(429, cause, {"Retry-After": "1"})
        if (self._write_holds or (self._flow.has_backpressure and self._flow.resource_alarms)) and _adds_data(
            request
        ):
            reasons = ", ".join([*self._flow.resource_alarms, *self._write_holds])
            raise HttpError(503, f"writes are held back: {reasons}", {"Retry-After": "5"})
        return None

    def _check_origin(self, request: Request) -> None:
        headers, allowed = request.headers, self._access.config.origins
        origin = headers.get("origin")
        if origin is None:  # an image or a script, unless the user followed a link
            is_foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
            if is_foreign and headers.get("sec-fetch-dest") != "document" and "*" not in allowed:
                raise HttpError(403, "pages of other sites may not embed this server")
        elif "*" in allowed or origin.lower() in map(str.lower, allowed):
            request.answer_headers = {
                "Access-Control-Allow-Origin": origin,
                "Access-Control-Expose-Headers": _EXPOSED_HEADERS,
                "Vary": "Origin",
            }
        elif origin.lower().partition("://")[2] != headers.get("host", "-").lower():
            raise HttpError(403, f"pages of {origin[:200]!r} may not use this server; see access.origins")

    def _check_host(self, request: Request) -> None:
        """Guards against DNS rebinding, in which a page makes its own host name resolve to this server."""
        host = request.headers.get("host", "")
        if host == self._last_good_host:
            return
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        listed = {each.lower() for each in self._access.config.hosts}
        is_private = "." not in name or name.endswith(_PRIVATE_SUFFIXES) or _is_address(name)
        if is_private or name in self._own_names or name in listed or "*" in listed:
            self._last_good_host = host
        elif request.raw_path not in ("/healthz", "/readyz"):
            raise HttpError(403, f"without a login, {name[:200]!r} is not served; add it to access.hosts")

    async def _log_in(self, request: Request) -> Login:
        access, given = self._access, request.headers.get("authorization") or _login_in_url(request)
        if request.certificate_only:
            given = ""
        if not given and not request.certificate_name:
            if access.config.anonymous_roles:
                return Login(access, Ticket(ANONYMOUS, ""))
            raise _unauthorized(
                request, "log in with a user and password (Basic), or a key or token (Bearer)"
            )
        address = request.peer.rpartition(":")[0]  # so that a login from a new place is audited
        key = hashlib.sha256(f"{given}\n{request.certificate_name}\n{address}".encode()).digest()
        known, until_ms = self._logins.get(key, (None, 0))
        if known is not None and access.clock.now_ms() < until_ms:
            return Login(access, known.origin, known.proof, known.expires_ms)
        outcome: asyncio.Future[Login | LockedOut | str | None] = asyncio.get_running_loop().create_future()

        def settle(result: Login | LockedOut | str | None) -> None:
            if not outcome.done():
                outcome.set_result(result)

        self._authenticator.check(_credentials(request, given), settle, settle)
        login = await outcome
        if isinstance(login, str):
            raise HttpError(503, login, {"Retry-After": "5"})
        if isinstance(login, LockedOut):
            raise HttpError(429, str(login), {"Retry-After": str(login.seconds_left)})
        if login is None:
            raise _unauthorized(request, "the login was refused")
        if len(self._logins) >= _LOGINS_KEPT_MAX:
            self._logins.clear()
        if login.revision == self._revision:
            now_ms = access.clock.now_ms()
            until_ms = min(login.expires_ms, now_ms + _TOKEN_RECHECK_MS) or now_ms + _LOGIN_LASTS_MS
            self._logins[key] = (login, until_ms)
        return login


def _adds_data(request: Request) -> bool:
    is_write = request.method in ("POST", "PUT", "PATCH") and request.raw_path.startswith("/ngsi-ld/")
    return is_write and not request.raw_path.rstrip("/").endswith(("/query", "/delete"))


def _is_public(request: Request) -> bool:
    """Other brokers call the last two without a login. Their URLs hold an id that cannot be guessed."""
    path = request.raw_path
    if path in _PUBLIC or path.startswith(_PUBLIC_FOLDER) or path == RECEIVING_PATH or path in _INFLUX_PROBES:
        return True
    is_bare = "authorization" not in request.headers and not request.certificate_name
    return is_bare and request.method == "GET" and path.startswith(CONTEXTS_PATH) and path != CONTEXTS_PATH


def _login_in_url(request: Request) -> str:
    if request.raw_path not in _INFLUX_1 or not request.query.get("p"):
        return ""
    return "Basic " + base64.b64encode(f"{request.query.get('u', '')}:{request.query['p']}".encode()).decode()


def _credentials(request: Request, authorization: str) -> Credentials:
    scheme, _, value = authorization.partition(" ")
    user, secret = b"", value.strip().encode()
    if scheme.lower() == "basic":
        try:
            user, _, secret = base64.b64decode(secret, validate=True).partition(b":")
        except ValueError:
            raise _unauthorized(request, "a Basic login is user:password in base64") from None
    elif scheme.lower() == "token":  # InfluxDB's: a key, or user:password
        if b":" in secret:
            user, _, secret = secret.partition(b":")
    elif authorization and scheme.lower() != "bearer":
        raise _unauthorized(request, "the Authorization header starts with Basic, Bearer or Token")
    name = user.decode(errors="replace")
    return Credentials(name, secret, request.certificate_name, peer=request.peer, wire="http")


def _unauthorized(request: Request, detail: str) -> HttpError:
    """A page with its own login form gets no Basic challenge, which would open the browser's dialog."""
    bearer = 'Bearer realm="Headrace"'
    both = f'Basic realm="Headrace", charset="UTF-8", {bearer}'
    return HttpError(
        401, detail, {"WWW-Authenticate": bearer if "x-requested-with" in request.headers else both}
    )


def _preflight(request: Request) -> Response:
    allowed = {
        "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
        "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "600",
    }
    return Response(204, headers=allowed)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
