"""A route's counters, as `get-stats` reports them."""

from typing import Any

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
