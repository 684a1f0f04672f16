"""What a handler is given, and what it answers."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Final
from urllib.parse import unquote

from headrace.access.principal import Principal
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.wires.http.errors import HttpError

ANONYMOUS: Final = Principal("")


class Request:
    def __init__(
        self, method: str, target: str, headers: dict[str, str] | None = None, body: bytes = b""
    ) -> None:
        self.method = method
        # Both are as sent, still percent-encoded, since an id may hold `/`, `%` or `#`.
        self.raw_path, _, self.raw_query = target.partition("?")
        self.headers = headers or {}  # lower-case names; a repeated header is joined by ", "
        self.body = body
        self.params: dict[str, str] = {}  # the pattern's `{names}`, each decoded once
        self.principal = ANONYMOUS
        self.namespace = DEFAULT_NAMESPACE  # the listener's
        self.scheme = "http"
        self.peer = ""
        self.certificate_name = ""
        self.certificate_only = False
        self.answer_headers: dict[str, str] | None = None  # headers to add to the response, even to an error
        self._query: dict[str, str] | None = None

    @property
    def query(self) -> dict[str, str]:
        """The decoded parameters. Of a repeated one, this holds the last; `query_pairs` gives all."""
        if self._query is None:
            self._query = dict(self.query_pairs())
        return self._query

    def query_pairs(self) -> list[tuple[str, str]]:
        """Only `&` separates parameters, and `+` is a space."""
        pairs = []
        for part in self.raw_query.replace("+", " ").split("&"):
            if part:
                name, _, value = part.partition("=")
                pairs.append((percent_decoded(name), percent_decoded(value)))
        return pairs


class Response:
    def __init__(
        self,
        status: int = 200,
        body: bytes = b"",
        headers: dict[str, str] | None = None,
        stream: AsyncGenerator[bytes, None] | None = None,
    ) -> None:
        """The session adds `Content-Length` and `Date`.

        A `stream` replaces `body`. It is read only as fast as the client reads, and is closed when the
        client leaves.
        """
        self.status = status
        self.body = body
        self.headers = headers if headers is not None else {}
        self.stream = stream


Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def percent_decoded(text: str) -> str:
    if "%" not in text:
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise HttpError(400, f"{text[:100]!r} in the URL is not percent-encoded UTF-8") from None
