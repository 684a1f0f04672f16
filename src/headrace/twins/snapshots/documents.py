"""The Snapshot data type (5.2.41): what a client may write of it, and how `q` selects among them."""

from collections.abc import Callable
from typing import Any, Final

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.members import Members
from headrace.twins.model.times import parse_duration_us
from headrace.twins.query.q import attributes_of, parse_q
from headrace.twins.query.q_match import compile_q

Snapshot = dict[str, Any]

QUERY_LISTS: Final = ("snapshotQueries", "snapshotTemporalQueries")

_QUERIES_MAX: Final = 100
_SETTINGS: Final = ("snapshotLifetime", "snapshotPriority", "endpoint", "receiverInfo")
_SEARCHABLE: Final = {
    CORE.expand(name): name
    for name in ("snapshotLifetime", "snapshotPriority", "snapshotStatus", "endpoint", "lastUsedAt")
}


def read_settings(document: Members, with_queries: bool) -> Snapshot:
    """The members that a client sets. Those that only the broker sets are ignored."""
    written = document.document
    document.choice("type", ("Snapshot",))
    if "snapshotLifetime" in document and not parse_duration_us(
        written["snapshotLifetime"], "snapshotLifetime"
    ):
        document.refuse("snapshotLifetime", "a duration above zero")
    priority = written.get("snapshotPriority", 1)
    if type(priority) is not int or not 1 <= priority <= 10:
        document.refuse("snapshotPriority", "a whole number from 1 to 10")
    if "endpoint" in document:
        document.url("endpoint", ("http", "https"))
    document.pairs("receiverInfo", as_headers=True)
    named = [name for name in QUERY_LISTS if name in document]
    if with_queries and not named:
        raise BadRequestData("a snapshot needs snapshotQueries or snapshotTemporalQueries")
    for name in named:
        if not with_queries:
            raise BadRequestData(f"{name} can be set only when a snapshot is created")
        queries = document.children(name)
        if len(queries) > _QUERIES_MAX:
            raise BadRequestData(f"{name} holds at most {_QUERIES_MAX} queries")
        if any(("temporalQ" in query) == (name == "snapshotQueries") for query in queries):
            raise BadRequestData(
                f"{name}: the queries with a temporalQ, and only those, are temporal queries"
            )
    return {name: written[name] for name in (*_SETTINGS, *named) if name in written}


def overall_status(details: list[dict[str, Any]]) -> str:
    """Clause 5.16.1.4."""
    results = {item["resultStatus"] for item in details}
    if "success" in results:
        return "success" if len(results) == 1 else "partial"
    return "empty" if "empty" in results else "failure"


def snapshot_filter(text: str) -> Callable[[Snapshot], bool]:
    query = parse_q(text, CORE)
    if not attributes_of(query) <= _SEARCHABLE.keys():
        raise BadRequestData(f"q: may name only a snapshot's id, times, {', '.join(_SEARCHABLE.values())}")
    matches = compile_q(query)

    def test(snapshot: Snapshot) -> bool:
        attributes = {
            iri: [{"type": "Property", "value": snapshot[name]}]
            for iri, name in _SEARCHABLE.items()
            if name in snapshot
        }
        return matches(snapshot | {"type": [CORE.expand("Snapshot")], "attrs": attributes})

    return test
