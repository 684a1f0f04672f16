"""A shard's side of history: it lends its heads to reads, and makes all changes to its own series."""

import asyncio
from operator import attrgetter
from typing import Any, Final

import msgspec

from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins.encoding import decode, decode_query, encode
from headrace.core.reading import Reading
from headrace.twins.calls import Call
from headrace.twins.history.corrections import Replacement, TimeSpan
from headrace.twins.history.head_copies import encode_heads
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.shard import Shard
from headrace.twins.shard_erasure import ShardErasure

FEW_IDS: Final = 16  # a copy of so few entities is small, and quicker than handing it to a thread

_decode_write: Final = msgspec.json.Decoder(TemporalWrite).decode
_members: Final = attrgetter("signal", "value", "observed_us", "quality", "unit", "dataset_id")


class HistoryHandlers:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        erasure = ShardErasure(shard)
        self.handlers: dict[str, Handler] = {
            "heads": self._heads,
            "write history": self._write,
            "drop history": shard.history.drop_namespace,
            "check range": self._check_range,
            "delete range": self._delete_range,
            "replace range": self._replace_range,
            "raw from": self._raw_from,
            "apply retention": self._apply_retention,
            "types to erase": erasure.types,
            "erase": erasure.delete,
            "redact journal": erasure.redact,
        }

    async def _heads(self, namespace: str, ids: list[str] | None) -> bytes:
        wanted = self._shard.maintenance.read_snapshot(), self._shard.journal.next_offset, namespace, ids
        if ids is not None and len(ids) <= FEW_IDS:
            return encode_heads(*wanted)
        return await asyncio.to_thread(encode_heads, *wanted)

    async def _write(self, call: Call, write: bytes) -> bool:
        return bool((await self._shard.history.write(call, _decode_write(write))).created)

    async def _check_range(self, call: Call, query: bytes, dataset: str | None, span: list[int]) -> bool:
        """Whether it has any such history."""
        asked, corrections = decode_query(query), self._shard.corrections
        return bool(await corrections.check(call, asked.selectors[0], asked.attrs, dataset, TimeSpan(*span)))

    async def _delete_range(self, call: Call, query: bytes, dataset: str | None, span: list[int]) -> int:
        asked, corrections = decode_query(query), self._shard.corrections
        return await corrections.delete(call, asked.selectors[0], asked.attrs, dataset, TimeSpan(*span))

    async def _replace_range(self, call: Call, encoded: bytes, is_dry_run: bool) -> int:
        entity_id, span, series, rows, entity_type = decode(encoded)
        names = {(name, dataset_id) for name, dataset_id in series}
        replacement = Replacement(entity_id, TimeSpan(*span), names, list(map(_reading, rows)), entity_type)
        return await self._shard.corrections.replace(call, replacement, is_dry_run)

    async def _raw_from(self, namespace: str, query: bytes) -> int:
        asked = decode_query(query)
        return await self._shard.retention.raw_from(namespace, asked.selectors[0], asked.attrs)

    async def _apply_retention(self) -> tuple[int, int]:
        moved = await self._shard.retention.apply()
        return moved.rolled_up, moved.dropped


def encode_replacement(replacement: Replacement) -> bytes:
    rows = [(*_members(each), each.arrived_us) for each in replacement.readings]
    return encode(
        [replacement.entity_id, replacement.span, replacement.series, rows, replacement.entity_type]
    )


def _reading(row: list[Any]) -> Reading:
    reading = Reading(*row[:4])
    reading.unit, reading.dataset_id, reading.arrived_us = row[4:]
    return reading
