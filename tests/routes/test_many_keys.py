"""Keyed stages at the size of a fleet."""

from headrace.routes.stats import _stage_stats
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
