"""Roll-ups in a cluster. Each shard counts its own members, and reports each changed group's totals.

The coordinator keeps every shard's latest totals, and has the shard that holds a group's twin merge and
write them. Nothing is written while a shard's totals are unknown.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

import msgspec
from msgspec.json import encode

from headrace.access.principal import Principal
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.twins.client import Shards, unit_of
from headrace.core.errors import Unavailable
from headrace.core.gate import Gate
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.model.errors import Conflict
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.counting import MemberCount, rest_ms
from headrace.twins.rollups.group import Group, GroupTotals
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.rollups.writing import ResultWriter
from headrace.twins.sharding import HOME
from headrace.twins.write.entities import ENTITIES_PER_COMMIT, Entities
from headrace.wires.http.errors import HttpError

SERVICE: Final = "rollups"
WRITE: Final = "write rollup"

_GROUPS_PER_FRAME: Final = 256

# A group's twin, whether a member has reported, and the totals if it has members.
_decode_report: Final = msgspec.json.Decoder(list[tuple[str, bool, msgspec.Raw]]).decode
_decode_writes: Final = msgspec.json.Decoder(list[tuple[str, bool, list[GroupTotals]]]).decode


def _count(
    config: RollupConfig, entities: Entities, gate: Gate, send: Callable[[Frame], None]
) -> MemberCount:
    """A frame has some groups, and says whether it ends a round."""
    rollup = Rollup(config)

    async def report(groups: list[Group]) -> float:
        work_s = 0.0
        for start in range(0, len(groups) or 1, _GROUPS_PER_FRAME):
            began_s = time.thread_time()
            rows = [
                (group.twin_id, rollup.take(group), group.totals() if group.size else None)
                for group in groups[start : start + _GROUPS_PER_FRAME]
            ]
            frame = [encode(rows), start + _GROUPS_PER_FRAME >= len(groups)]
            work_s += time.thread_time() - began_s
            await on_disk(gate)
            send(frame)
            await asyncio.sleep(0)
        return work_s

    return MemberCount(rollup, entities, gate, report)


class ShardRollups:
    """A shard's side. It counts for a roll-up as long as the coordinator keeps a channel open for it."""

    def __init__(self, entities: Entities, gate: Gate) -> None:
        self._entities = entities
        self._gate = gate
        self._counts: dict[Channel, MemberCount] = {}
        self._writers: dict[str, ResultWriter] = {}  # by roll-up

    def accept(self, channel: Channel) -> None:
        def start(frames: list[Frame]) -> None:
            config = msgspec.json.decode(frames[0][0], type=RollupConfig)
            self._counts[channel] = _count(config, self._entities, self._gate, channel.send)

        def end() -> None:
            if channel in self._counts:
                self._counts.pop(channel).stop()

        channel.on_frames = start
        channel.on_closed.append(end)

    def stop(self) -> None:
        while self._counts:
            self._counts.popitem()[1].stop()

    async def write(self, _call: Call, settings: bytes, writes: bytes) -> float:
        """Returns the seconds of processor time that it took."""
        config = msgspec.json.decode(settings, type=RollupConfig)
        writer = self._writers.get(config.id)
        if writer is None or writer.config != config:
            writer = self._writers[config.id] = ResultWriter(Rollup(config), self._entities, self._gate)
        merged = writer.rollup.merged
        return await writer.write_all(
            [merged(twin, parts, heard) for twin, heard, parts in _decode_writes(writes)]
        )


class MergedRollup:
    """The coordinator's side."""

    def __init__(
        self, member: Member, shards: Shards, config: RollupConfig, entities: Entities, gate: Gate
    ) -> None:
        self.config = config
        self._shards = shards
        self._settings = encode(config)
        self._tenants = entities.applier.tenants
        self._call = Call(config.namespace, CORE, Principal(""))  # it lets a shard take on the tenant
        self._totals: dict[int, dict[str, msgspec.Raw]] = {shard: {} for shard in shards.numbers}
        self._unknown = set(self._totals)  # the shards that have yet to report all their groups
        self._channels: dict[int, Channel] = {}
        self._due: dict[str, bool] = {}  # by twin, whether a member has reported
        self._news = asyncio.Event()
        self._own_count = _count(config, entities, gate, lambda frame: self._take(HOME, [frame]))
        self._tasks = [
            member.keep_open(unit_of(shard), SERVICE, partial(self._opened, shard))
            for shard in shards.numbers[1:]
        ]
        self._tasks.append(member.spawn(self._keep_writing()))

    def stop(self) -> None:
        self._own_count.stop()
        for task in self._tasks:
            task.cancel()

    def _opened(self, shard: int, channel: Channel) -> None:
        for twin_id in self._totals[shard]:  # it may have no members there any more
            self._due.setdefault(twin_id, False)
        self._totals[shard], self._channels[shard] = {}, channel
        self._unknown.add(shard)
        channel.on_frames = partial(self._take, shard)
        channel.send([self._settings])

    def _take(self, shard: int, frames: list[Frame]) -> None:
        known = self._totals[shard]
        for rows, ends_round in frames:
            for twin_id, is_heard, totals in _decode_report(rows):
                if bytes(totals) == b"null":
                    known.pop(twin_id, None)
                else:
                    known[twin_id] = totals.copy()
                self._due[twin_id] = is_heard or self._due.get(twin_id, False)
            if ends_round:
                self._unknown.discard(shard)
                self._news.set()

    def _is_whole(self) -> bool:
        return not self._unknown and not any(channel.closed for channel in self._channels.values())

    def _has_tenant(self) -> bool:
        """Stale totals must not create a deleted tenant again."""
        with suppress(Conflict):
            self._tenants.require_open(self.config.namespace)
            return self.config.namespace in self._tenants
        return False

    async def _keep_writing(self) -> None:
        while True:
            while not (self._due and self._is_whole()):
                self._news.clear()
                await self._news.wait()
            due = self._shards.split(self.config.namespace, self._due)
            work_s = await asyncio.gather(*(self._write(shard, ids) for shard, ids in due.items()))
            await asyncio.sleep(rest_ms(self.config, sum(work_s)) / 1000)

    async def _write(self, shard: int, twin_ids: list[str]) -> float:
        work_s = 0.0
        for start in range(0, len(twin_ids), ENTITIES_PER_COMMIT):
            if not self._is_whole() or not self._has_tenant():
                break
            heard = {
                twin_id: self._due.pop(twin_id) for twin_id in twin_ids[start : start + ENTITIES_PER_COMMIT]
            }
            writes = encode(
                [
                    (
                        twin_id,
                        is_heard,
                        [known[twin_id] for known in self._totals.values() if twin_id in known],
                    )
                    for twin_id, is_heard in heard.items()
                ]
            )
            try:
                work_s += await self._shards.call(shard, WRITE, self._settings, writes, call=self._call)
            except (Unavailable, HttpError):
                for twin_id, is_heard in heard.items():
                    self._due[twin_id] = is_heard or self._due.get(twin_id, False)
                break
        return work_s
