"""A recomputation has to wait for the twins that it looks up, and its windows must not show it."""

from pathlib import Path

import msgspec

from headrace.routes.config import ProcessorConfig
from headrace.routes.dry_runs.recomputation import Recomputation
from headrace.twins.history.corrections import TimeSpan
from tests.support.routes import as_bytes, route, update

HOUR_US = 3_600_000_000
START_US = 472_222 * HOUR_US


async def test_a_lookup_between_two_windows_cuts_neither():
    def window(length, **more):
        return {"aggregate": {"window": length, "fn": ["sum"], **more}}

    lookup = {"lookup": {"id": "urn:x:{identity.device}", "attributes": ["gain"]}}
    scaled = {"script": "#{flow: body.agg.sum * tags.gain}"}
    hourly = window("1h", value="body.flow", by="topic")
    stages = window("1m", by="identity.device"), lookup, scaled, hourly
    config = {"routes": [route("r", *stages, target="twin", twin={"id": "urn:x:total"})]}
    settings, fetched = msgspec.convert(config, ProcessorConfig), []

    async def fetch(_namespace, entity_id, _selectors):
        fetched.append(entity_id)
        return [int(entity_id.rpartition("-")[2])]

    span = TimeSpan(START_US, START_US + HOUR_US)
    run = Recomputation(settings, settings.routes[0], Path(), span, START_US + 9 * HOUR_US, fetch)
    for minute, device in ((0, "pump-1"), (1, "pump-1"), (2, "pump-10"), (30, "pump-100")):
        time_us = START_US + minute * 60_000_000
        await run.feed(time_us, "in/r/x", as_bytes(update(2, device=device, at_ms=time_us // 1000)))
    [(_, replacement)] = await run.replacements()
    assert ([each.value for each in replacement.readings], run.first_failure) == ([224], None)
    assert fetched == ["urn:x:pump-1", "urn:x:pump-10", "urn:x:pump-100"]
