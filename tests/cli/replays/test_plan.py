"""Which run sends each reading."""

import random
from collections import Counter

import pytest

from headrace.cli.recordings.options import ReadOptions
from headrace.cli.recordings.recording import Recording
from headrace.cli.replays.plan import ReplayConflict, ReplayPlan

START = 1_710_403_200


@pytest.mark.parametrize("seed", range(6))
def test_a_growing_file_counts_once_however_its_replays_are_interrupted(tmp_path, seed):
    """Against a model of the server: retained records, and a mark for each producer."""
    chance = random.Random(seed)
    records, marks, received, rows = {}, Counter(), [], []
    arrange = [list, lambda rows: sorted(rows, key=lambda row: row[1]), lambda rows: rows[::-1]][seed % 3]
    steps = (-3, 0, 1, 1, 2) if seed % 3 < 2 else (1, 2)
    second = 100
    for attempt in range(40):
        for _ in range(chance.randrange(1, 5)):
            second += chance.choice(steps)
            rows.append((START + second, chance.choice("ab"), len(rows)))
        path = tmp_path / "readings.csv"
        path.write_text("time,tag,value\n" + "".join("{},{},{}\n".format(*row) for row in arrange(rows)))
        recording = Recording(path, ReadOptions())
        plan = ReplayPlan(recording, list(records.values()), "add", recording.fingerprint, None)
        records |= {run.id: run for run in plan.runs}
        sendings = [sending for row in plan.sendings() for sending in row]
        is_interrupted = attempt < 39 and chance.random() < 0.3
        numbers = Counter()
        for sending in sendings[: chance.randrange(len(sendings))] if is_interrupted else sendings:
            numbers[sending.run.id] += 1
            if numbers[sending.run.id] > marks[sending.run.id]:
                marks[sending.run.id] += 1
                received.append(sending.sample.value)
        if not is_interrupted:
            merged, forgotten = plan.tidying()
            for run in plan.runs:
                run.is_done = True
            records |= {run.id: run for run in merged}
            for run in forgotten:
                records.pop(run.id, None)
    assert sorted(received) == list(range(len(rows))) and len(records) < 20
    path.write_text(path.read_text().replace(",7\n", ",7.5\n"))
    with pytest.raises(ReplayConflict):
        ReplayPlan(Recording(path, ReadOptions()), list(records.values()), "add", "other", None)
