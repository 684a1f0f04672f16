"""History's functions against pandas, wherever the samples lie: in the head, in pages or in chunks."""

import json
import random

import msgspec
import pandas as pd
import pytest

from headrace.api.management.history_formats import whole_answer
from headrace.api.management.history_query import ExportQuery, interpreted
from headrace.twins.history import scan, service
from headrace.twins.history.answers import AnswerOptions
from headrace.twins.history.blocks import decode_block
from headrace.twins.history.config import RetentionRule
from headrace.twins.history.retention import Retention
from headrace.twins.history.window import parse_temporal_query
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering
from headrace.twins.query.entity_query import EntityQuery, Selector
from tests.support import pandas_figures as reference
from tests.support.pandas_figures import NUMERIC, ZONE, assert_agrees, edges, expected
from tests.support.recorded_history import CALL, START_S, recorded
from tests.support.tenant import PUMP


async def take(twins, entity_id, signal, frame):
    samples = [
        (int(time.timestamp()) - START_S, value, "GOOD" if good else "BAD")
        for time, value, good in zip(frame.time, frame.value.tolist(), frame.good, strict=True)
    ]
    await twins.take(entity_id, signal, samples)


async def report(twins, entity_id, signal, is_export=False, **params):
    """Rows by their time in Unix milliseconds."""
    query = msgspec.convert({name: each for name, each in params.items() if each is not None}, ExportQuery)
    asked = (
        CALL,
        EntityQuery([Selector(ids=[entity_id])], frozenset([CORE.expand(signal)])),
        *interpreted(query, 0),
    )
    if is_export:
        answers = [whole_answer(table, "json") async for table in twins.history.export(*asked)]
    else:
        answers = [await twins.history.rows(*asked, lambda table: whole_answer(table, "json"))]
    rows = [row for answer in answers for row in json.loads(answer)]
    return {int(pd.Timestamp(row["time"]).timestamp() * 1000): row for row in rows}


async def test_every_function_agrees_with_pandas_over_both_clock_changes(store_place):
    async with recorded(store_place) as twins:
        for change in reference.CLOCK_CHANGES:
            for signal, frame in reference.recordings(change).items():
                await take(twins, f"urn:x:{change}", signal, frame)
            await twins.flush()
        await twins.run_due_steps()
        assert twins.select("SELECT DISTINCT segment FROM history_blocks") == [(0,)]
        for change in reference.CLOCK_CHANGES:
            for index, (signal, frame) in enumerate(reference.recordings(change).items()):
                names = NUMERIC + ",timeInState" * (signal == "Occupancy")
                rollover = reference.ROLLOVER if signal == "counter" else None
                for turn, (bucket, offset, frequency) in enumerate(reference.CALENDARS):
                    gap = None if (index + turn) % 2 or bucket == "1mo" else "1h"
                    options = {"timezone": ZONE, "offset": offset, "maxGap": gap, "rollover": rollover}
                    rows = await report(twins, f"urn:x:{change}", signal, bucket=bucket, fn=names, **options)
                    wanted = expected(frame, edges(frame.time, frequency, offset), gap, rollover)
                    if bucket == "1mo":  # November has not ended by the store's clock
                        wanted, rows = wanted[:1], dict(list(rows.items())[:1])
                    assert_agrees(rows, wanted, names.split(","))


def random_frame(chance, count):
    gaps = [chance.choice([0, 1, 1, 1, 2, 9]) if chance.random() < 0.998 else 9000 for _ in range(count)]
    seconds = pd.Series(gaps).cumsum() + START_S - 10 * 86_400
    values = [chance.choice([0, 1, 1, 1, 5, 90]) for _ in range(count)]
    good = [chance.random() < 0.97 for _ in range(count)]
    return pd.DataFrame({"time": pd.to_datetime(seconds, unit="s", utc=True), "value": values, "good": good})


@pytest.mark.parametrize("seed", range(2))
async def test_any_range_agrees_whether_read_whole_or_exported_in_parts(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(service, "EXPORT_ROWS_PER_TABLE", 3)
    chance, names = random.Random(seed), NUMERIC + ",timeInState"
    frame = random_frame(chance, 6000)
    is_late = (frame.index % 40 == 7) & ~frame.time.duplicated(keep=False) & (frame.index < 2500)
    async with recorded(tmp_path) as twins:
        await take(twins, PUMP, "flow", frame[~is_late][:5000])
        await twins.flush()
        await twins.run_due_steps()
        await take(twins, PUMP, "flow", frame[is_late])
        await twins.flush()
        await take(twins, PUMP, "flow", frame[~is_late][5000:])
        for bucket, gap, rollover in (("1h", None, None), ("2h", "5s", 100), ("20m", "1h", None)):
            bounds = pd.date_range(
                frame.time.min().floor("D"), frame.time.max().ceil("D"), freq=pd.Timedelta(bucket)
            )
            bounds = bounds[bounds > frame.time.min()][chance.randrange(3) :][:14]
            span = {"from": bounds[0].isoformat(), "to": bounds[-1].isoformat()}
            options = {"bucket": bucket, "fn": names, "maxGap": gap, "rollover": rollover, **span}
            for is_export in (False, True):
                rows = await report(twins, PUMP, "flow", is_export, **options)
                assert_agrees(rows, expected(frame, bounds, gap, rollover), names.split(","))
            for fill in ("previous", "linear"):
                whole = await report(twins, PUMP, "flow", fill=fill, **options)
                assert await report(twins, PUMP, "flow", True, fill=fill, **options) == whole
                assert len(whole) == len(bounds) - 1


async def test_a_long_range_reads_summaries_for_all_but_percentiles(tmp_path, monkeypatch):
    first = 2800 - 30 * 86_400  # a whole hour
    async with recorded(tmp_path) as twins:
        states = [(first + s, "RUN" if s % 600 < 150 else "IDLE", None) for s in range(0, 6 * 3600, 10)]
        await twins.take(PUMP, "mode", states)
        await twins.take(PUMP, "total", [(second, (second - first) / 10, None) for second, *_ in states])
        await twins.flush()
        await twins.run_due_steps()
        decoded = []
        monkeypatch.setattr(scan, "decode_block", lambda *block: decoded.append(1) or decode_block(*block))
        options = {"bucket": "3h", "offset": "2h", "maxGap": "10s"}
        modes = await report(twins, PUMP, "mode", fn="timeInState,changes,first,last", **options)
        assert [(row["value"], row["changes"], row["first"], row["last"]) for row in modes.values()] == [
            ({"IDLE": 2.25, "RUN": 0.75}, changes, "RUN", "IDLE") for changes in (35, 36)
        ]
        totals = await report(twins, PUMP, "total", fn="increase,twavg,stddev", rollover=5000, **options)
        assert [(row["increase"], row["twavg"]) for row in totals.values()] == [(1079, 539.5), (1080, 1619.5)]
        assert not decoded


async def test_figures_stay_the_same_as_samples_move_through_tiers(store_place):
    change, names = reference.CLOCK_CHANGES[1], NUMERIC.replace("median,p95,", "")
    frames = reference.recordings(change)
    tiers = [{"bucket": "15m", "keep": "17d"}, {"bucket": "1h"}]  # the clocks changed 16 days ago
    rules = msgspec.convert([{"raw": "15d", "tiers": tiers}], list[RetentionRule])
    async with recorded(store_place) as twins:
        retention = Retention(rules, twins.maintenance, twins.stored.backend.gate.clock)
        for is_late in (False, True):  # three hours come after the rest was rolled up
            for signal, frame in frames.items():
                await take(
                    twins, PUMP, signal, frame[((frame.index >= 2300) & (frame.index < 2480)) == is_late]
                )
            if not is_late:
                assert (await retention.apply()).rolled_up > 10_000
        for _ in range(2):
            for signal, frame in frames.items():
                own = names + ",timeInState" * (signal == "Occupancy")
                rollover = reference.ROLLOVER if signal == "counter" else None
                bounds = edges(frame.time, "8h", "6h")[1:]
                options = {"bucket": "8h", "offset": "6h", "timezone": ZONE, "from": bounds[0].isoformat()}
                rows = await report(twins, PUMP, signal, fn=own, maxGap="10m", rollover=rollover, **options)
                assert_agrees(rows, expected(frame, bounds, "10m", rollover), own.split(","))
            await retention.apply()

        # Buckets that cut those of a tier, or are shorter, keep every total.
        frame = frames["CO2"]
        for options in ({"bucket": "1d", "timezone": "Asia/Kathmandu"}, {"bucket": "7m"}):
            rows = await report(twins, PUMP, "CO2", fn="count,integral,median", maxGap="10m", **options)
            assert sum(row["count"] for row in rows.values()) == frame.good.sum()
            integral = expected(frame, edges(frame.time, "D"), "10m").integral.sum()
            assert sum(row["integral"] or 0 for row in rows.values()) == pytest.approx(integral)
            assert max(row["coverage"] for row in rows.values()) <= 1
            assert next(iter(rows.values()))["median"] is None
        first = frame[frame.good & (frame.time < frame.time.min().ceil("h"))]
        for layout, name in (("long", "value"), ("wide", "CO2")):
            samples = await report(twins, PUMP, "CO2", True, layout=layout)
            assert next(iter(samples.values()))[name] == pytest.approx(first.value.mean())
        aggregated = {"aggrMethods": "totalCount,max", "timerel": "after", "timeAt": "2023-01-01T00:00:00Z"}
        shape = AnswerOptions(Rendering(CORE), Projection(), "aggregatedValues")
        [document] = (
            await twins.history.retrieve(CALL, PUMP, parse_temporal_query(aggregated), shape)
        ).documents
        assert document["CO2"]["totalCount"][0][0] == frame.good.sum()
