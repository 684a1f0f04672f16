"""Expands a subscription's names to IRIs for storage, and compacts them to the client's terms again.

`q` and `csf` stay as they were written, beside the few terms that they use. So a stored subscription
means the same for ever, and loading one needs no @context.
"""

import re
from collections.abc import Callable
from typing import Any, Final

from headrace.twins.documents import Document
from headrace.twins.model.entity import NULL
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.core_terms import CORE_PREFIXES, CORE_TERMS
from headrace.twins.model.members import Members
from headrace.twins.model.names import expand_name

QUERIES: Final = ("q", "csf")

# Table 5.2.12-1. Any other member is the broker's to set, or means nothing, and is not kept.
_WRITABLE: Final = frozenset(
    """id type entities notification notificationTrigger watchedAttributes q geoQ scopeQ temporalQ csf
    datasetId description expandValues expiresAt isActive jsonKeys jsonldContext lang localOnly
    ngsildConformance splitEntities subscriptionName throttling timeInterval""".split()  # noqa: SIM905
)
_DELIVERY_MEMBERS: Final = (
    "status",
    "timesSent",
    "timesFailed",
    "lastNotification",
    "lastSuccess",
    "lastFailure",
)
_ENTITY_MEMBERS: Final = ("id", "type", "scope", "*")
_NAME_IN_LIST: Final = re.compile(r"[^\s;|,(){}]+")
_WORD_IN_QUERY: Final = re.compile(r"""[^\s;|,()\[\]{}<>=!~"'.]+""")

_Rename = Callable[[str, str], str]


def expanded(written: Document, context: Context) -> Document:
    """A subscription or a fragment of one, without the members that only the broker sets."""
    document = {member: value for member, value in written.items() if member in _WRITABLE}
    if isinstance(notification := document.get("notification"), dict):
        document["notification"] = {k: v for k, v in notification.items() if k not in _DELIVERY_MEMBERS}
    return _renamed(document, lambda name, member: expand_name(name, context, member))


def compacted(document: Document, context: Context) -> Document:
    return _renamed(document, lambda iri, _: context.compact(iri))


def terms_used(text: str, context: Context) -> Document:
    words = {part for word in _WORD_IN_QUERY.findall(text) for part in (word, *word.split(":"))}
    return {
        "terms": {word: context.terms[word] for word in words if word in context.terms},
        "prefixes": {word: context.prefixes[word] for word in words if word in context.prefixes},
    }


def context_of(used: Document) -> Context:
    return Context(None, CORE_TERMS | used.get("terms", {}), CORE_PREFIXES | used.get("prefixes", {}))


def _renamed(document: Document, rename: _Rename) -> Document:
    def in_text(text: str, member: str) -> str:
        return _NAME_IN_LIST.sub(lambda m: m[0] if m[0] in _ENTITY_MEMBERS else rename(m[0], member), text)

    def renamed(members: Members, texts: tuple[str, ...] = (), lists: tuple[str, ...] = ()) -> Document:
        changed: dict[str, Any] = {}
        for member in texts + lists:
            if members.document.get(member, NULL) not in (None, NULL):
                names = [
                    in_text(text, members.path(member)) for text in members.texts(member, member in texts)
                ]
                changed[member] = names if isinstance(members.document[member], list) else names[0]
        return members.document | changed

    members = Members(document)
    result = renamed(members, texts=("expandValues", "jsonKeys"), lists=("watchedAttributes",))
    if isinstance(document.get("entities"), list):
        result["entities"] = [renamed(selector, texts=("type",)) for selector in members.children("entities")]
    if isinstance(document.get("geoQ"), dict):
        result["geoQ"] = renamed(members.child("geoQ"), texts=("geoproperty",))
    if isinstance(document.get("notification"), dict):
        result["notification"] = renamed(members.child("notification"), lists=("attributes", "pick", "omit"))
    return result
