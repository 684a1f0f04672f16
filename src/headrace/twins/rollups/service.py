"""Runs the roll-ups. They store nothing but their results: each start counts the twins afresh."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Final, NoReturn

from headrace.core.gate import Gate
from headrace.core.pause import Pause
from headrace.core.settings import duration_ms
from headrace.core.turns import Turns
from headrace.core.waiting import on_disk
from headrace.twins.log.changes import Change
from headrace.twins.model.errors import DamagedRow, NgsiError, quoted
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.group import Group
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.state.entity import Decoded
from headrace.twins.state.packing import layout_of
from headrace.twins.write import edits
from headrace.twins.write.entities import ENTITIES_PER_COMMIT, Entities

_log = logging.getLogger(__name__)

_LOOK_EVERY_MS: Final = 1000  # Unix time can jump, and a timer does not follow it
_WARN_EVERY_MS: Final = 60_000
_REST_PER_WORK: Final = 4  # so that writing thousands of groups takes at most a fifth of the loop


class Rollups:
    def __init__(self, entities: Entities, gate: Gate) -> None:
        self._entities = entities
        self._gate = gate
        self._running: dict[str, _RunningRollup] = {}

    def configure(self, configs: list[RollupConfig]) -> None:
        """One whose settings are unchanged goes on as it is."""
        for rollup_id, running in list(self._running.items()):
            if running.config not in configs:
                self._running.pop(rollup_id).stop()
        for config in configs:
            if config.id not in self._running:
                self._running[config.id] = _RunningRollup(config, self._entities, self._gate)


class _RunningRollup:
    def __init__(self, config: RollupConfig, entities: Entities, gate: Gate) -> None:
        self.config = config
        self._rollup = Rollup(config)
        self._entities = entities
        self._gate = gate
        self._idle = Pause(gate.clock)
        self._is_idle = False
        self._warn_from_ms = 0
        self._listener: Callable[[Change], None] = self._changed
        entities.listeners.append(self._listener)
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        self._entities.listeners.remove(self._listener)
        self._task.cancel()

    def _changed(self, change: Change) -> None:
        if change.namespace == self.config.namespace:
            self._rollup.follow(change)
            if self._is_idle and self._rollup.due:
                self._is_idle = False
                self._idle.interrupt()

    async def _run(self) -> None:
        try:
            while not await self._count_all():
                await Pause(self._gate.clock).sleep(_WARN_EVERY_MS)
            await self._keep_writing()
        except Exception as error:
            self._gate.fail(error)

    async def _count_all(self) -> bool:
        """Changes are followed meanwhile. Nothing is written, since the totals are not yet whole."""
        rollup = self._rollup
        try:
            async for page in self._entities.cache.scan(self.config.namespace):
                now_us = self._entities.now()
                for _, entity_id, packed in page:
                    types = layout_of(packed).types
                    if rollup.member_type in types or rollup.twin_type in types:
                        rollup.observe(entity_id, Decoded(packed, b"").entity(rollup.names), now_us)
                await asyncio.sleep(0)
        except DamagedRow as error:
            _log.error(
                "the rollup %s cannot count its members, and writes nothing: %s", self.config.id, error
            )
            return False
        return True

    async def _keep_writing(self) -> NoReturn:
        rollup, clock = self._rollup, self._gate.clock
        while True:
            turns = Turns()
            while rollup.expire_one(self._entities.now()):
                await turns.give_way()
            if rollup.due:
                work_ms = round(1000 * await self._write_all(list(rollup.due)))
                await Pause(clock).sleep(max(duration_ms(self.config.every), _REST_PER_WORK * work_ms))
                continue
            expiry_us = rollup.next_expiry_us()
            wait_ms = _LOOK_EVERY_MS if expiry_us is None else expiry_us // 1000 + 1 - clock.now_ms()
            self._is_idle = True
            await self._idle.sleep(min(max(wait_ms, duration_ms(self.config.every)), _LOOK_EVERY_MS))
            self._is_idle = False

    async def _write_all(self, groups: list[Group]) -> float:
        """Returns the seconds of processor time that the writes took."""
        namespace, work_s = self.config.namespace, 0.0
        for start in range(0, len(groups), ENTITIES_PER_COMMIT):
            chunk = groups[start : start + ENTITIES_PER_COMMIT]
            try:
                await self._entities.load(namespace, [group.twin_id for group in chunk])
            except DamagedRow as error:  # the write to that twin is refused by itself
                self._warn("one of its twins", error)
            turns = Turns()
            for group in chunk:
                await turns.give_way()
                try:
                    await self._entities.load(namespace, (group.twin_id,))
                    began_s = time.thread_time()
                    self._write(group)
                    work_s += time.thread_time() - began_s
                except (NgsiError, DamagedRow, ValueError) as error:
                    self._rollup.due.pop(group, None)
                    self._warn(quoted(group.twin_id), error)
            await on_disk(self._gate)
        return work_s

    def _write(self, group: Group) -> None:
        entities = self._entities
        cached, at = entities.for_write(self.config.namespace, group.twin_id), entities.now()
        before = cached.entity(self._rollup.names)
        fragment = self._rollup.results(group, before, at)
        if fragment is None:
            return
        after = edits.created(fragment, at) if before is None else edits.appended(before, fragment, at)[0]
        entities.write(cached, "createEntity" if before is None else "appendAttrs", before, after, at)

    def _warn(self, twin: str, error: Exception) -> None:
        if (now_ms := self._gate.clock.monotonic_ms()) >= self._warn_from_ms:
            self._warn_from_ms = now_ms + _WARN_EVERY_MS
            _log.warning("the rollup %s cannot write to %s: %s", self.config.id, twin, error)
