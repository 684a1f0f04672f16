"""Fetches one remote @context (6.3.16)."""

import re
from email.utils import parsedate_to_datetime
from typing import Any, Final
from urllib.parse import urljoin

import msgspec

from headrace.twins.model.errors import BadRequestData, LdContextNotAvailable, quoted
from headrace.twins.model.jsonld.definitions import check_definitions
from headrace.twins.outbound import HttpClient, Reply, Unreachable

_ACCEPT: Final = {"Accept": "application/ld+json, application/json;q=0.9, */*;q=0.1"}
_MAX_AGE: Final = re.compile(r"\bmax-age=(\d{1,9})")
_NOT_TO_KEEP: Final = re.compile(r"\bno-(?:store|cache)\b")
_ALTERNATE: Final = re.compile(r'<([^<>]+)>(?=[^<]*rel="?alternate)(?=[^<]*application/ld\+json)')


async def download(http: HttpClient, url: str, timeout_ms: int, bytes_max: int) -> Reply:
    async def get(location: str) -> Reply:
        reply = await http.request("GET", location, _ACCEPT, None, timeout_ms, bytes_max)
        if reply.status != 200:
            raise Unreachable(f"its server answered {reply.status}")
        return reply

    if not url.lower().startswith(("http://", "https://")):
        raise LdContextNotAvailable(f"@context: {quoted(url)} is not an http or https URL")
    try:
        reply = await get(url)
        # A web page may point to its JSON-LD form, as schema.org does.
        alternate = _ALTERNATE.search(reply.headers.get("link", ""))
        if alternate and "json" not in reply.headers.get("content-type", ""):
            reply = await get(urljoin(url, alternate[1]))
    except (Unreachable, ValueError) as error:
        raise LdContextNotAvailable(f"@context: {quoted(url)} could not be loaded: {error}") from None
    return reply


def context_in(body: bytes, url: str, strict: bool) -> Any:
    """The `@context` member of a JSON-LD document."""
    try:
        document = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        raise BadRequestData(f"@context: {quoted(url)} does not hold JSON") from None
    if not isinstance(document, dict) or "@context" not in document:
        raise BadRequestData(f"@context: {quoted(url)} has no @context member")
    check_definitions(document["@context"], strict, url)
    return document["@context"]


def stated_lifetime_ms(reply: Reply, now_ms: int) -> int | None:
    control = reply.headers.get("cache-control", "")
    if _NOT_TO_KEEP.search(control):
        return 0
    if max_age := _MAX_AGE.search(control):
        return int(max_age[1]) * 1000
    try:
        return max(round(parsedate_to_datetime(reply.headers["expires"]).timestamp() * 1000) - now_ms, 0)
    except (KeyError, ValueError, OverflowError):
        return None
