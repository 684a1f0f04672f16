"""Retention rules: each sample counts once, in whichever tier it is, through late samples and kills."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

import httpx
import msgspec
import pytest

from headrace.twins.history import retention, tiers
from headrace.twins.history.config import HistoryConfig, RetentionRule
from headrace.twins.history.scan import InstanceRange, ReadSnapshot, SeriesScanner
from headrace.twins.model.times import format_instant, parse_instant
from tests.support.management import Manager
from tests.support.postgres import new_database
from tests.support.recorded_history import START_S, recorded
from tests.support.routes import envelope, route
from tests.support.server import run_headrace, wait_until
from tests.support.stored_bytes import stored_bytes
from tests.support.tenant import prop

DAY_S = 86_400
TODAY_S = int(time.time()) // DAY_S * DAY_S
TIERS = [{"bucket": "1m", "keep": "60d"}, {"bucket": "1h", "keep": "400d"}]
RULES = [
    {"type": "Pump", "attribute": "alarm"},
    {"type": "Pump", "raw": "30d", "tiers": TIERS},
    {"attribute": "debug", "raw": "7d"},
]
CONFIG = {
    "twins": {"history": {"rules": RULES}},
    "routes": [route("r", target="twin", twin={"id": "urn:x:p"})],
}


def ago(days, second=0):
    return format_instant((TODAY_S - days * DAY_S + second) * 10**6)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return new_database() if request.param == "postgres" else None


@pytest.fixture
def server(start_server, database):
    return start_server(CONFIG, flags=["--postgres", database] if database else [])


def add(server, entity, kind, path="", **series):
    body = {name: [prop(value, observedAt=at) for at, value in samples] for name, samples in series.items()}
    url = f"{server.url}/ngsi-ld/v1/temporal/entities{path}"
    return httpx.post(url, json=body | {"id": entity, "type": kind})


def totals(api, **params):
    rows = api.http.get("/twins/history", params={"bucket": "1h", "fn": "count,sum,min,max", **params}).json()
    return {
        (row["entity"], parse_instant(row["time"])): [row[name] for name in ("count", "sum", "min", "max")]
        for row in rows
    }


def expected_totals(samples):
    hours = defaultdict(list)
    for entity, own in samples.items():
        for at, value in own:
            hours[entity, parse_instant(at) // 3_600_000_000 * 3_600_000_000].append(value)
    return {key: [len(each), sum(each), min(each), max(each)] for key, each in hours.items()}


def test_totals_hold_through_kills_and_late_samples(server):
    chance, api, samples = random.Random(16), Manager(server), defaultdict(list)

    def add_some(entity, count):
        new = [
            (ago(chance.choice([100, 99, 45, 31, 5]), chance.randrange(20_000)), chance.randrange(1000))
            for _ in range(count)
        ]
        assert add(server, entity, "Pump", f"/{entity}/attrs" if samples[entity] else "", flow=new).is_success
        samples[entity] += new

    def apply():
        with suppress(httpx.HTTPError):
            api.http.post("/twins/history/retention")

    for delay_s in (0.1, 0.4):
        for number in range(8):
            add_some(f"urn:x:{number}", 2000 if number < 3 else 30)
        threading.Thread(target=apply).start()
        time.sleep(delay_s)
        assert totals(api, type="Pump") == expected_totals(samples)
        server.crash_and_restart()
        assert totals(api, type="Pump") == expected_totals(samples)
    apply()
    assert totals(api, type="Pump") == expected_totals(samples)
    assert api.post("/twins/history/retention") == {"rolledUp": 0, "dropped": 0}
    raw = httpx.get(f"{server.url}/ngsi-ld/v1/temporal/entities/urn:x:0").json()["flow"]
    assert len(raw) == sum(at > ago(30) for at, _ in samples["urn:x:0"])


async def test_each_sample_is_in_one_place_after_every_step(store_place, monkeypatch):
    """Each step is followed by a crash, and some by late samples."""
    monkeypatch.setattr(retention, "_CHUNKS_PER_STEP", 4)
    rules = msgspec.convert(
        [{"raw": "1d", "tiers": [{"bucket": "1s", "keep": "2d"}, {"bucket": "1h"}]}], list[RetentionRule]
    )
    chance, expected, place, widths = random.Random(3), Counter(), ("", ""), set()

    async def take(twins, entity, seconds):
        samples = [(second, chance.randrange(1, 100), None) for second in seconds]
        await twins.take(entity, "flow", samples)
        for second, value, _ in samples:
            expected[entity, (START_S + second) // 3600] += value
        await twins.flush()

    def stored_sums(reader):
        sums, scanner = Counter(), SeriesScanner(reader, "default", ReadSnapshot(0, 0, [], 0))
        widths.clear()
        for record in scanner.entities(None):
            [series] = scanner.series_of(record)
            parts = [(0, each.times, each.numbers) for each in scanner.in_order(series, InstanceRange())]
            for width, (rows, _) in tiers.read(reader, record, series.key, 0, 2**60):
                parts.append((width, rows["start"], rows["sum"]))
            for width, times, numbers in parts:
                widths.add(width)
                for hour, number in zip((times // 3_600_000_000).tolist(), numbers.tolist(), strict=True):
                    sums[record.id, hour] += number
        return sums

    async with recorded(store_place) as twins:
        await take(twins, "urn:x:fast", range(0, 6 * 3600, 8))
        await take(twins, "urn:x:slow", range(0, 6 * 3600, 900))
        await twins.run_due_steps()
    steps = 0
    while place is not None:
        async with recorded(store_place) as twins:
            assert await twins.maintenance.read(stored_sums) == expected
            if (steps := steps + 1) in (2, 5):
                await take(twins, "urn:x:fast", chance.sample(range(6 * 3600), 40))
            policy = retention.Retention(rules, twins.maintenance, twins.stored.clock)
            step = partial(policy._step, after=place, now=twins.journal.now(), moved=retention.Moved())
            place = await twins.maintenance.step(step)
    assert (steps > 5, widths) == (True, {3_600_000_000})


@pytest.mark.parametrize("arrives_in_step", [1, 2])
async def test_a_replacement_that_arrives_during_a_pass_takes_effect(store_place, arrives_in_step):
    """The first step is the pass's flush, and the second rolls the samples up."""
    rules = [msgspec.convert({"raw": "1d", "tiers": [{"bucket": "1h"}]}, RetentionRule)]
    async with recorded(store_place) as twins:
        await twins.take("urn:x:p", "flow", [(second, 1, "GOOD") for second in range(10)])
        await twins.flush()
        computed, steps = twins.maintenance._compute_update, count(1)

        async def overtaken(work):
            result = await computed(work)
            if next(steps) == arrives_in_step:
                await twins.take("urn:x:p", "flow", [(5, 100, "GOOD")], replaces=True)
            return result

        def sums(reader):
            [record] = reader.entities("default", ["urn:x:p"], (), "", False)
            found = tiers.read(reader, record, record.series[0][2], 0, 2**60)
            return [(int(rows["count"].sum()), float(rows["sum"].sum())) for _, (rows, _) in found]

        twins.maintenance._compute_update = overtaken
        later = SimpleNamespace(now_ms=lambda: twins.journal.now() // 1000 + 10**12)
        assert (await retention.Retention(rules, twins.maintenance, later).apply()).rolled_up == 10
        await twins.flush()
        assert await twins.maintenance.read(sums) == [(10, 109)]
        assert await twins.values("urn:x:p") == []


def test_a_replacement_among_buckets_is_a_dead_letter_after_the_rule_is_gone(start_server):
    server = start_server(CONFIG)
    api, old = Manager(server), [(ago(100, second), 1) for second in range(10)]
    add(server, "urn:x:p", "Pump", flow=old)
    api.post("/twins/history/retention")
    server.stop()
    server.write_config({"routes": CONFIG["routes"]})
    api = Manager(server.start())
    again = {"signal": {"id": "flow"}, "samples": [{"value": 2, "sourceTs": old[5][0], "replaces": True}]}
    api.publish("in/r/p", json.dumps(envelope("SouthboundSignalUpdate", again)))
    [letter] = wait_until(lambda: api.items(f"/queues/{api.get('/routes/r')['deadLetterQueue']}/messages"), 5)
    assert "is rolled up at" in json.dumps(letter)


def test_rules_choose_series_and_corrections_respect_buckets(server, database):
    api, old = Manager(server), [(ago(100, second), 1) for second in range(0, 7200, 60)]
    add(server, "urn:x:p", "Pump", flow=[(ago(500), 9), *old], alarm=old, state=[(ago(45), "secret")])
    add(server, "urn:x:v", "Valve", flow=old, debug=[*old, (ago(1), 1)])
    done = run_headrace("twins", "apply-retention", "--url", server.url)
    assert done.stdout == "Samples rolled up: 122. Dropped: 121.\n", done.stderr

    def instances(entity):
        found = httpx.get(f"{server.url}/ngsi-ld/v1/temporal/entities/{entity}").json()
        return {name: len(each) for name, each in found.items() if isinstance(each, list) and each}

    def counts():
        return [each[0] for each in totals(api, entity="urn:x:p", attribute="flow").values()]

    assert (instances("urn:x:p"), instances("urn:x:v")) == ({"alarm": 120}, {"flow": 120, "debug": 1})
    assert counts() == [60, 60]

    assert add(server, "urn:x:p", "Pump", flow=old).status_code == 409  # an import that is repeated
    again = {"signal": {"id": "flow"}, "samples": [{"value": 1, "sourceTs": old[5][0], "replaces": True}]}
    api.publish("in/r/p", json.dumps(envelope("SouthboundSignalUpdate", again)))
    letters = f"/queues/{api.get('/routes/r')['deadLetterQueue']}/messages"
    [letter] = wait_until(lambda: api.items(letters))
    assert ("is rolled up at" in json.dumps(letter), counts()) == (True, [60, 60])
    api.post("/twins/history/retention")
    assert counts() == [60, 60]

    series = {"entity": "urn:x:p", "attribute": "flow", "from": ago(100)}
    status, detail = api.refusal("DELETE", "/twins/history", to=ago(100, 1800), **series)
    assert (status, ago(100, 3600) in detail) == (409, True)
    assert api.http.delete("/twins/history", params=series | {"to": ago(100, 3600)}).json()["deleted"] == 60
    assert counts() == [60]
    api.publish("in/r/p", json.dumps(envelope("SouthboundSignalUpdate", again)))  # now nothing is in its way
    wait_until(lambda: counts() == [1, 60])
    body = {"route": "r", "entity": ["urn:x:p"], "attribute": ["flow"], "from": ago(100), "to": "now"}
    assert "retention rules" in api.refusal("POST", "/twins/history/recompute", body)[1]

    assert b"secret" in stored_bytes(server, database)
    api.post("/twins/erase", {"entities": ["urn:x:p"]})
    assert b"secret" not in stored_bytes(server, database)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rules": [{"tiers": TIERS}]}, "without `raw`"),
        ({"rules": [{"raw": "90d", "tiers": TIERS}]}, "longer than 90d"),
        ({"rules": [{"raw": "1d", "tiers": [{"bucket": "7m"}]}]}, "divide a day"),
        ({"rules": [{"raw": "1d", "tiers": [{"bucket": "2m", "keep": "2d"}, {"bucket": "5m"}]}]}, "multiple"),
        ({"rules": RULES, "retention": "90d"}, "as a last rule"),
    ],
)
def test_rule_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert(settings, HistoryConfig)
