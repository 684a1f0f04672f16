"""Writes a roll-up's results to the twins of its groups."""

import logging
import time
from typing import Final

from headrace.core.gate import Gate
from headrace.core.turns import Turns
from headrace.core.waiting import on_disk
from headrace.twins.model.errors import DamagedRow, NgsiError, quoted
from headrace.twins.rollups.group import Group
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.write import edits
from headrace.twins.write.entities import ENTITIES_PER_COMMIT, Entities

_log = logging.getLogger(__name__)

_WARN_EVERY_MS: Final = 60_000


class ResultWriter:
    def __init__(self, rollup: Rollup, entities: Entities, gate: Gate) -> None:
        self.config = rollup.config
        self.rollup = rollup
        self._entities = entities
        self._gate = gate
        self._warn_from_ms = 0

    async def write_all(self, groups: list[Group]) -> float:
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
                    self.rollup.due.pop(group, None)
                    self._warn(quoted(group.twin_id), error)
            await on_disk(self._gate)
        return work_s

    def _write(self, group: Group) -> None:
        entities = self._entities
        cached, at = entities.for_write(self.config.namespace, group.twin_id), entities.now()
        before = cached.entity(self.rollup.names)
        fragment = self.rollup.results(group, before, at)
        if fragment is None:
            return
        after = edits.upserted(before, fragment, at)
        entities.write(cached, "createEntity" if before is None else "appendAttrs", before, after, at)

    def _warn(self, twin: str, error: Exception) -> None:
        if (now_ms := self._gate.clock.monotonic_ms()) >= self._warn_from_ms:
            self._warn_from_ms = now_ms + _WARN_EVERY_MS
            _log.warning("the rollup %s cannot write to %s: %s", self.config.id, twin, error)
