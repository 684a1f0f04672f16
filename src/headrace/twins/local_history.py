"""All the history that this broker holds itself, in one shard or in several, and the means to change it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from headrace.twins.calls import Call
from headrace.twins.history.corrections import Replacement, TimeSpan
from headrace.twins.history.retention import Moved
from headrace.twins.history.service import History
from headrace.twins.query.entity_query import Selector
from headrace.twins.shard import Shard
from headrace.twins.shard_erasure import ErasureSteps, ShardErasure


class CorrectionOperations(Protocol):
    async def delete(
        self, call: Call, selector: Selector, names: frozenset[str], dataset: str | None, span: TimeSpan
    ) -> int: ...

    async def replace(self, call: Call, replacement: Replacement, is_dry_run: bool = False) -> int: ...


class RetentionOperations(Protocol):
    async def raw_from(self, namespace: str, selector: Selector, names: frozenset[str]) -> int: ...

    async def apply(self) -> Moved: ...


class LocalHistory(NamedTuple):
    history: History
    corrections: CorrectionOperations
    retention: RetentionOperations
    erasures: Sequence[ErasureSteps]  # by shard


def history_of(shard: Shard) -> LocalHistory:
    """The history of a single server, which has one shard."""
    return LocalHistory(shard.history, shard.corrections, shard.retention, [ShardErasure(shard)])
