"""The names in a registration: IRIs while it is stored, and the client's own terms on the way in and out."""

from collections.abc import Callable
from typing import Final

from headrace.twins.documents import Document
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.core_terms import CORE_TERMS
from headrace.twins.model.members import Members
from headrace.twins.model.names import expand_name

# The last two are the spellings from before V1.3.1.
NAME_LISTS: Final = ("propertyNames", "relationshipNames", "properties", "relationships")

_READ_ONLY: Final = frozenset(
    {"status", "timesSent", "timesFailed", "lastSuccess", "lastFailure", "createdAt", "modifiedAt"}
)

_Rename = Callable[[str, str], str]


def expanded(written: Document, context: Context) -> Document:
    document = {member: value for member, value in written.items() if member not in _READ_ONLY}
    return _renamed(document, lambda name, member: expand_name(name, context, member))


def compacted(document: Document, context: Context) -> Document:
    return _renamed(document, lambda iri, _: context.compact(iri))


def _renamed(document: Document, rename: _Rename) -> Document:
    def renamed(members: Members, *names: str) -> Document:
        result = dict(members.document)
        for member in members.document.keys() & names:
            texts = [rename(text, members.path(member)) for text in members.texts(member, member == "type")]
            result[member] = texts if isinstance(result[member], list) else texts[0]
        if "entities" in members:
            result["entities"] = [renamed(entity, "type") for entity in members.children("entities")]
        return result

    # Any member that the core @context does not know is a property of the source, which `csf` can ask for.
    result = {
        name if name in CORE_TERMS else rename(name, "a member"): value for name, value in document.items()
    }
    if isinstance(document.get("information"), list):
        result["information"] = [
            renamed(part, *NAME_LISTS) for part in Members(document).children("information")
        ]
    return result
