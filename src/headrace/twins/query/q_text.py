"""A parsed `q` as text again, in the terms of another @context, to send to a context source."""

import json

from headrace.twins.model.jsonld.context import Context
from headrace.twins.query.logic import And
from headrace.twins.query.moments import instant_of
from headrace.twins.query.q import Literal, Query, Term


def format_q(query: Query, context: Context) -> str:
    if isinstance(query, Term):
        return _term(query, context)
    parts = [
        format_q(term, context) if isinstance(term, Term) else f"({format_q(term, context)})"
        for term in query.terms
    ]
    return (";" if isinstance(query, And) else "|").join(parts)


def _term(term: Term, context: Context) -> str:
    path = ".".join([*map(context.compact, term.path), *([term.member] if term.member else [])])
    if term.keys:
        path += f"[{'.'.join(term.keys)}]"
    for hop in reversed(term.hops):
        hint = ",".join(sorted(map(context.compact, hop.types))) + ":" if hop.types else ""
        path = f"{context.compact(hop.relationship)}{{{hint}{path}}}"
    if term.operator in ("exists", "absent"):
        return path if term.operator == "exists" else f"!{path}"
    return path + term.operator + (".." if term.is_range else ",").join(map(_literal, term.values))


def _literal(value: Literal) -> str:
    is_date_time = isinstance(value, str) and "," not in value and instant_of(value) is not None
    return str(value) if is_date_time else json.dumps(value, ensure_ascii=False)
