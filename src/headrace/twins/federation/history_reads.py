"""Asks context sources for the history that one request needs."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from headrace.twins.calls import Call
from headrace.twins.federation.forwarder import Forwarder, segment
from headrace.twins.federation.query_text import among, attrs_params, paging_params, query_params
from headrace.twins.federation.source import IDS_MAX, ContextSource
from headrace.twins.history.points import INSTANCES_PER_ANSWER
from headrace.twins.history.remote import RemoteEntity, read_remote
from headrace.twins.history.window import ANY_TIME, FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.twins.model.entity import SCOPE
from headrace.twins.model.errors import BadRequestData, TooManyResults
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.times import format_instant, instant_or_none
from headrace.twins.outbound import Reply
from headrace.twins.query.entity_query import EntityQuery, Selector

_INSTANT: Final = re.compile(r"\d{4}-\d\d-\d\dT[\d:.,]+Z")
_BEGINNING: Final = "0001-01-01T00:00:00Z"


@dataclass
class Fetched:
    """The history that one source returned."""

    entities: dict[str, RemoteEntity] = field(default_factory=dict)
    cuts: list[int] = field(default_factory=list)  # where the answers that came in part end

    def add(self, other: "Fetched") -> None:
        self.entities |= other.entities
        self.cuts += other.cuts


class HistoryReads:
    def __init__(self, forwarder: Forwarder, call: Call, window: TemporalQuery, uncut: bool) -> None:
        """With `uncut`, an answer that comes in part (6.3.10) is followed to its end."""
        self._forwarder = forwarder
        self._config = forwarder.config
        self._call = call
        self._window = window
        self._uncut = uncut
        self._instances = 0

    async def retrieve(self, source: ContextSource, entity_id: str, wanted: frozenset[str]) -> Fetched:
        if not await self._forwarder.may_answer_for(self._call, source, entity_id):
            return Fetched()
        params = partial(attrs_params, source.share(wanted) or source.attrs)
        ask = partial(self._ask, source, f"/temporal/entities/{segment(entity_id)}", params)
        return await self._usable(source, [Selector(ids=[entity_id])], await self._followed(ask))

    async def members(self, source: ContextSource, query: EntityQuery) -> Fetched:
        """For an entity map, which a retrieval may ask for too."""
        if "queryTemporal" in source.operations:
            return await self.query(source, query, None, False)
        fetched = Fetched()
        if len(query.selectors) == 1 and query.is_too_wide and len(ids := query.selectors[0].ids) == 1:
            fetched.add(await self.retrieve(source, min(ids), query.attrs))
        return fetched

    async def query(
        self, source: ContextSource, query: EntityQuery, shown: int | None, descending: bool
    ) -> Fetched:
        """All the source's matches. Past the first `shown` by id, they may lack most of their instances."""
        selectors = source.to_ask(query.selectors)
        asked = replace(
            query, selectors=selectors, attrs=frozenset(source.share(query.attrs)) or source.attrs
        )
        fetched, is_all = await self._matches(source, asked, self._window, one_page=shown is not None)
        if not is_all:  # a source has its own order, so the first by id can only be told from all of them
            fetched, _ = await self._matches(source, asked, replace(self._window, last_n=1), one_page=False)
            usable = (await self._usable(source, query.selectors, fetched)).entities
            ids = sorted(usable, reverse=descending)[:shown]
            for start in range(0, len(ids), IDS_MAX):
                chunk = among(asked, ids[start : start + IDS_MAX])
                fetched.add((await self._matches(source, chunk, self._window, one_page=False))[0])
        return await self._usable(source, query.selectors, fetched)

    async def _matches(
        self, source: ContextSource, query: EntityQuery, window: TemporalQuery, one_page: bool
    ) -> tuple[Fetched, bool]:
        """The source's matches, and whether those are all that it has."""
        fetched, size = Fetched(), self._config.page_size
        for selector in query.selectors:
            seen: set[str] = set()
            while True:
                paged = replace(query, selectors=[selector], limit=size, offset=len(seen))
                page = await self._ask_page(source, paged, window)
                known = len(seen)
                seen.update(page.entities)
                if len(seen) > self._config.entities_max:
                    raise self._forwarder.too_many()
                is_last = len(page.entities) != size or len(seen) == known
                if one_page and not is_last:
                    return fetched, False
                if page.cuts and self._uncut:  # by id, since later windows put other entities on this page
                    page = await self._uncut_entities(source, paged, list(page.entities))
                fetched.add(page)
                if is_last:
                    break
        return fetched, True

    async def _uncut_entities(self, source: ContextSource, query: EntityQuery, ids: list[str]) -> Fetched:
        """They are known to match, which they might not within a part of the window."""
        fetched = Fetched()
        for start in range(0, len(ids), IDS_MAX):
            chunk = among(EntityQuery(query.selectors, query.attrs), ids[start : start + IDS_MAX])
            fetched.add(await self._followed(partial(self._ask_page, source, chunk)))
        return fetched

    async def _followed(self, ask: Callable[[TemporalQuery], Awaitable[Fetched]]) -> Fetched:
        window = self._window
        fetched = await ask(window)
        while fetched.cuts and self._uncut:
            cut = fetched.cuts.pop()
            if window.time_property == ANY_TIME or not window.start <= cut < window.end:
                raise TooManyResults(
                    "a context source gave only a part of its history; give timerel and a shorter range"
                )
            window = replace(window, start=cut + 1) if window.last_n is None else replace(window, end=cut)
            rest = await ask(window)
            fetched.cuts = rest.cuts
            for entity_id, entity in rest.entities.items():
                known = fetched.entities.setdefault(entity_id, RemoteEntity(entity.record))
                for series, points in entity.points.items():
                    new = [point for point in points if window.start <= point[0] < window.end]
                    known.points.setdefault(series, []).extend(new)
        return fetched

    async def _ask_page(self, source: ContextSource, query: EntityQuery, window: TemporalQuery) -> Fetched:
        # A query has to name a time, even one that is made for the entity map of a retrieval.
        always = {"timerel": "after", "timeAt": _BEGINNING} if window.relation is None else {}
        return await self._ask(
            source,
            "/temporal/entities",
            lambda context: query_params(query, context) | paging_params(query) | always,
            window,
        )

    async def _ask(
        self,
        source: ContextSource,
        path: str,
        params: Callable[[Context], dict[str, str]],
        window: TemporalQuery,
    ) -> Fetched:
        def parse(document: Any, context: Context, reply: Reply) -> Fetched:
            items = document if isinstance(document, list) else [document]
            entities = [read_remote(item, context, window.time_property) for item in items]
            return Fetched({entity.record.id: entity for entity in entities}, _cuts(reply, window))

        fetched = await self._forwarder.read(
            self._call, source, path, lambda context: params(context) | _window_params(window), parse
        )
        for entity in fetched.entities.values() if fetched else ():
            self._instances += sum(map(len, entity.points.values()))
        if self._instances > INSTANCES_PER_ANSWER:
            raise TooManyResults(
                f"one request takes at most {INSTANCES_PER_ANSWER} instances from context sources; "
                "narrow the query, or shorten the range"
            )
        return fetched or Fetched()

    async def _usable(self, source: ContextSource, selectors: list[Selector], fetched: Fetched) -> Fetched:
        """Only what was asked for, was registered, and may be read."""
        usable = Fetched(cuts=fetched.cuts)
        for entity_id, entity in fetched.entities.items():
            types = entity.record.types
            outline = {"id": entity_id, "type": types, "attrs": {name: [] for name, _ in entity.points}}
            is_wanted = not selectors or any(selector.matches(outline) for selector in selectors)
            is_wanted = is_wanted and await self._forwarder.may_answer_for(self._call, source, entity_id)
            if is_wanted and self._call.may("read", types) and (kept := source.restricted(outline)):
                points = {k: v for k, v in entity.points.items() if k[0] in kept["attrs"] or k[0] == SCOPE}
                usable.entities[entity_id] = RemoteEntity(entity.record, points)
        return usable


def _window_params(window: TemporalQuery) -> dict[str, str]:
    params = {"options": "sysAttrs"}  # their stamps decide between rival instances
    start, end = window.start, window.end
    if start != FAR_PAST and end != FAR_FUTURE:
        params |= {"timerel": "between", "timeAt": format_instant(start), "endTimeAt": format_instant(end)}
    elif start != FAR_PAST:
        params |= {"timerel": "after", "timeAt": format_instant(start)}
    elif end != FAR_FUTURE:
        params |= {"timerel": "before", "timeAt": format_instant(end)}
    if window.time_property != ("observedAt" if window.relation else ANY_TIME):
        params["timeproperty"] = window.time_property
    return params if window.last_n is None else params | {"lastN": str(window.last_n)}


def _cuts(reply: Reply, window: TemporalQuery) -> list[int]:
    if reply.status != 206:
        return []
    written = _INSTANT.findall(reply.headers.get("content-range", ""))
    bounds = [instant for instant in map(instant_or_none, written) if instant is not None]
    if len(bounds) != 2:
        raise BadRequestData("it came in part, and its Content-Range does not say which")
    return [max(bounds) if window.last_n is None else min(bounds)]
