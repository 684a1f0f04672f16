"""Calls the management API. A failure ends the command with its cause and an exit code for its kind."""

import base64
import getpass
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Final, NoReturn
from urllib.parse import quote, urlencode, urlsplit

from cyclopts import Parameter

from headrace.cli.exits import (
    EXIT_BAD_INPUT,
    EXIT_FAILED,
    EXIT_NOT_ALLOWED,
    EXIT_NOT_FOUND,
    EXIT_UNREACHABLE,
    fail,
)
from headrace.wires.addresses import local_address, parse_address

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

_EXIT_BY_STATUS: Final = {
    400: EXIT_BAD_INPUT,
    401: EXIT_NOT_ALLOWED,
    403: EXIT_NOT_ALLOWED,
    404: EXIT_NOT_FOUND,
}
_TIMEOUT_S: Final = 120
_PAGE: Final = 1000
_OF_THE_WHOLE_SERVER: Final = ("overview", "nodes", "config", "users", "whoami", "audit", "namespaces")


@Parameter(name="*", group="Server")
@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    url: Annotated[
        str | None, Parameter(env_var="HEADRACE_URL", help="By default http://127.0.0.1:9090.")
    ] = None
    namespace: Annotated[
        str | None, Parameter(env_var="HEADRACE_NAMESPACE", help="By default the HTTP listener's.")
    ] = None
    user: Annotated[
        str | None,
        Parameter(env_var="HEADRACE_USER", help="The password is HEADRACE_PASSWORD, or is asked for."),
    ] = None
    token: Annotated[str | None, Parameter(env_var="HEADRACE_TOKEN", help="A bearer token.")] = None
    ca: Annotated[Path | None, Parameter(env_var="HEADRACE_CA", help="The certificate to trust.")] = None
    json: Annotated[bool, Parameter(negative="", help="Print JSON instead of tables.")] = False


DEFAULT_SERVER: Final = ServerOptions()


def part(name: str) -> str:
    """A name, as one segment of a path."""
    return f"={name}" if name in (".", "..") else quote(name, safe="", errors="replace")


class ApiClient:
    def __init__(self, server: ServerOptions, timeout_s: float | None = _TIMEOUT_S) -> None:
        self._server = server
        self._timeout_s = timeout_s
        url = server.url or _address_of_local_server()
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")

    def get(self, path: str, **params: Any) -> Any:
        return self.call("GET", path, params=params)

    def post(self, path: str, body: Any = None, **params: Any) -> Any:
        return self.call("POST", path, body, params)

    def items(self, path: str, limit: int | None = None, **params: Any) -> tuple[list[Any], int]:
        """Up to `limit` of a list's items, over as many pages as that takes, and its total."""
        items: list[Any] = []
        while True:
            wanted = _PAGE if limit is None else min(limit - len(items), _PAGE)
            page = self.get(path, limit=wanted, offset=len(items), **params)
            items += page["items"]
            if not page["items"] or len(items) >= min(page["total"], limit or page["total"]):
                return items, page["total"]

    @contextmanager
    def lease(self, path: str, body: Any) -> Iterator[str]:
        """Open a tap or a trace, and yield its path. Ctrl-C is its usual end."""
        opened = f"{path}/{self.post(path, body)['id']}"
        try:
            yield opened
        except KeyboardInterrupt:
            pass
        finally:
            with suppress(OSError):
                self._exchange("DELETE", self._target(opened, {}), None)

    def call(self, method: str, path: str, body: Any = None, params: Mapping[str, Any] | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            status, answer = self._exchange(method, self._target(path, params or {}), data)
        except OSError as error:
            self._fail_to_reach(error)
        return self._document(status, answer)

    @contextmanager
    def download(self, path: str, **params: Any) -> Iterator[BinaryIO]:
        """The body of an answer of any length, to be read as it comes."""
        from http.client import IncompleteRead

        with closing(self._connection()) as connection:
            try:
                response = self._request(connection, "GET", self._target(path, params), None)
                if response.status != 200:
                    self._document(response.status, response.read())
            except OSError as error:
                self._fail_to_reach(error)
            try:
                yield response
            except (IncompleteRead, ConnectionResetError, TimeoutError):
                fail(
                    f"the answer from {self.url} was cut short; the server's log may say why",
                    EXIT_UNREACHABLE,
                )

    def _fail_to_reach(self, error: OSError) -> NoReturn:
        advice = "start `headrace serve`, or name the server with --url"
        fail(f"cannot reach {self.url}: {error.strerror or error}; {advice}", EXIT_UNREACHABLE)

    def _document(self, status: int, answer: bytes) -> Any:
        try:
            document = json.loads(answer or "null")
            cause = "" if status < 300 else document["detail"]
        except (ValueError, LookupError, TypeError):
            fail(f"{self.url} answered {status}, and not as Headrace does; check --url", EXIT_UNREACHABLE)
        if status >= 300:
            advice = "; log in with --user or --token" if status == 401 else ""
            fail(f"{cause}{advice}", _EXIT_BY_STATUS.get(status, EXIT_FAILED))
        return document

    def _target(self, path: str, params: Mapping[str, Any]) -> str:
        given = {name: value for name, value in params.items() if value is not None}
        if self._server.namespace and path.split("/")[1] not in _OF_THE_WHOLE_SERVER:
            given["namespace"] = self._server.namespace
        query = urlencode(given, doseq=True, errors="replace")
        return f"/api/v1{path}?{query}" if query else f"/api/v1{path}"

    def _exchange(self, method: str, target: str, data: bytes | None) -> tuple[int, bytes]:
        from http.client import IncompleteRead

        with closing(self._connection()) as connection:
            response = self._request(connection, method, target, data)
            try:
                return response.status, response.read()
            except IncompleteRead:
                raise OSError("its answer was cut short") from None

    def _request(
        self, connection: "HTTPConnection", method: str, target: str, data: bytes | None
    ) -> "HTTPResponse":
        from http.client import HTTPException

        headers = self._login | ({} if data is None else {"Content-Type": "application/json"})
        try:
            connection.request(method, urlsplit(self.url).path + target, data, headers)
            return connection.getresponse()
        except HTTPException as error:
            raise OSError(f"it does not speak HTTP ({type(error).__name__})") from None
        except ValueError:
            fail("--url or --token holds a character that HTTP cannot carry", EXIT_BAD_INPUT)

    def _connection(self) -> "HTTPConnection":
        from http.client import HTTPConnection, HTTPSConnection, InvalidURL

        from headrace.core.tls import client_context

        try:
            url = urlsplit(self.url)
            if url.scheme not in ("http", "https") or not url.hostname or url.username:
                raise ValueError
            if url.scheme == "http":
                return HTTPConnection(url.hostname, url.port, self._timeout_s)
            context = client_context(self._server.ca)
            return HTTPSConnection(url.hostname, url.port, timeout=self._timeout_s, context=context)
        except (ValueError, InvalidURL):
            fail("--url: expected http://HOST:PORT or https://HOST:PORT", EXIT_BAD_INPUT)
        except OSError as error:
            fail(f"--ca: cannot use {self._server.ca}: {error.strerror}", EXIT_BAD_INPUT)

    @cached_property
    def _login(self) -> dict[str, str]:
        user, token = self._server.user, self._server.token
        if user is None:
            return {} if token is None else {"Authorization": f"Bearer {token}"}
        password = os.environ.get("HEADRACE_PASSWORD")
        if password is None and not sys.stdin.isatty():
            fail("--user needs HEADRACE_PASSWORD, since there is no terminal to ask on", EXIT_BAD_INPUT)
        pair = f"{user}:{getpass.getpass(f'Password for {user}: ') if password is None else password}"
        return {"Authorization": f"Basic {base64.b64encode(os.fsencode(pair)).decode()}"}


def _address_of_local_server() -> str:
    """The one that `headrace serve` would take from the same environment."""
    try:
        return local_address(*parse_address(os.environ.get("HEADRACE_HTTP", "")))
    except ValueError:
        return "127.0.0.1:9090"
