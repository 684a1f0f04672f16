"""The gate, as a connection sees it."""

import pytest

from headrace.core.clock import ManualClock
from headrace.core.gate import Gate
from headrace.wires.link import UNSENT_BYTES_MAX, Link


class Bench:
    """A gate whose commits finish when the test says so, and a link's socket."""

    def __init__(self):
        self.clock = ManualClock()
        self.commits = []
        self.failures = []
        self.writes = []
        self.gate = Gate(self.clock, self.commits.append, self.failures.append)
        self.link = Link(self.gate, self)

    def write(self, data):
        self.writes.append(data)

    def close(self):
        self.writes.append("closed")

    def finish_commit(self):
        self.commits.pop(0)()
        self.clock.advance()


@pytest.fixture
def bench():
    return Bench()


def test_a_turn_makes_one_write(bench):
    bench.link.send(b"a")
    bench.link.send_committed(b"b")
    bench.clock.advance()
    assert bench.writes == [b"ab"]


def test_nothing_overtakes_output_that_waits_for_its_commit(bench):
    bench.link.send(b"early")
    bench.gate.changed()
    bench.link.send_committed(b"ack1")
    bench.link.send(b"transient")
    bench.clock.advance()
    bench.gate.changed()
    bench.link.send_committed(b"ack2")
    bench.link.close()
    bench.clock.advance()
    assert (bench.writes, len(bench.commits)) == ([b"early"], 1)
    bench.finish_commit()
    assert bench.writes == [b"early", b"ack1transient"]
    bench.finish_commit()
    assert bench.writes[2:] == [b"ack2", "closed"]


def test_a_failure_releases_and_commits_nothing_more(bench):
    bench.gate.changed()
    bench.link.send_committed(b"ack")
    bench.clock.advance()
    bench.gate.fail(OSError("sync failed"))
    bench.gate.changed()
    bench.finish_commit()
    assert (bench.writes, bench.commits, len(bench.failures)) == ([], [], 1)


def test_work_that_stops_half_way_is_never_committed(bench):
    def work():
        bench.gate.changed()
        raise KeyError

    bench.gate.soon(work)
    bench.clock.advance()
    assert (bench.commits, len(bench.failures)) == ([], 1)


def test_a_congested_link_says_when_it_has_drained(bench):
    drained = []
    bench.link.on_drained = lambda: drained.append(True)
    bench.link.send(bytes(UNSENT_BYTES_MAX + 1))
    bench.link.set_socket_full(True)
    bench.clock.advance()
    assert (bench.link.congested, drained) == (True, [])
    bench.link.set_socket_full(False)
    assert (bench.link.congested, drained) == (False, [True])


def test_output_for_a_later_commit_follows_that_which_already_waits(bench):
    bench.gate.changed()
    bench.link.send_committed(b"ack1")
    bench.clock.advance()
    bench.gate.changed()
    bench.link.send_committed(b"ack2")
    bench.finish_commit()
    assert bench.writes == [b"ack1"]
    bench.finish_commit()
    assert bench.writes == [b"ack1", b"ack2"]


def test_many_small_reads_are_processed_before_their_turn_ends_but_committed_together(bench):
    processed = []
    for number in range(1000):
        bench.gate.changed()
        bench.gate.soon(lambda number=number: processed.append(number))
        bench.gate.after_read(300)
    assert 900 < len(processed) < 1000
    bench.clock.advance()
    assert (processed, len(bench.commits)) == (list(range(1000)), 1)
