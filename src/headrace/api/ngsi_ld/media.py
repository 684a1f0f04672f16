"""The headers that say how a body is written: Accept, Content-Type, Link and Prefer (6.3.4-6)."""

import re
from codecs import BOM_UTF8
from functools import lru_cache
from typing import Any, Final

import msgspec

from headrace.twins.model.errors import BadRequestData, InvalidRequest
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request

JSON: Final = "application/json"
JSON_LD: Final = "application/ld+json"
GEO_JSON: Final = "application/geo+json"

JSON_DEPTH_MAX: Final = 64

_CONTEXT_RELATION: Final = "http://www.w3.org/ns/json-ld#context"
_LINK: Final = re.compile(r"<([^<>]*)>([^<]*)")
_WEIGHT: Final = re.compile(r";\s*q\s*=\s*(\d(?:\.\d*)?)")
_decode: Final = msgspec.json.Decoder().decode


@lru_cache(maxsize=64)
def chosen_type(accept: str, offers_geojson: bool) -> str:
    """The most specific range gives a type its weight, and the order of our list breaks a tie."""
    weights: dict[str, float] = {}
    for item in accept.lower().split(",") if accept.strip() else ["*/*"]:
        weight = _WEIGHT.search(item)
        weights[item.partition(";")[0].strip()] = float(weight[1]) if weight else 1
    fallback = weights.get("application/*", weights.get("*/*", 0))
    offers = (JSON, JSON_LD, GEO_JSON) if offers_geojson else (JSON, JSON_LD)
    best = max(offers, key=lambda offer: weights.get(offer, fallback))
    if not weights.get(best, fallback):
        raise HttpError(406, f"Accept names none of {', '.join(offers)}")
    return best


def body_type(request: Request) -> str:
    written = request.headers.get("content-type", "")
    kind = written if written == JSON else written.partition(";")[0].strip().lower()
    if kind in (JSON, JSON_LD):
        return kind
    if kind == "application/merge-patch+json" and request.method == "PATCH":
        return JSON
    if not kind:  # 6.3.4 keeps 415 for a type that is named
        raise InvalidRequest(f"Content-Type is missing; send {JSON} or {JSON_LD}")
    raise HttpError(415, f"Content-Type must be {JSON} or {JSON_LD}")


def decoded(body: bytes) -> Any:
    try:
        document = _decode(body[len(BOM_UTF8) :] if body.startswith(BOM_UTF8) else body)
    except ValueError as error:
        raise InvalidRequest(f"the body is not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise _too_deep() from None
    if len(body) > 2 * JSON_DEPTH_MAX and body.count(b"{") + body.count(b"[") > JSON_DEPTH_MAX:
        level = [document]
        for _ in range(JSON_DEPTH_MAX + 1):
            level = [
                item
                for part in level
                if isinstance(part, dict | list)
                for item in (part.values() if isinstance(part, dict) else part)
            ]
        if level:
            raise _too_deep()
    return document


@lru_cache(maxsize=64)
def linked_context(header: str) -> str | None:
    urls = [url for url, attributes in _LINK.findall(header) if _CONTEXT_RELATION in attributes]
    if len(urls) > 1:
        raise BadRequestData("Link: names more than one @context; put them together in one document")
    if not urls and _CONTEXT_RELATION in header:
        raise BadRequestData(f"Link: write an @context as {context_link('URL')}")
    return urls[0] if urls else None


def context_link(url: str) -> str:
    return f'<{url}>; rel="{_CONTEXT_RELATION}"; type="{JSON_LD}"'


def preference(request: Request, name: str) -> str | None:
    if "prefer" not in request.headers:
        return None
    for item in re.split("[,;]", request.headers["prefer"]):
        key, _, value = item.partition("=")
        if key.strip().lower() == name:
            return value.strip(' "')
    return None


def _too_deep() -> BadRequestData:
    return BadRequestData(f"the body nests deeper than {JSON_DEPTH_MAX} levels")
