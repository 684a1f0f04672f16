"""Finds a request's handler, and turns every failure into a response."""

import logging
from collections.abc import Callable
from typing import Final

import msgspec

from headrace.core.errors import Unavailable
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Handler, Request, Response, percent_decoded

ErrorRenderer = Callable[[Request, HttpError], Response]

_log: Final = logging.getLogger(__name__)


class _PathNode:
    """One level of the path tree."""

    def __init__(self) -> None:
        self.literals: dict[str, _PathNode] = {}
        self.parameter: _PathNode | None = None
        self.remainder: _PathNode | None = None
        self.routes: dict[str, tuple[Handler, list[str]]] = {}


class HttpRouter:
    def __init__(self) -> None:
        self._root = _PathNode()
        self._renderers: dict[str, ErrorRenderer] = {}

    def add(self, method: str, pattern: str, handler: Handler) -> None:
        """`{name}` matches one segment, even an empty one, and a last `{name...}` the rest of the path.

        A literal segment wins over a parameter. A trailing slash is ignored, and GET also serves HEAD.
        """
        node, names = self._root, []
        for segment in _segments(pattern):
            if segment.endswith("...}"):
                names.append(segment[1:-4])
                node.remainder = node = node.remainder or _PathNode()
            elif segment.startswith("{"):
                names.append(segment[1:-1])
                node.parameter = node = node.parameter or _PathNode()
            else:
                node = node.literals.setdefault(segment, _PathNode())
        if method in node.routes:
            raise ValueError(f"{method} {pattern} has two handlers")
        node.routes[method] = (handler, names)

    def render_errors(self, prefix: str, renderer: ErrorRenderer) -> None:
        """Has `renderer` format every `HttpError` under `prefix`: a handler's, a 404, a 413 or a 500."""
        self._renderers[prefix] = renderer

    async def respond(self, request: Request) -> Response:
        try:
            return await self._handler(request)(request)
        except HttpError as error:
            return self.refusal(request, error)
        except Unavailable as error:
            return self.refusal(request, HttpError(503, str(error), {"Retry-After": "2"}))
        except Exception:
            _log.exception("%s %r failed", request.method, request.raw_path)
            return self.refusal(request, HttpError(500, "the server failed; its log has the cause"))

    def refusal(self, request: Request, error: HttpError) -> Response:
        prefixes = [prefix for prefix in self._renderers if request.raw_path.startswith(prefix)]
        render = self._renderers[max(prefixes, key=len)] if prefixes else _plain_problem
        response = render(request, error)
        response.headers.update(error.headers)
        return response

    def _handler(self, request: Request) -> Handler:
        values: list[str] = []
        node = _find(self._root, _segments(request.raw_path), 0, values)
        if node is None:
            raise HttpError(404, f"there is nothing at {request.raw_path}")
        route = node.routes.get(request.method)
        if route is None and request.method == "HEAD":
            route = node.routes.get("GET")
        if route is None:
            allowed = ", ".join(sorted({*node.routes, "HEAD"} if "GET" in node.routes else node.routes))
            raise HttpError(405, f"{request.raw_path} takes {allowed}", {"Allow": allowed})
        handler, names = route
        for index, name in enumerate(names):
            request.params[name] = percent_decoded(values[index])
        return handler


def _segments(path: str) -> list[str]:
    return path.removesuffix("/").split("/")[1:]


def _find(node: _PathNode, segments: list[str], depth: int, values: list[str]) -> _PathNode | None:
    """Recursion is no deeper than the longest pattern."""
    if depth == len(segments):
        if node.routes:
            return node
    else:
        segment = segments[depth]
        literal = node.literals.get(segment)
        if literal is not None and (found := _find(literal, segments, depth + 1, values)) is not None:
            return found
        if node.parameter is not None:
            values.append(segment)
            if (found := _find(node.parameter, segments, depth + 1, values)) is not None:
                return found
            values.pop()
    if node.remainder is not None:
        values.append("/".join(segments[depth:]))
    return node.remainder


def _plain_problem(request: Request, error: HttpError) -> Response:
    body = msgspec.json.encode({"status": error.status, "detail": error.detail})
    return Response(error.status, body, {"Content-Type": "application/problem+json"})
