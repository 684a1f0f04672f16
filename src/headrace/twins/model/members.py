"""Reads the members of a subscription or a registration. Each refusal names the member's whole path."""

import math
import re
from collections.abc import Collection
from typing import Any, Final, NoReturn
from urllib.parse import urlsplit

from headrace.twins.documents import Document
from headrace.twins.model.entity import NULL
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.names import checked_uri
from headrace.twins.model.times import parse_instant

ITEMS_MAX: Final = 10_000
_NUMBER_MAX: Final = 1e12

_HEADER_NAME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER: Final = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# What HTTP itself sets, or the broker does (6.3.19).
RESERVED_HEADERS: Final = frozenset(
    {"connection", "content-length", "content-type", "expect", "host", "keep-alive", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "via", "ngsild-tenant"}
)


class Members:
    """Every reader gives None, or nothing, for a member that is absent."""

    def __init__(self, document: Any, path: str = "") -> None:
        if not isinstance(document, dict):
            raise BadRequestData(f"{path or 'the body'}: expected an object, got {quoted(document)}")
        self.document: Document = document
        self._prefix = f"{path}." if path else ""

    def __contains__(self, member: str) -> bool:
        return member in self.document

    def path(self, member: str) -> str:
        return self._prefix + member

    def refuse(self, member: str, expected: str) -> NoReturn:
        raise BadRequestData(f"{self.path(member)}: expected {expected}, got {quoted(self.document[member])}")

    def require(self, *members: str) -> None:
        for member in members:
            if member not in self:
                raise BadRequestData(f"{self.path(member)} is missing")

    def exclude(self, member: str, *others: str) -> None:
        for other in others:
            if member in self and other in self:
                raise BadRequestData(f"{self.path(member)} cannot be used together with {other}")

    def text(self, member: str) -> str | None:
        value = self.document.get(member)
        if member in self and not (isinstance(value, str) and value):
            self.refuse(member, "a string that is not empty")
        return value

    def choice(self, member: str, options: tuple[str, ...]) -> str:
        """The first option is the default."""
        value: str = self.document.get(member, options[0])
        if value not in options:
            self.refuse(member, " or ".join(options))
        return value

    def flag(self, member: str, default: bool = False) -> bool:
        value = self.document.get(member, default)
        if not isinstance(value, bool):
            self.refuse(member, "true or false")
        return value

    def milliseconds(self, member: str, unit_ms: int = 1) -> int | None:
        if member not in self:
            return None
        value = self.document[member]
        if type(value) not in (int, float) or not 0 < value < _NUMBER_MAX:
            self.refuse(member, f"a number above 0 and below {_NUMBER_MAX:g}")
        return math.ceil(float(value) * unit_ms)

    def instant(self, member: str) -> int | None:
        return parse_instant(self.document[member], self.path(member)) if member in self else None

    def uri(self, member: str) -> str | None:
        return checked_uri(self.document[member], self.path(member)) if member in self else None

    def url(self, member: str, schemes: Collection[str]) -> str:
        self.require(member)
        url = self.document[member]
        if not is_url(url, schemes):  # not quoted, since it may hold a password
            raise BadRequestData(
                f"{self.path(member)}: expected a URL with a host, by {' or '.join(schemes)}"
            )
        return str(url)

    def items(self, member: str) -> list[Any]:
        value = self.document.get(member, [])
        if member in self and not (isinstance(value, list) and 0 < len(value) <= ITEMS_MAX):
            self.refuse(member, f"an array of 1 to {ITEMS_MAX} items")
        return list(value)

    def texts(self, member: str, or_single: bool = False) -> list[str]:
        value = self.document.get(member)
        texts = [value] if or_single and isinstance(value, str) else self.items(member)
        if not all(isinstance(text, str) and text for text in texts):
            self.refuse(member, "strings that are not empty")
        return texts

    def child(self, member: str) -> "Members":
        return Members(self.document.get(member, {}), self.path(member))

    def children(self, member: str) -> list["Members"]:
        return [Members(item, f"{self.path(member)}[{at}]") for at, item in enumerate(self.items(member))]

    def pairs(self, member: str, as_headers: bool) -> dict[str, str]:
        """An array of KeyValuePair (5.2.22)."""
        pairs = {}
        for pair in [] if self.document.get(member) == [] else self.children(member):
            pair.require("key", "value")
            key, value = pair.text("key") or "", pair.document["value"]
            if not isinstance(value, str) or (as_headers and _CONTROL_CHARACTER.search(value)):
                raise BadRequestData(f"{pair.path('value')}: expected a string on one line")
            if as_headers and not _HEADER_NAME.fullmatch(key):
                pair.refuse("key", "the name of an HTTP header")
            pairs[key] = value
        return pairs


def is_url(url: object, schemes: Collection[str]) -> bool:
    if not isinstance(url, str) or " " in url or not url.isprintable():
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def patched(document: Document, fragment: Document) -> Document:
    """Each member of the fragment replaces the document's, or deletes it (5.5.8)."""
    if fragment.get("id", document["id"]) != document["id"]:
        raise BadRequestData(f"id: cannot be changed to {quoted(fragment['id'])}")
    return {member: value for member, value in (document | fragment).items() if value not in (None, NULL)}


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
