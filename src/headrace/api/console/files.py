"""Serves the console's files. They hold no data, so they need no login; the API that they call does."""

import gzip
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # ask each time, so that an upgrade never mixes old modules with new
    "Vary": "Accept-Encoding",
}


class _File(NamedTuple):
    body: bytes
    zipped: bytes
    tag: str


def add_console(router: HttpRouter) -> None:
    async def page(request: Request) -> Response:
        return _answer(request, "index.html")

    async def asset(request: Request) -> Response:
        return _answer(request, request.params["name"])

    router.add("GET", "/", page)
    router.add("GET", "/console/{name...}", asset)


def _answer(request: Request, name: str) -> Response:
    path = _paths().get(name)
    if path is None:
        raise HttpError(404, f"there is nothing at {request.raw_path}; the console is at /")
    file = _read(path)
    headers = _HEADERS | {"ETag": file.tag}
    if file.tag in request.headers.get("if-none-match", ""):
        return Response(304, b"", headers)
    headers["Content-Type"] = _TYPES[path.suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(200, file.zipped, headers | {"Content-Encoding": "gzip"})
    return Response(200, file.body, headers)


@cache
def _paths() -> dict[str, Path]:
    """A request's name is only ever a key here, so it cannot reach outside the folder."""
    return {
        path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _TYPES
    }


@cache
def _read(path: Path) -> _File:
    body = path.read_bytes()
    return _File(body, gzip.compress(body, 6), f'W/"{hashlib.sha256(body).hexdigest()[:20]}"')
