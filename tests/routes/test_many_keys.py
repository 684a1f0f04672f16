"""Keyed stages at the size of a fleet."""

import os

import pytest

from headrace.core.memory import machine_memory_bytes
from headrace.routes.edgecommons.stats import _stage_stats
from headrace.routes.persistence import state
from tests.support.routes import START_MS, Simulated, update


def fleet(count, **settings):
    return [update(99, device=f"pump-{number}", **settings) for number in range(count)]


def test_stage_counts_each_key_once_and_not_its_own_records():
    run = Simulated(
        {"alarm": {"name": "silent", "silentFor": "5m"}},
        {"alarm": {"name": "hot", "above": 90, "for": "1m"}},
    ).send(*fleet(3))
    run.wait(10_000)
    assert [_stage_stats(context)["keys"] for context in run._plans[0].pipeline.contexts] == [3, 3]


@pytest.mark.parametrize(("memory_gib", "keys"), [(0.5, 250_000), (4, 1_398_101)])
def test_default_number_of_keys_follows_the_memory(monkeypatch, memory_gib, keys):
    monkeypatch.setattr(os, "sysconf", lambda name: int(memory_gib * 2**30) if name == "SC_PHYS_PAGES" else 1)
    machine_memory_bytes.cache_clear()
    try:
        assert state.default_keys_max() == keys
    finally:
        machine_memory_bytes.cache_clear()


@pytest.mark.parametrize("time", ["event", "arrival"])
def test_windows_of_a_fleet_close_in_slices_and_the_next_stage_waits_for_all(time):
    run = Simulated(
        {"aggregate": {"window": "10s", "time": time, "fn": ["count"]}},
        {"aggregate": {"window": "10s", "time": time, "by": "tags.site", "fn": ["sum"]}},
    ).send(*fleet(2500, at_ms=START_MS))
    pipeline, slices = run._plans[0].pipeline, []
    run._clock.advance(60_000)
    out = pipeline.tick(START_MS + 60_000, None)
    while pipeline.has_timers_due:
        slices.append(pipeline.contexts[0].left)
        out += pipeline.tick(START_MS + 60_000, None)
    assert slices == list(range(256, 2500, 256))
    assert [item.body["agg"] for item in out] == [{"sum": 2500}]
