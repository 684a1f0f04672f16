"""A short, repeatable run of each fuzz target, with no need for atheris."""

import random

import pytest

from tests.fuzz.targets import TARGETS

RUNS = 300
AWKWARD = [
    b"\0",
    b"\xff\xff\xff\xff",
    b"\x80",
    b"-1",
    b"9" * 30,
    b"1e999",
    b"\\",
    b'"',
    b"#",
    b"(" * 80,
    b"\n",
]


def mutated(chance, seeds):
    data = bytearray(chance.choice(seeds))
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(data) + 1), chance.choice(seeds)
        start = chance.randrange(len(other))
        piece = chance.choice([chance.randbytes(1), chance.choice(AWKWARD), other[start : start + 12], b""])
        data[at : at + chance.choice([0, 1, len(piece)])] = piece
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_raises_nothing_unexpected(name):
    target, seeds = TARGETS[name]
    chance = random.Random(name)
    for data in [*seeds, *(mutated(chance, seeds) for _ in range(RUNS))]:
        try:
            target(data)
        except Exception as error:
            error.add_note(f"the input: {data!r}")
            raise


def test_the_http_seeds_get_past_the_parser():
    target, seeds = TARGETS["http_session"]
    assert [list(target(seed)) for seed in seeds] == [[404, 400], [200], [200], [426], [101], [101]]
