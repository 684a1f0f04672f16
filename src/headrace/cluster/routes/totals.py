"""The partitions' counts, added up into those of whole routes."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any, Final

from headrace.routes.counters import Counters
from headrace.routes.plan import RoutePlan

Row = dict[str, Any]

# Each member of a row of `get-stats`, with its counter.
_COUNTERS: Final = {
    "in": "taken",
    "out": "published",
    "dropped": "overflowed",
    "streamAppends": "stream_appends",
    "publishFailures": "publish_failures",
    "twinWrites": "twin_writes",
    "deadLetters": "dead_letters",
    "echoes": "echoes",
    "skipped": "skipped",
}
_OF_A_STAGE: Final = ("in", "out", "failed", "keys", "evicted")


class Totals:
    """A partition's counts start again when it moves. These count on from the home broker's start."""

    def __init__(self, partitions: int, started_ms: int) -> None:
        self._started_ms = started_ms
        self._reports: list[dict[str, Row]] = [{} for _ in range(partitions)]
        self._counted_since_ms: dict[int, int] = {}  # by partition
        self._by_route: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._ever = Counters()

    def report(self, partition: int, since_ms: int, rows: list[Row]) -> None:
        """`rows` count from `since_ms`, when the partition's owner started."""
        earlier, self._reports[partition] = self._reports[partition], {row["id"]: row for row in rows}
        if partition not in self._counted_since_ms and since_ms < self._started_ms:
            earlier = self._reports[partition]  # the last home broker has shown these
        elif self._counted_since_ms.get(partition) != since_ms:
            earlier = {}
        self._counted_since_ms[partition] = since_ms
        for row in rows:
            for member, counter in _COUNTERS.items():
                rise = max(row[member] - earlier.get(row["id"], {}).get(member, 0), 0)
                self._by_route[row["id"]][member] += rise
                setattr(self._ever, counter, getattr(self._ever, counter) + rise)

    def keep_only(self, routes: Collection[str]) -> None:
        for route in self._by_route.keys() - routes:
            del self._by_route[route]

    def counters(self) -> Counters:
        """Over all routes."""
        return self._ever

    def of_route(self, plan: RoutePlan, in_broker: Counters, waiting: int, paused: bool) -> Row:
        rows = [report[plan.config.id] for report in self._reports if plan.config.id in report]
        total: Row = {
            member: getattr(in_broker, counter) + self._by_route[plan.config.id][member]
            for member, counter in _COUNTERS.items()
        }
        kinds = [context.kind for context in plan.pipeline.contexts]
        current = [row["stages"] for row in rows if [stage["stage"] for stage in row["stages"]] == kinds]
        return total | {
            "id": plan.config.id,
            "in": total["in"] + waiting,
            "queueDepth": waiting + sum(row["queueDepth"] for row in rows),
            "paused": paused,
            "held": any(row["held"] for row in rows),
            "stages": [_stage(kind, [each[index] for each in current]) for index, kind in enumerate(kinds)],
        }


def _stage(kind: str, parts: list[Row]) -> Row:
    dropped = sum((Counter(part["dropped"]) for part in parts), Counter[str]())
    counts = {member: sum(part[member] for part in parts) for member in _OF_A_STAGE}
    return {"stage": kind, **counts, "dropped": dict(dropped)}
