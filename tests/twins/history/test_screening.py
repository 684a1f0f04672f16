"""A temporal `q` finds what the plain evaluator finds, in the head, in pages and in chunks."""

import random

import pytest

from headrace.twins.history import scan
from headrace.twins.history.answers import AnswerOptions
from headrace.twins.history.blocks import decode_block
from headrace.twins.history.window import parse_temporal_query
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.query.q import parse_q
from headrace.twins.query.q_match import compile_q
from tests.support.recorded_history import CALL, at, recorded

ODD_VALUES = [True, False, "7", "on", "off", [3, 900], 2**53 + 1, 10**30, -0.0, None]
ODD_VALUES += [{"@type": "Count", "@value": 900}, {"at": 900}, "2024-05-01T14:00:00+02:00"]
TERMS = [
    "{}>95",
    "{}>=99",
    "{}<1",
    "{}<=0",
    "{}==7",
    "{}==40..41",
    "{}==900",
    '{}=="7"',
    '{}==3,"on"',
    "{}==true",
]
TERMS += [
    "{}==false",
    '{}~="^of"',
    '{}>"on"',
    f"{{}}>{2**53}",
    "{}==2024-05-01T12:00:00Z",
    "{}!=7",
    "{}[at]>5",
]


async def found(twins, q, descending=False, **window):
    query, shape = (
        EntityQuery(q=parse_q(q, CORE), limit=1000),
        AnswerOptions(Rendering(CORE), Projection(), descending=descending),
    )
    window = parse_temporal_query(window)
    answer = await twins.history.query(CALL, query, window, shape)
    return [each["id"] for each in answer.documents]


def random_samples(chance, first, count):
    def value():
        is_odd = chance.random() < 0.2 / count
        return chance.choice(ODD_VALUES) if is_odd else chance.choice([level, level + chance.random()])

    level = chance.randrange(100)
    samples = [(second, value(), "GOOD") for second in range(first, first + count)]
    return [*samples, (first + count, chance.randrange(100), "BAD")] if chance.random() < 0.3 else samples


@pytest.mark.parametrize("seed", range(2))
async def test_a_q_finds_what_the_plain_evaluator_finds(store_place, seed):
    chance, written = random.Random(seed), {f"urn:x:{number}": {"a": [], "b": []} for number in range(90)}
    async with recorded(store_place) as twins:
        for first, share, count in ((0, 0.15, 300), (1000, 0.6, 2), (2000, 0.1, 2)):
            await twins.flush()  # so the last round stays in the head
            await twins.run_due_steps()
            for entity_id, signals in written.items():
                for signal in (each for each in signals if chance.random() < share):
                    samples = random_samples(chance, first, count)
                    signals[signal] += samples
                    await twins.take(entity_id, signal, samples)
        assert twins.select("SELECT count(DISTINCT segment > 0) FROM history_blocks") == [(2,)]

        def holds(term, signals, since):
            attributes = {
                CORE.expand(signal): [
                    {"type": "Property", "value": value} for second, value, _ in samples if second >= since
                ]
                for signal, samples in signals.items()
            }
            return compile_q(parse_q(term, CORE))({"attrs": attributes})

        for term in TERMS:
            one, other = term.format("a"), chance.choice(TERMS).format(chance.choice("ab"))
            for q in (one, f"{one};{other}", f"{one}|{other}"):
                since, descending = chance.choice([0, 100, 1001]), chance.random() < 0.5
                expected = [entity_id for entity_id, signals in written.items() if holds(q, signals, since)]
                window = {"timerel": "after", "timeAt": at(since)}
                assert await found(twins, q, descending, **window) == sorted(expected, reverse=descending), q


async def test_chunks_that_cannot_match_are_not_decoded(store_place, monkeypatch):
    async with recorded(store_place) as twins:
        for number in range(3):
            await twins.take(
                f"urn:x:{number}", "a", [(second, number * 10.0, "GOOD") for second in range(300)]
            )
        await twins.flush()
        await twins.run_due_steps()
        decoded = []
        monkeypatch.setattr(
            scan, "decode_block", lambda *block: decoded.append(block) or decode_block(*block)
        )
        assert (await found(twins, "a>20.5"), decoded) == ([], [])
        assert await found(twins, "a>=20") == ["urn:x:2"]
        assert len(set(decoded)) == 1


@pytest.mark.parametrize(("value", "quality"), [(900.0, "BAD"), ([3, 900], "GOOD")])
async def test_an_instance_that_a_chunks_summary_leaves_out_is_found(store_place, value, quality):
    async with recorded(store_place) as twins:
        await twins.take(
            "urn:x:1", "a", [*((second, 1.0, "GOOD") for second in range(300)), (300, value, quality)]
        )
        await twins.flush()
        await twins.run_due_steps()
        assert twins.select("SELECT segment FROM history_blocks") == [(0,)]
        assert await found(twins, "a>800") == ["urn:x:1"]


async def test_a_recent_match_ends_the_search(store_place, monkeypatch):
    async with recorded(store_place) as twins:
        samples = [(second, "running", "GOOD") for second in range(0, 4 * 3600, 10)]
        await twins.take("urn:x:1", "a", [*samples, (4 * 3600, "fault", "GOOD")])
        await twins.flush()
        await twins.run_due_steps()
        assert twins.rows("history_blocks") > 3
        decoded = []
        monkeypatch.setattr(
            scan, "decode_block", lambda *block: decoded.append(block) or decode_block(*block)
        )
        query = EntityQuery(q=parse_q('a=="fault"', CORE))
        assert (
            await twins.history.read_matches(CALL, query, parse_temporal_query({}), lambda each: len([*each]))
            == 1
        )
        assert len(decoded) == 1


async def test_a_reading_without_a_value_is_unequal_to_nothing(store_place):
    async with recorded(store_place) as twins:
        await twins.take("urn:x:1", "a", [(0, 90, "GOOD"), (1, None, "BAD")])
        await twins.take("urn:x:2", "a", [(0, 91, "GOOD")])
        assert await found(twins, "a!=90") == ["urn:x:2"]
        assert await found(twins, 'a.quality=="BAD"') == ["urn:x:1"]
        assert await found(twins, "a", timerel="after", timeAt=at(1)) == ["urn:x:1"]
