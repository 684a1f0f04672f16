"""Keeps a roll-up's groups in step with one shard's twins. Each start counts them afresh."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn

from headrace.core.gate import Gate
from headrace.core.pause import Pause
from headrace.core.settings import duration_ms
from headrace.core.turns import Turns
from headrace.twins.log.changes import Change
from headrace.twins.model.errors import DamagedRow
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.group import Group
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.state.entity import DecodedEntity
from headrace.twins.state.packing import layout_of
from headrace.twins.write.entities import Entities

_log = logging.getLogger(__name__)

_LOOK_EVERY_MS: Final = 1000  # Unix time can jump, and a timer does not follow it
_RETRY_AFTER_MS: Final = 60_000
_REST_PER_WORK: Final = 4  # so that writing thousands of groups takes at most a fifth of the loop

# Takes each of the groups that are due, and returns the seconds of processor time that this cost.
Publish = Callable[[list[Group]], Awaitable[float]]


class MemberCount:
    def __init__(self, rollup: Rollup, entities: Entities, gate: Gate, publish: Publish) -> None:
        """`publish` is first called once all twins are counted, even if there is no group."""
        self.config = rollup.config
        self._rollup = rollup
        self._publish = publish
        self._entities = entities
        self._gate = gate
        self._idle = Pause(gate.clock)
        self._is_idle = False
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
                await Pause(self._gate.clock).sleep(_RETRY_AFTER_MS)
            await self._keep_publishing()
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
                        rollup.observe(entity_id, DecodedEntity(packed, b"").entity(rollup.names), now_us)
                await asyncio.sleep(0)
        except DamagedRow as error:
            _log.error(
                "the rollup %s cannot count its members, and writes nothing: %s", self.config.id, error
            )
            return False
        return True

    async def _keep_publishing(self) -> NoReturn:
        rollup, clock = self._rollup, self._gate.clock
        is_first = True
        while True:
            turns = Turns()
            while rollup.expire_one(self._entities.now()):
                await turns.give_way()
            if rollup.due or is_first:
                is_first, groups = False, list(rollup.due)
                work_s = await self._publish(groups)
                if groups:
                    await Pause(clock).sleep(rest_ms(self.config, work_s))
                continue
            expiry_us = rollup.next_expiry_us()
            wait_ms = _LOOK_EVERY_MS if expiry_us is None else expiry_us // 1000 + 1 - clock.now_ms()
            self._is_idle = True
            await self._idle.sleep(min(max(wait_ms, duration_ms(self.config.every)), _LOOK_EVERY_MS))
            self._is_idle = False


def rest_ms(config: RollupConfig, work_s: float) -> int:
    """The pause between two rounds of writes."""
    return max(duration_ms(config.every), _REST_PER_WORK * round(1000 * work_s))
