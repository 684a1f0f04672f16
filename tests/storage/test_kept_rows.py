import random

from headrace.storage.kept_rows import KeptRows, Row, key_of


def test_a_row_is_the_last_one_given_and_the_kept_ones_follow_what_is_in_use():
    chance, kept, latest = random.Random(0), KeptRows(100_000, 5000), {}
    for first in (0, 1000):
        for step in range(30_000):
            key = str(first + chance.randrange(1000))
            assert kept.get(key) in (None, latest.get(key))
            latest[key] = Row("default", key, step, bytes(chance.randrange(400)))
            kept.keep(key, latest[key])
            assert kept.get(key) in (None, latest[key])
        held = [int(key) for key in latest if kept.get(key)]
        assert min(held) >= first
        assert 150 < len(held) < 300


def test_a_full_cache_holds_the_batch_that_was_loaded_last():
    kept = KeptRows(100_000, 5000)
    keys = [str(number) for number in range(1000)]
    for number, key in enumerate(keys):
        kept.keep(key, Row("default", key, number, bytes(100)))
        assert all(map(kept.get, keys[max(number - 13, 0) : number + 1]))


def test_no_id_stands_for_another_tenants_entity():
    ids = ["urn:x:1", "a urn:x:1", "('a', 'urn:x:1')"]
    assert len({key_of(namespace, entity_id) for namespace in ("default", "a") for entity_id in ids}) == 6
