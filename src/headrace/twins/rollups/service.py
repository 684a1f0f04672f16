"""Runs the roll-ups of the config. They store nothing but their results."""

from collections.abc import Callable
from typing import Protocol

from headrace.core.gate import Gate
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.counting import MemberCount
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.rollups.writing import ResultWriter
from headrace.twins.write.entities import Entities


class RunningRollup(Protocol):
    config: RollupConfig

    def stop(self) -> None: ...


StartRollup = Callable[[RollupConfig, Entities, Gate], RunningRollup]


def start_in_one_shard(config: RollupConfig, entities: Entities, gate: Gate) -> RunningRollup:
    rollup = Rollup(config)
    return MemberCount(rollup, entities, gate, ResultWriter(rollup, entities, gate).write_all)


class Rollups:
    def __init__(self, entities: Entities, gate: Gate, start: StartRollup) -> None:
        self._entities = entities
        self._gate = gate
        self._start = start
        self._running: dict[str, RunningRollup] = {}

    def configure(self, configs: list[RollupConfig]) -> None:
        """One whose settings are unchanged goes on as it is."""
        for rollup_id, running in list(self._running.items()):
            if running.config not in configs:
                self._running.pop(rollup_id).stop()
        for config in configs:
            if config.id not in self._running:
                self._running[config.id] = self._start(config, self._entities, self._gate)
