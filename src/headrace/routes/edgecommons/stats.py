"""A route's counters, as `get-stats` reports them."""

from typing import Any

from headrace.routes.plan import RoutePlan
from headrace.routes.route import Route
from headrace.routes.stage import StageContext


def route_stats(route: Route) -> dict[str, Any]:
    counters, depth = route.counters, route.intake.depth()
    return {
        "id": route.plan.config.id,
        "in": counters.taken + depth,
        "out": counters.published,
        "dropped": counters.overflowed,
        "streamAppends": counters.stream_appends,
        "publishFailures": counters.publish_failures,
        "queueDepth": route.depth(),
        "paused": route.paused,
        "held": route.held,
        "twinWrites": counters.twin_writes,
        "deadLetters": counters.dead_letters,
        "echoes": counters.echoes,
        "skipped": counters.skipped + sum(route.plan.output_context.drops.values()),
        "stages": [_stage_stats(context) for context in route.plan.pipeline.contexts],
    }


def _stage_stats(context: StageContext) -> dict[str, Any]:
    return {
        "stage": context.kind,
        "in": context.entered,
        "out": context.left,
        "failed": context.failed,
        "dropped": dict(context.drops),
        "keys": max((len(table) for table in context.tables), default=0),  # a key may be in several
        "evicted": sum(table.evicted for table in context.tables),
    }


def carry_counts(earlier: RoutePlan, plan: RoutePlan) -> None:
    """A stage that a reload leaves as it was goes on counting, as the route does."""
    before = {context.fingerprint: context for context in earlier.pipeline.contexts}
    pairs = [
        (before[each.fingerprint], each) for each in plan.pipeline.contexts if each.fingerprint in before
    ]
    for old, new in [*pairs, (earlier.output_context, plan.output_context)]:
        new.entered += old.entered
        new.left += old.left
        new.failed += old.failed
        for reason, count in old.drops.items():
            new.drops[reason] = new.drops.get(reason, 0) + count
        for old_table, table in zip(old.tables, new.tables, strict=False):
            table.evicted += old_table.evicted
