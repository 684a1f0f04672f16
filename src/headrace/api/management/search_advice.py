"""What is wrong with a search of the twins: names that no twin has, and values of the wrong kind."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Final

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.api.management.twins import Types, twin_call
from headrace.twins import calls
from headrace.twins.facade import Twins
from headrace.twins.model.entity import value_of
from headrace.twins.model.errors import BadRequestData, NgsiError
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.advice import TypedTerm, corrected_q, nearest, value_mistake, written_terms
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.q import parse_q
from headrace.twins.query.types import parse_type_selection

_TERMS_MAX: Final = 8
_SAMPLED_TWINS: Final = 100


class Search(Input):
    type: Types = ""
    q: Annotated[str, Meta(max_length=2000, description="An NGSI-LD query, which need not be valid.")] = ""


class Advice(View):
    """`attributes` are those that `q` reads. `suggestion` is `q` without its mistakes, if that is clear."""

    attributes: list[str]
    mistakes: list[str]
    suggestion: str | None


def add_search_advice(api: ManagementApi, twins: Twins) -> None:
    async def check_value(
        asking: calls.Call, of_type: dict[str, str], term: TypedTerm
    ) -> tuple[str, str | None] | None:
        if term.operator is None:
            return None
        alone = read_parameters(of_type | {"q": f"{term.name}{term.operator}{term.value}"}, CORE)
        having = read_parameters(of_type | {"q": term.name}, CORE)
        alone.limit, having.limit = 1, _SAMPLED_TWINS
        if (await twins.local.query(asking, alone)).entities:
            return None
        sampled, iri = (await twins.local.query(asking, having)).entities, CORE.expand(term.name)
        return value_mistake(
            term, [value_of(each) for twin in sampled for each in twin["attrs"].get(iri, ())]
        )

    @api.route("GET", "/twins/advice")
    async def advise(call: ManagementCall, query: Search) -> Advice:
        """The mistakes of a search, such as an attribute that no twin has, and a query without them."""
        asking, q, mistakes = twin_call(call), query.q, []
        type_catalog = await twins.local.type_catalog(asking)
        types = parse_type_selection(query.type, CORE) if query.type else None
        for name in sorted(set(types.names if types else ()) - set(type_catalog.types)):
            close = nearest(CORE.compact(name), list(map(CORE.compact, type_catalog.types)))
            mistakes.append(
                f"No twin has the type {CORE.compact(name)}{f'; there is {close}' if close else ''}."
            )
        if not q:
            return Advice([], mistakes, None)
        try:
            parse_q(q, CORE)
        except BadRequestData as error:
            if (corrected := corrected_q(q)) is None:
                return Advice([], [*mistakes, error.detail], None)
            q, mistakes = corrected[0], mistakes + corrected[1]

        chosen = [each for name, each in type_catalog.types.items() if types is None or name in types.names]
        known = {CORE.compact(name) for attributes in chosen for name in attributes}
        of_type, names, edits = {"type": query.type} if query.type else {}, [], []
        for term in islice(written_terms(q), _TERMS_MAX):
            name = CORE.compact(CORE.expand(term.name))
            if name not in known:
                mistakes.append(f"No {query.type or 'twin'} has an attribute {term.name}.")
                if (close := nearest(name, known)) is None:
                    continue
                name = close
                edits.append((term.name_span, close))
            names.append(name)
            with suppress(NgsiError):  # a term that cannot be tried alone gets no advice
                if (found := await check_value(asking, of_type, term._replace(name=name))) is not None:
                    mistakes.append(found[0])
                    edits += [] if found[1] is None else [(term.value_span, found[1])]
        for (start, end), text in reversed(edits):
            q = q[:start] + text + q[end:]
        return Advice(list(dict.fromkeys(names)), mistakes, None if q == query.q else q)
