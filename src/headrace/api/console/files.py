"""Serves the console's files. They hold no data, so they need no login; the API that they call does.

Their URLs hold a digest of them all. So a browser may keep them for ever, and an upgrade never mixes old
modules with new.
"""

import gzip
import hashlib
import json
import posixpath
import re
from functools import cache
from pathlib import Path
from string import Template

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
    "Vary": "Accept-Encoding",
}
_PAGE = "index.html"
_MODULE_IMPORT = re.compile(r'^import [^;]*?"(\.[^"]+)";', re.MULTILINE)
_STYLE_IMPORT = re.compile(r'^@import "([^"]+)";', re.MULTILINE)


def add_console(router: HttpRouter) -> None:
    async def page(request: Request) -> Response:
        return _answer(request, _PAGE, "no-cache")

    async def asset(request: Request) -> Response:
        version, _, name = request.params["name"].partition("/")
        if version != _version() or name not in _sources() or name == _PAGE:
            raise HttpError(404, f"there is nothing at {request.raw_path}; the console is at /")
        return _answer(request, name, "max-age=31536000, immutable")

    router.add("GET", "/", page)
    router.add("GET", "/console/{name...}", asset)


def _answer(request: Request, name: str, caching: str) -> Response:
    headers = _HEADERS | {"Cache-Control": caching, "ETag": f'W/"{_version()}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(304, b"", headers)
    headers["Content-Type"] = _TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(200, _zipped(name), headers | {"Content-Encoding": "gzip"})
    return Response(200, _text(name).encode(), headers)


@cache
def _sources() -> dict[str, str]:
    """The files by name. A request's path is only looked up here, so it cannot reach outside the folder."""
    paths = sorted(path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_text("utf-8") for path in paths}


@cache
def _version() -> str:
    return hashlib.sha256(json.dumps(_sources()).encode()).hexdigest()[:12]


@cache
def _zipped(name: str) -> bytes:
    return gzip.compress(_text(name).encode(), 6)


def _text(name: str) -> str:
    """A stylesheet comes with those that it imports, which saves a request for each."""
    if name.endswith(".css"):
        return _STYLE_IMPORT.sub(lambda found: _text(_resolved(name, found[1])), _sources()[name])
    return _page() if name == _PAGE else _sources()[name]


def _page() -> str:
    """It names each module's imports, so that the browser fetches them at once and not level by level."""
    imports = {
        name: [_resolved(name, each) for each in _MODULE_IMPORT.findall(source)]
        for name, source in _sources().items()
        if name.endswith(".js")
    }
    return Template(_sources()[_PAGE]).substitute(files=f"console/{_version()}", imports=json.dumps(imports))


def _resolved(importer: str, relative: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), relative))
