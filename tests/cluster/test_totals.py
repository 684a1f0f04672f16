"""A route's counts never fall part-way, which Prometheus would take for a restart and a burst."""

from collections import defaultdict

from headrace.cluster.routes.totals import Totals


def taken_after(totals, partition, since_ms, taken):
    totals.report(partition, since_ms, [defaultdict(int, {"id": "live", "in": taken})])
    return totals.counters().taken


def test_counts_go_on_when_a_partition_moves_and_start_with_the_home_broker():
    totals = Totals(2, started_ms=100)
    assert taken_after(totals, 0, 50, 37) == 0  # it ran under the last home broker
    assert taken_after(totals, 1, 120, 5) == 5
    assert taken_after(totals, 0, 50, 40) == 8
    assert taken_after(totals, 0, 200, 2) == 10
    assert taken_after(totals, 1, 300, 9) == 19  # its new owner has already passed the old one's count
