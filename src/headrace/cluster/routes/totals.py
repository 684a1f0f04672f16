"""The partitions' counts, added up into those of whole routes."""

from collections import Counter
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
    def __init__(self, partitions: int) -> None:
        self._reports: list[dict[str, Row]] = [{} for _ in range(partitions)]
        self._ever = Counters()

    def report(self, partition: int, rows: list[Row]) -> None:
        earlier, self._reports[partition] = self._reports[partition], {row["id"]: row for row in rows}
        for row in rows:
            for member, counter in _COUNTERS.items():
                rise = row[member] - earlier.get(row["id"], {}).get(member, 0)
                setattr(self._ever, counter, getattr(self._ever, counter) + max(rise, 0))

    def counters(self) -> Counters:
        """Over all routes. These never fall, though a partition's counts start again when it moves."""
        return self._ever

    def of_route(self, plan: RoutePlan, in_broker: Counters, waiting: int, paused: bool) -> Row:
        rows = [report[plan.config.id] for report in self._reports if plan.config.id in report]
        total: Row = {
            member: getattr(in_broker, counter) + sum(row[member] for row in rows)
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
