"""A worker that computes for longer than a lease keeps its units."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.server import wait_until

pytestmark = pytest.mark.long

# SIGUSR1 holds the loop, as loading a large partition does, for nearly two leases.
HOLD_ON_SIGNAL = """
import pathlib, signal, time
def hold(*_):
    end = time.monotonic() + 9
    while time.monotonic() < end:
        pass
    pathlib.Path(__file__).with_name("held").touch()
signal.signal(signal.SIGUSR1, hold)
"""


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the system has no /proc/PID/schedstat")
def test_a_busy_worker_keeps_its_partitions_and_a_frozen_one_loses_them(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_ON_SIGNAL)
    with Cluster(tmp_path / "cluster", partitions=2) as cluster:
        first, second = cluster.new_node(), cluster.new_node("routes")
        second.env["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(tmp_path), second.env.get("PYTHONPATH")])
        )
        first.start()
        second.start()
        wait_until(lambda: cluster.owner_of("routes/1", first) is second, 60)
        starts = first.log().count("now runs routes/")
        second.signal_worker("routes", signal.SIGUSR1)
        wait_until((tmp_path / "held").exists, 60)
        assert first.log().count("now runs routes/") == starts
        second.signal_worker("routes", signal.SIGSTOP)
        wait_until(lambda: cluster.owner_of("routes/1", first) is first, 60)
