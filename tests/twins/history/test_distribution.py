"""History that is dealt out to shards reads as before, wherever that work is cut off."""

import itertools
import math
import random
from functools import partial

from headrace.storage.postgres.history import PostgresHistory
from headrace.twins.history import distribution
from headrace.twins.history.config import RetentionRule, TierConfig
from headrace.twins.history.distribution import HistoryDistribution
from headrace.twins.history.retention import Retention
from headrace.twins.history.scan import InstanceRange, ReadSnapshot, SeriesScanner
from headrace.twins.history.store import NUMBERS_PER_SHARD
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST
from headrace.twins.sharding import shard_of
from tests.support.postgres import new_database
from tests.support.recorded_history import recorded

PARTITIONS = 3
IDS = [*(f"urn:ngsi-ld:Pump:p{number}" for number in range(8)), "urn:ngsi-ld:Alarm:stays"]


class Killed(Exception):
    pass


def contents(reader):
    """Each series' instances and buckets, and its keys."""
    scanner, found, keys = SeriesScanner(reader, "default", ReadSnapshot(0, 0, [], 0)), {}, {}
    for record in scanner.entities(None):
        keys[record.id] = [key for _, _, key in (*record.series, *record.tiers)]
        for series in scanner.series_of(record):
            instances = []
            for part in scanner.in_order(series, InstanceRange()):
                columns = (part.times, part.stamps, part.ordinals, part.shape_indexes)
                for value, (*times, shape) in zip(part.values(), zip(*columns, strict=True), strict=True):
                    instances.append((value, *times, part.shapes[shape]))
            tiers = scanner.rollups(record, series, (FAR_PAST, FAR_FUTURE), False)
            found[record.id, series.name] = instances, [each.buckets.tobytes() for _, each in tiers]
    return found, keys


async def fill(twins):
    chance = random.Random(1)
    for round_number in range(3):
        for entity in IDS:
            for signal, count in (("flow", 300), ("old", 20), ("state", 5)):
                seconds = [round_number * 4000 + chance.randrange(3000) for _ in range(count)]
                values = [chance.choice(["on", 2.5, None]) if signal == "state" else n for n in seconds]
                await twins.take(entity, signal, zip(seconds, values, itertools.repeat(None)))
        await twins.run_due_steps() if round_number < 2 else None
        await twins.flush()
    rule = RetentionRule(attribute="old", raw="1d", tiers=[TierConfig("1m")])
    await Retention([rule], twins.maintenance, twins.stored.clock).apply()


async def test_each_step_may_be_the_last_before_a_kill(monkeypatch):
    for name in ("_ENTITIES_PER_STEP", "_CHUNKS_PER_STEP", "_PAGES_PER_STEP"):
        monkeypatch.setattr(distribution, name, 2)
    url, owner = new_database(), partial(shard_of, partitions=PARTITIONS)
    async with recorded(url) as twins:
        await fill(twins)
        expected, _ = await twins.store.read(contents, math.inf)
        assert twins.select("SELECT count(DISTINCT segment > 0) FROM history_blocks") == [(2,)]

    for steps in itertools.count(1):
        async with recorded(url) as twins:
            stores = [PostgresHistory(twins.stored.store, shard) for shard in range(PARTITIONS + 1)]
            reports = itertools.count(1)

            def report(_done, _total, reports=reports, steps=steps):
                if next(reports) == steps:
                    raise Killed

            try:
                await HistoryDistribution(stores, owner).run(report)
            except Killed:
                continue
            found = {}
            for shard, store in enumerate(stores):
                own, keys = await store.read(contents, math.inf)
                assert {owner("default", entity) for entity in keys} == {shard}
                assert {key // NUMBERS_PER_SHARD for each in keys.values() for key in each} == {shard}
                found |= own
            break
    assert steps > 4
    assert found == expected
