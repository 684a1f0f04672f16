"""All that the temporal API asks of history. Federation wraps the local side of it."""

from typing import Protocol

from headrace.twins.calls import BatchResult, Call
from headrace.twins.entity_maps import EntityMap
from headrace.twins.history.answers import AnswerOptions, TemporalAnswer
from headrace.twins.history.window import TemporalQuery
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.query.entity_query import EntityQuery


class TemporalOperations(Protocol):
    async def write(self, call: Call, write: TemporalWrite) -> BatchResult: ...

    async def retrieve(
        self, call: Call, entity_id: str, window: TemporalQuery, shape: AnswerOptions
    ) -> TemporalAnswer: ...

    async def query(
        self, call: Call, query: EntityQuery, window: TemporalQuery, shape: AnswerOptions
    ) -> TemporalAnswer: ...

    async def fill_map(
        self, call: Call, query: EntityQuery, window: TemporalQuery, entity_map: EntityMap
    ) -> None: ...
