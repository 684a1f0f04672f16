"""Rules and timers on the real broker and store, against a model, through crashes on a simulated clock."""

import itertools
import random

import pytest

from headrace.routes.persistence.timers import FIRINGS_MAX
from headrace.twins.alarms import life_cycle
from tests.support.routes import RouteRig, route

ON_MS, OFF_MS, SILENT_MS = 3000, 2000, 10_000
HOT = {"alarm": {"name": "hot", "above": 80, "clearBelow": 75, "for": "3s", "clearFor": "2s"}}
SILENT = {"alarm": {"name": "silent", "silentFor": "10s"}}


class AlarmRig(RouteRig):
    """Transitions are written to the routes' own store, as the twins write theirs."""

    def follow_alarm(self, one):
        self.store.write(
            "INSERT INTO told VALUES (?, ?, ?, ?)", (one.name, one.key, one.is_active, one.at_ms)
        )

    def told(self, name):
        rows = self.store.read("SELECT key, active, at FROM told WHERE name = ? ORDER BY key, rowid", (name,))
        return [(key, bool(active), at_ms) for key, active, at_ms in rows]

    def stored_batches(self):
        return self.store.read("SELECT count(*) FROM route_state")[0][0]

    def _boot(self, clock, db):
        super()._boot(clock, db)
        self.store.write("CREATE TABLE IF NOT EXISTS told (name, key, active, at)")
        self.store.write("CREATE TABLE IF NOT EXISTS taken (key, at, value)")
        self.turn()


def hot_transitions(key, readings):
    is_active, due_ms = False, None
    for at_ms, value in [*readings, (1 << 62, None)]:
        if due_ms is not None and due_ms <= at_ms:
            is_active = not is_active
            yield key, is_active, due_ms
            due_ms = None
        if value is None or (value >= 75 if is_active else value > 80) == is_active:
            due_ms = None
        elif due_ms is None:
            due_ms = at_ms + (OFF_MS if is_active else ON_MS)


@pytest.mark.parametrize("seed", range(12))
def test_each_transition_happens_once_and_on_time(seed):
    chance = random.Random(seed)
    rig = AlarmRig(route("r", HOT, SILENT), commit_ms=chance.choice([0, 3, 40]))
    outages = []
    for _ in range(400):
        action = chance.random()
        if action < 0.5:
            key, value = f"in/r/{chance.randrange(4)}", chance.choice([60, 74, 75, 80, 81, 95])
            rig.send(key, value)
            rig.store.write("INSERT INTO taken VALUES (?, ?, ?)", (key, rig.clock.now_ms(), value))
        elif action < 0.54:
            began_ms = rig.clock.now_ms()
            rig.restart(down_ms=chance.choice([0, 500, 2500, 60_000]))
            outages.append((began_ms, rig.clock.now_ms()))
        elif action < 0.58:
            chance.choice([rig.processor.pause, rig.processor.resume, rig.processor.resume])()
        else:
            rig.turn(chance.choice([0, 1, 99, 1000, 2000, 3000]))
    rig.processor.resume()
    rig.turn(30_000)

    taken = rig.store.read("SELECT key, at, value FROM taken ORDER BY key, rowid")
    readings = {key: [row[1:] for row in rows] for key, rows in itertools.groupby(taken, lambda row: row[0])}
    expected = [one for key, its in readings.items() for one in hot_transitions(key, its)]
    assert len(expected) > 10
    assert rig.told("hot") == expected

    for key, its in readings.items():
        silences = [(active, at_ms) for each, active, at_ms in rig.told("silent") if each == key]
        assert [active for active, _ in silences] == [True, False] * (len(silences) // 2) + [True]
        heard = [at_ms for at_ms, _ in its]
        for active, at_ms in silences:
            if active:
                assert not any(at_ms - SILENT_MS < each < at_ms for each in heard)
                last_ms = max(each for each in heard if each < at_ms)
                down_ms = sum(max(min(end, at_ms) - max(began, last_ms), 0) for began, end in outages)
                assert at_ms - last_ms - down_ms >= SILENT_MS
            else:
                assert at_ms in heard


def test_a_delay_that_ran_out_during_an_outage_fires_after_it_and_silence_waits_anew():
    rig = AlarmRig(route("r", HOT, SILENT))
    began_ms = rig.clock.now_ms()
    rig.send("in/r", 95)
    rig.turn(100)
    rig.restart(down_ms=3_600_000)
    rig.turn(SILENT_MS - 100)
    assert (rig.told("hot"), rig.told("silent")) == ([("in/r", True, began_ms + ON_MS)], [])
    rig.turn(300)
    assert len(rig.told("silent")) == 1


@pytest.mark.parametrize(("down_ms", "earliest", "latest"), [(None, 600, 660), (10_000, 690, 660 + 11 * 15)])
def test_frequent_reloads_and_crashes_put_off_a_silence_only_by_the_downtime(down_ms, earliest, latest):
    rule = route("r", {"alarm": {"name": "silent", "silentFor": "10m"}})
    rig = AlarmRig(rule)
    began_ms = rig.clock.now_ms()
    rig.send("in/r/gone", 1)
    for _ in range(12):
        rig.send("in/r/alive", 1)
        for _ in range(60):
            rig.turn(1000)
        rig.reload(rule) if down_ms is None else rig.restart(down_ms=down_ms)
    [(key, _, at_ms)] = rig.told("silent")
    assert key == "in/r/gone"
    assert earliest <= (at_ms - began_ms) / 1000 <= latest


@pytest.mark.parametrize("successor", [route("r", {"alarm": {"name": "hot", "equal": 95}}), route("other")])
def test_the_alarms_of_a_removed_rule_clear_a_slice_at_a_time_and_once_through_a_crash(successor):
    rig = AlarmRig(route("r", {"alarm": {"name": "hot", "above": 80}}), commit_ms=1)
    keys = sorted(f"in/r/{number}" for number in range(300))
    for key in keys:
        rig.send(key, 95)
    rig.turn(200)
    rig.reload(successor)
    rig.send("in/r/0", 95)
    rig.turn(5)
    assert 300 < len(rig.told("hot")) < 400
    rig.restart(successor)
    rig.turn(2000)
    again = [("in/r/0", True)] * (successor["id"] == "r")
    expected = [(key, active) for key in keys for active in (True, False)]
    assert [row[:2] for row in rig.told("hot")] == expected[:2] + again + expected[2:]
    assert len(rig.store.read("SELECT DISTINCT route FROM route_state")) == len(again)


@pytest.mark.parametrize("jump_ms", [3_600_000, -3_600_000])
def test_a_clock_that_is_set_neither_pages_nor_hides_a_silence(jump_ms):
    rig = AlarmRig(route("r", SILENT))
    rig.send("in/r", 1)
    rig.turn(1000)
    rig.clock.jump(jump_ms)
    rig.turn(SILENT_MS - 100)
    assert rig.told("silent") == []
    rig.turn(300)
    assert len(rig.told("silent")) == 1


def test_sources_that_the_broker_holds_back_are_not_silent():
    rig = AlarmRig(route("r", SILENT))
    rig.send("in/r", 1)
    rig.turn()
    rig.broker.runtime.flow.set_alarm("disk", True)
    rig.turn(60_000)
    rig.broker.runtime.flow.set_alarm("disk", False)
    rig.turn(SILENT_MS - 200)
    assert rig.told("silent") == []
    rig.turn(400)
    assert len(rig.told("silent")) == 1


def test_a_reading_that_changes_nothing_stores_nothing():
    rig = AlarmRig(route("r", HOT))
    rig.send("in/r/cool", 20)
    rig.send("in/r/hot", 95)
    rig.turn(5000)
    batches = rig.stored_batches()
    for value in range(30):
        rig.send("in/r/cool", value)
        rig.send("in/r/hot", 90 + value)
        rig.turn(1000)
    assert rig.stored_batches() == batches


def test_a_rule_for_silence_stores_few_of_a_keys_readings():
    rig = AlarmRig(route("r", {"alarm": {"name": "silent", "silentFor": "5m"}}))
    for value in range(300):
        rig.send("in/r", value)
        rig.turn(200)
    assert rig.stored_batches() <= 16


def test_timers_that_fall_due_together_fire_a_slice_to_a_commit():
    rig = AlarmRig(route("r", HOT, SILENT), commit_ms=1)
    for number in range(1000):
        rig.send(f"in/r/{number}", 95)
    rig.turn(ON_MS - 1)
    counts = [0]
    for _ in range(SILENT_MS):
        rig.turn(1)
        counts.append(rig.store.read("SELECT coalesce(max(rowid), 0) FROM told")[0][0])
    assert counts[-1] == 2000
    assert max(after - before for before, after in itertools.pairwise(counts)) <= 2 * FIRINGS_MAX


def test_a_burst_of_readings_raises_a_slice_of_alarms_to_a_commit():
    rig = AlarmRig(route("r", {"alarm": {"name": "hot", "above": 80}}), commit_ms=1)
    rig.turn(10)
    for number in range(1000):
        rig.send(f"in/r/{number}", 95)
    rig.turn()
    assert 0 < len(rig.told("hot")) < 100
    rig.turn(100)
    assert len(rig.told("hot")) == 1000


def test_rare_messages_that_wait_a_moment_do_not_put_off_the_silence_of_others():
    rig = AlarmRig(route("r", SILENT))
    rig.turn(100)
    rig.send("in/r/gone", 1)
    for _ in range(5):
        rig.turn(2000)
        rig.processor.pause()
        rig.send("in/r/alive", 1)
        rig.turn(150)
        rig.processor.resume()
    rig.turn()
    assert [key for key, _, _ in rig.told("silent")] == ["in/r/gone"]


def test_an_alarm_outlasts_a_new_limit_and_clears_with_its_rule():
    def states():
        return [active for _, active, _ in rig.told("hot")]

    rig = AlarmRig(route("r", {"alarm": {"name": "hot", "above": 80}}))
    rig.send("in/r", 95)
    rig.turn()
    rig.reload(route("r", {"alarm": {"name": "hot", "above": 90, "severity": "major"}}))
    rig.send("in/r", 96)
    rig.turn()
    assert states() == [True]
    rig.send("in/r", 85, 95)
    rig.turn()
    rig.restart(route("other"))
    assert states() == [True, False, True, False]


# ISA-18.2's states, as (active, acknowledged, shelved), and where each step leads.
STEPS = {
    "raised": lambda active, acknowledged, shelved: (True, acknowledged and active, shelved),
    "cleared": lambda active, acknowledged, shelved: (False, acknowledged, shelved),
    "acknowledged": lambda active, acknowledged, shelved: (active, True, shelved),
    "shelved": lambda active, acknowledged, shelved: (active, acknowledged, True),
    "unshelved": lambda active, acknowledged, shelved: (
        active,
        not active if shelved else acknowledged,
        False,
    ),
}


def test_the_life_cycle_follows_its_table():
    def transition(is_active):
        return life_cycle.Transition(
            "urn:a:1", "default", "a", "r", "k", "urn:t:1", "minor", is_active, 0, ""
        )

    take = {
        "raised": lambda: life_cycle.follow(alarm, transition(True)),
        "cleared": lambda: life_cycle.follow(alarm, transition(False)),
        "acknowledged": lambda: life_cycle.acknowledge(alarm, 0, "ann", ""),
        "shelved": lambda: life_cycle.shelve(alarm, 0, "ann", "why", 1000),
        "unshelved": lambda: life_cycle.unshelve(alarm, 0),
    }
    alarm, state, seen = life_cycle.follow(None, transition(True)).alarm, (True, False, False), set()
    for step in random.Random(1).choices(list(STEPS), k=2000):
        seen.add((state, step))
        event, before, state = take[step](), state, STEPS[step](*state)
        assert (event is not None) == (state != before or step == "shelved")
        alarm = alarm if event is None else event.alarm
        assert (alarm.state == "active", alarm.acknowledged, alarm.shelved) == state
        assert (alarm.shelved_by is not None) == alarm.shelved
    assert len(seen) == 8 * len(STEPS)
