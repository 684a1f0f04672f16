import asyncio
import itertools
import threading
import time

import pytest

from headrace.twins.query.scheduler import SLICE_S, Scheduler, Slots


@pytest.fixture
def scheduler():
    scheduler = Scheduler(Slots(1))
    yield scheduler
    scheduler.close(wait=True)


def compute(turn, seconds, on_step=lambda: None):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        turn.check()
        on_step()


async def test_a_small_read_ends_while_heavy_ones_go_on(scheduler):
    started = [threading.Event() for _ in range(3)]
    heavy = [
        asyncio.create_task(scheduler.run(lambda turn, event=event: compute(turn, 600, event.set), 600))
        for event in started
    ]
    while not all(event.is_set() for event in started):
        await asyncio.sleep(0.01)
    assert await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S) or "small", 10) == "small"
    assert not any(task.done() for task in heavy)
    for task in heavy:
        task.cancel()  # closing the scheduler would hang if that did not end their work


async def test_heavy_reads_alternate_and_waiting_is_not_held_against_them(scheduler):
    steps = []
    await asyncio.gather(
        *(
            scheduler.run(lambda turn, n=n: compute(turn, 0.15, lambda: steps.append(n)), 0.3)
            for n in range(4)
        )
    )
    assert len(list(itertools.groupby(steps))) > 16


async def test_a_read_that_has_run_for_its_limit_is_stopped(scheduler):
    with pytest.raises(TimeoutError):
        await scheduler.run(lambda turn: compute(turn, 600), 0.03)
    assert await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S) or "next", 10) == "next"


async def test_a_wait_for_the_database_counts_and_frees_the_slot(scheduler):
    is_waiting, may_go_on = threading.Event(), threading.Event()

    def wait(turn):
        compute(turn, 3 * SLICE_S)
        with turn.waiting_for_database():
            is_waiting.set()
            may_go_on.wait()
            time.sleep(0.1)
        turn.check()

    waiting = asyncio.create_task(scheduler.run(wait, 0.1))
    await asyncio.to_thread(is_waiting.wait)
    await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S), 10)
    may_go_on.set()
    with pytest.raises(TimeoutError):
        await waiting


async def test_a_heavy_read_pauses_for_small_ones_but_is_not_starved(scheduler, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S), 10, is_heavy=True)
    assert not pauses
    scheduler.slots.small_reads.add("one that never ends")
    await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S), 10, is_heavy=True)
    assert pauses


async def test_a_read_that_is_stuck_in_one_call_stops_no_other(scheduler):
    is_stuck, may_go_on = threading.Event(), threading.Event()
    stuck = asyncio.create_task(
        scheduler.run(lambda _: is_stuck.set() or may_go_on.wait(), 10, is_heavy=True)
    )
    await asyncio.to_thread(is_stuck.wait)
    await scheduler.run(lambda turn: compute(turn, 3 * SLICE_S), 10)
    may_go_on.set()
    await stuck
