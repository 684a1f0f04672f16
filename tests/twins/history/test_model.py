"""Every way of reading history, against plain lists, while it is flushed, compacted, edited and crashed."""

import random
import statistics
from itertools import groupby, pairwise

import pytest

from headrace.core.calendars import Calendar
from headrace.core.functions import Functions
from headrace.core.reading import is_usable, numeric_value
from headrace.twins.history import compaction, service, writes
from headrace.twins.history.report import Report
from headrace.twins.history.window import TemporalQuery
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import unpack
from headrace.twins.query.entity_query import EntityQuery, Selector
from tests.support.recorded_history import CALL, START_S, at, recorded

IDS = ["urn:x:0", "urn:x:1", "urn:x:2"]
FUNCTIONS = ("count", "sum", "avg", "min", "max", "stddev")
ODD_VALUES = [None, "ERR", "9.5", "7", True, False, -0.0, 21, 21.0, [1, 2], {"a": "ü"}, "x" * 3000]
SPAN_S = 12_000


class Model:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.series = {}  # each a list of (second, value, quality), in the order of recording
        self.ids = {}

    def burst(self):
        chance = self.chance
        count, start = chance.choice([1, 3, 40, 300, 900]), chance.randrange(SPAN_S)
        order = chance.choice(["rising", "rising", "scattered", "stuck"])
        odd, bad = chance.choice([0, 0, 0.2]), chance.choice([0, 0, 0.3])
        value = chance.choice([lambda: chance.randrange(100), lambda: round(chance.gauss(20, 5), 2)])
        for number in range(count):
            second = {"rising": start + number, "stuck": start}.get(order, chance.randrange(SPAN_S))
            quality = chance.choice(["BAD", "Stale", "UNCERTAIN"]) if chance.random() < bad else None
            sample = chance.choice(ODD_VALUES) if chance.random() < odd else value()
            yield second, sample, "BAD" if sample is None else quality

    async def change(self, twins):
        chance, roll = self.chance, self.chance.random()
        name = entity_id, signal = chance.choice(IDS), chance.choice(["flow", "flow", "level"])
        attribute = CORE.expand(signal)
        if roll < 0.85 or name not in self.series:
            samples, replaces = list(self.burst()), chance.random() < 0.25
            await twins.take(entity_id, signal, samples, replaces)
            kept = self.series.setdefault(name, [])
            if replaces:
                latest = {sample[0]: sample for sample in samples}
                kept[:] = [sample for sample in kept if sample[0] not in latest]
                self.ids[name] = {
                    key: each for key, each in self.ids.get(name, {}).items() if each not in latest
                }
                samples = latest.values()
            kept += samples
        elif roll < 0.97 and len(self.series[name]) > 1:
            kept = self.series[name] = self.ordered(name)
            index = chance.randrange(len(kept))
            gone = (await twins.document(entity_id))[signal][index]["instanceId"]
            write = writes.TemporalWrite(
                writes.DELETE_INSTANCE, entity_id, attribute=attribute, instance_id=gone
            )
            await twins.history.write(CALL, write)
            del kept[index]
            self.ids.get(name, {}).pop(gone, None)
        else:
            await twins.history.write(
                CALL, writes.TemporalWrite(writes.DELETE_ATTRIBUTE, entity_id, attribute=attribute)
            )
            del self.series[name]
            self.ids.pop(name, None)

    def ordered(self, name, start=-1, end=10**9):
        return sorted(
            (each for each in self.series[name] if start <= each[0] < end), key=lambda each: each[0]
        )

    async def check(self, twins):
        chance = self.chance
        name = entity_id, signal = chance.choice(sorted(self.series))
        instances = (await twins.document(entity_id))[signal]
        assert [each["observedAt"] for each in instances] == [at(each[0]) for each in self.ordered(name)]
        ids = {
            each["instanceId"]: sample[0] for each, sample in zip(instances, self.ordered(name), strict=True)
        }
        assert len(ids) == len(instances)
        assert self.ids.get(name, {}).items() <= ids.items()
        self.ids[name] = ids

        start, end = sorted(chance.sample(range(-SPAN_S, 2 * SPAN_S), 2))
        inside, last = self.ordered(name, start, end), chance.choice([1, 50, 2000])
        window = {"timerel": "between", "timeAt": at(start), "endTimeAt": at(end)}
        newest = (await twins.document(entity_id, lastN=last, **window)).get(signal, [])
        assert [each["instanceId"] for each in newest] == [key for key in ids if start <= ids[key] < end][
            -last:
        ]

        query = EntityQuery([Selector(ids=[entity_id])], frozenset([CORE.expand(signal)]))
        bounds = None, (START_S + start) * 10**6, (START_S + end) * 10**6
        table = await twins.history.rows(CALL, query, TemporalQuery(*bounds), Report(), lambda table: table)
        assert repr(list(map(unpack, table.samples.values()))) == repr([each[1] for each in inside])

        width, every_quality = chance.choice([7, 600, 3600, 86_400]), chance.random() < 0.3
        window = TemporalQuery(*bounds, every_quality=every_quality)
        report = Report(Calendar(width * 10**6), Functions(FUNCTIONS))
        rows = [
            row
            async for table in twins.history.export(CALL, query, window, report)
            for row in zip(
                (table.times // 10**6).tolist(),
                *(each.values() for each in table.cells.values()),
                strict=True,
            )
        ]
        counted = [each for each in inside if each[1] is not None and (every_quality or is_usable(each[2]))]
        buckets = groupby(counted, lambda each: (START_S + each[0]) // width * width)
        assert rows == [pytest.approx((time, *figures(list(samples))), abs=1e-9) for time, samples in buckets]

        exported = [
            time
            async for table in twins.history.export(CALL, EntityQuery(), TemporalQuery(), Report())
            for time in table.times
        ]
        assert exported == sorted(
            (START_S + each[0]) * 10**6 for kept in self.series.values() for each in kept
        )


def figures(samples):
    numbers = [number for _, value, _ in samples if (number := numeric_value(value)) is not None]
    found = [function(numbers) if numbers else None for function in (sum, statistics.fmean, min, max)]
    return len(samples), *found, statistics.stdev(numbers) if len(numbers) > 1 else None


@pytest.mark.parametrize("seed", range(2))
async def test_history_agrees_with_lists(store_place, monkeypatch, seed):
    monkeypatch.setattr(service, "EXPORT_ROWS_PER_TABLE", 1500)
    monkeypatch.setattr(compaction, "_PAGES_PER_STEP", -1)  # so that a merge takes several steps
    model = Model(seed)
    chance, chunks = model.chance, []
    for _ in range(3):
        async with recorded(store_place) as twins:
            for _ in range(12):
                await model.change(twins)
                if chance.random() < 0.5:
                    await twins.flush()
                if chance.random() < 0.25:
                    await twins.run_due_steps(is_quiet=chance.random() < 0.5)
                if chance.random() < 0.25 and model.series:
                    await model.check(twins)
            await twins.take(IDS[0], "flow", [(0, 1, None)])
            model.series.setdefault((IDS[0], "flow"), []).append((0, 1, None))
            await model.check(twins)
            chunks = twins.select(
                "SELECT key_min, time_min, time_max FROM history_blocks WHERE segment = 0 ORDER BY 1, 2, 3"
            )
            assert all(one[0] != other[0] or one[2] <= other[1] for one, other in pairwise(chunks))
    assert chunks
