"""What PostgreSQL does itself for history: it aggregates, and it drops whole partitions."""

import random

import psycopg
import pytest

from headrace.twins.history.aggregation import summaries
from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import Evolution, SeriesHead
from headrace.twins.history.remote import NOTHING_REMOTE
from headrace.twins.history.scan import Scanner
from headrace.twins.history.selection import Found
from headrace.twins.history.window import FAR_PAST, METHODS, parse_temporal_query
from headrace.twins.times import format_instant
from tests.support.backends import Side
from tests.support.postgres import sql

DAY_US = 86_400_000_000
OBSERVED = b'{"type":"Property","observedAt":-1}'
IN_SQL = {
    "integers": lambda chance: (chance.choice([0, 1, -7, 2**53]), OBSERVED),
    "fractions": lambda chance: (1e6 + chance.random(), OBSERVED),
    "both": lambda chance: (chance.choice([1, 2.5, 1e-100, -0.0]), OBSERVED),
}
NOT_IN_SQL = {
    "extremes": lambda chance: (chance.choice([1.0, 1e300, 1e-300, 2**62 + 1]), OBSERVED),
    "with text": lambda chance: (chance.choice([1, 2, True, "a\0"]), OBSERVED),
    "with deletions": lambda chance: (1, chance.choice([OBSERVED, b'{"type":"Property","deletedAt":1}'])),
}
PERIODS = [None, "PT0.001S", "PT7H", "P10D", "P1M", "P1Y1M1DT1H", "P9000Y", "P999999D"]


@pytest.fixture
async def postgres(tmp_path):
    async with Side("postgres", tmp_path) as side:
        yield side


def chunk_of(samples, stamp):
    chunk = Chunk()
    for number, (time, (value, shape)) in enumerate(samples):
        chunk.add(time, stamp + number, value, shape)
    return chunk


def random_window(chance):
    members = {"aggrMethods": [method for method in METHODS if method != "distinctCount"]}
    members["aggrPeriodDuration"] = chance.choice(PERIODS)
    if relation := chance.choice([None, "before", "after", "between"]):
        start, end = sorted(format_instant(chance.randrange(-200, 200) * DAY_US) for _ in "ab")
        members |= {"timerel": relation, "timeAt": start, "endTimeAt": end}
    return parse_temporal_query(members)


@pytest.mark.parametrize("kind", [*IN_SQL, *NOT_IN_SQL])
async def test_aggregates_agree_with_the_plain_ones(postgres, monkeypatch, kind):
    chance, history, now = random.Random(kind), postgres.backend.history(), postgres.clock.now_ms() * 1000
    sample, head = (IN_SQL | NOT_IN_SQL)[kind], SeriesHead("a", None, 1)
    for age in range(4, 0, -1):
        samples = [(chance.randrange(-800, 800) * DAY_US // 4, sample(chance)) for _ in range(60)]
        chunk = chunk_of(samples, now - age * DAY_US)
        chunk.first_number = (4 - age) * 60
        history.put_chunks([(1, chunk)])

    def table(found, window):
        return [[each.start, each.end, *map(each.result, window.methods)] for each in found]

    def compare(reader):
        window, oldest = random_window(chance), chance.choice([0, now - 3 * DAY_US + 30])
        scanner = Scanner(reader, now, oldest, float("inf"))
        found = Found(scanner, [Evolution("e", [], 0, 0, series=[head])], window, NOTHING_REMOTE)
        start = chance.choice([window.start, 0]) if window.period else window.start
        expected = table(summaries(found.newest(head), start, window.end, window.period, ()), window)
        with monkeypatch.context() as patch:
            if kind in IN_SQL:
                patch.delattr(Scanner, "batches")
            actual = table(found.summaries(head, window, start), window)
        assert [row[:3] for row in actual] == [row[:3] for row in expected], window
        assert actual == expected or actual == [pytest.approx(row, rel=1e-7) for row in expected], window
        if kind == "integers":  # their sums are exact, and stay integers
            assert [repr((row[3], row[5], row[8])) for row in actual] == [
                repr((row[3], row[5], row[8])) for row in expected
            ]
        return len(expected), start == FAR_PAST

    outcomes = [await history.read(compare, 60) for _ in range(50 if kind in IN_SQL else 15)]
    assert max(outcomes)[0] > 20 and any(is_open for _, is_open in outcomes)


async def test_retention_drops_partitions_and_does_not_wait_for_a_reader(postgres):
    def partitions():
        return len(sql(postgres.url, "SELECT 1 FROM pg_tables WHERE tablename ~ '^history_chunks_'"))

    history, now = postgres.backend.history(), postgres.clock.now_ms() * 1000
    for age in (9, 6, 3):
        history.put_chunks([(age, chunk_of([(0, (1, OBSERVED))], now - age * DAY_US))])
    await postgres.committed()
    with psycopg.connect(postgres.url) as reader:
        reader.execute("SELECT count(*) FROM headrace.history_chunks")
        history.put_chunks([(0, chunk_of([(0, (1, OBSERVED))], now))])
        assert not history.sweep(now - 4 * DAY_US)
        await postgres.committed()
        assert partitions() == 4
    history = (await postgres.reopen()).history()
    while history.sweep(now - 4 * DAY_US):
        await postgres.committed()
    assert partitions() == 2
    assert sql(postgres.url, "SELECT series FROM headrace.history_chunks ORDER BY 1") == [(0,), (3,)]
