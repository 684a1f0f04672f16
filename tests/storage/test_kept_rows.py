import random

from headrace.storage.kept_rows import KeptRows


def test_a_row_is_the_last_one_given_and_the_kept_ones_follow_what_is_in_use():
    chance, kept, latest = random.Random(0), KeptRows(100_000, 5000), {}
    for first in (0, 1000):
        for step in range(30_000):
            key = "n", str(first + chance.randrange(1000))
            assert kept.get(key) in (None, latest.get(key))
            latest[key] = step, bytes(chance.randrange(400))
            kept.keep(key, latest[key])
            assert kept.get(key) in (None, latest[key])
        held = [int(key[1]) for key in latest if kept.get(key)]
        assert min(held) >= first
        assert 150 < len(held) < 300


def test_a_full_cache_holds_a_whole_batch_that_is_needed_soon():
    kept = KeptRows(100_000, 5000)
    for number in range(1000):
        kept.keep(("old", str(number)), (number, bytes(100)))
    batch = [("new", str(number)) for number in range(100)]
    for key in batch:
        kept.keep(key, (1, bytes(100)), is_needed_soon=True)
    assert all(map(kept.get, batch))
