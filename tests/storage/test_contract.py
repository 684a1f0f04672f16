"""What every store promises the broker, the routes, the sinks and the twins. Each test runs on each side."""

import asyncio
import random
from pathlib import Path

import numpy as np
import pytest

from headrace.broker.persistence.journal import NEVER, JournalBatch, MessagePage
from headrace.sinks.files.manifest import ManifestEntry
from headrace.twins.history.blocks import encode_block
from headrace.twins.history.columns import columns_of
from headrace.twins.history.store import Bounds, EntityHistory, ShardState, Update
from headrace.twins.log import batches as twin_journal
from headrace.twins.state.store import EntityRow
from headrace.twins.subscriptions.notification_log import StoredRow
from tests.support.backends import BROKER_SIDES

# Too long for a PostgreSQL index even when compressed.
LONG = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyzé🜁", k=9000))
NAMES = ["", "a", "a\0b", "B", "é'\"\\", *(LONG + last for last in "abcd")]
SHAPE = b'{"type":"Property"}'


async def answer(read, *arguments):
    done = asyncio.get_running_loop().create_future()
    read(*arguments, lambda *found: done.set_result(found))
    return await done


def members(pages):
    return [(p.log, p.first, p.count, p.size, p.due_ms, p.states, p.messages) for p in pages]


def until_passed(pages, bytes_max):
    return [page for n, page in enumerate(pages) if sum(len(p.messages) for p in pages[:n]) < bytes_max]


def random_batch(chance, records, pages, ends):
    """Also applies it to the model."""
    batch = JournalBatch()
    for _ in range(3):
        key = chance.choice(NAMES[:3]), chance.choice(NAMES[:2]), chance.choice(NAMES)
        records[key] = batch.records[key] = chance.choice([None, b"", chance.randbytes(9)])
    log, start = chance.randrange(3), chance.randrange(200)
    batch.removed.append((log, start, chance.choice([start + 10] * 20 + [NEVER])))
    for key in [key for key in pages if key[0] == log and start <= key[1] < batch.removed[0][2]]:
        del pages[key]
    for key in chance.sample(sorted(pages), min(len(pages), 2)):
        revised = *key, 1, 2**40, chance.choice([NEVER, chance.randrange(20)]), chance.randbytes(3)
        batch.revised.append(MessagePage(*revised, b""))
        pages[key] = MessagePage(*revised, pages[key].messages)
    for log in chance.choices(range(3), k=3):
        due_ms, messages = (
            chance.choice([NEVER, chance.randrange(20)]),
            chance.randbytes(chance.randrange(1, 99)),
        )
        pages[log, ends[log]] = page = MessagePage(log, ends[log], 5, len(messages), due_ms, b"", messages)
        batch.added.append(page)
        ends[log] += 5
    return batch


@pytest.mark.parametrize("side", BROKER_SIDES, indirect=True)
async def test_the_brokers_journal_agrees_with_a_model(side):
    chance, records, pages, ends = random.Random(1), {}, {}, [0, 0, 0]
    journal = side.backend.broker_journal()
    for step in range(80):
        journal.append(random_batch(chance, records, pages, ends))
        if step % 30 == 29:
            journal = (await side.reopen()).broker_journal()
        log, offset, now_ms = chance.randrange(3), chance.randrange(max(ends)), chance.randrange(22)
        bytes_max = chance.choice([1, 150, 10**6])
        of_log = [pages[key] for key in sorted(pages) if key[0] == log]
        later = [page for page in of_log if page.first >= offset]
        holder = max([page.first for page in of_log if page.first <= offset], default=0)
        by_due = sorted((page for page in of_log if page.due_ms < NEVER), key=lambda page: page.due_ms)
        upcoming = [page for page in by_due if page.first >= offset]
        due = until_passed([page for page in upcoming if page.due_ms <= now_ms], bytes_max)

        [found] = await answer(journal.read, log, offset, bytes_max)
        assert members(found) == members(until_passed(later, bytes_max))
        [found] = await answer(journal.read_around, log, offset, bytes_max)
        assert members(found) == members(until_passed([p for p in of_log if p.first >= holder], bytes_max))
        found, following = await answer(journal.read_due, log, offset, now_ms, bytes_max)
        assert members(found) == members(due)
        assert following == next((page.due_ms for page in upcoming[len(due) :]), NEVER)
        [first] = await answer(journal.first_due_from, log, now_ms)
        assert first == next((page.first for page in by_due if page.due_ms >= now_ms), None)
        [found] = await answer(journal.page_headers, log, offset, 3)
        assert members(found) == [(*page[:5], b"", b"") for page in members(later[:3])]

    assert sorted(journal.records()) == sorted((*key, v) for key, v in records.items() if v is not None)
    summaries = journal.logs()
    assert len(summaries) == 3
    for log, summary in summaries.items():
        _, firsts, counts, sizes, dues, *_ = zip(
            *members(p for p in pages.values() if p.log == log), strict=True
        )
        assert (summary.first, summary.last_page, summary.due_ms) == (min(firsts), max(firsts), min(dues))
        assert (summary.count, summary.size) == (sum(counts), sum(sizes))


async def test_the_parts_of_one_turn_are_kept_or_lost_together(side):
    def parts(backend):
        return backend.broker_journal(), backend.routes(), backend.documents(), backend.entities()

    def write(value):
        batch = JournalBatch()
        batch.records["n", "kind", "key"] = value.encode()
        journal.append(batch)
        routes.append("r", "t", value.encode())
        documents.put("kind", "n", "d", {"value": value})
        entities.write([1], [EntityRow(1, "n", LONG + "\0", b"", value.encode())], [])

    journal, routes, documents, entities = parts(side.backend)
    write("kept")
    await side.committed()
    write("lost")
    assert routes.batches("r", "t") == [(1, b"kept"), (2, b"lost")]
    journal, routes, documents, entities = parts(await side.crash())
    assert list(journal.records()) == [("n", "kind", "key", b"kept")]
    assert routes.batches("r", "t") == [(1, b"kept")]
    assert list(documents.all("kind")) == [("n", "d", {"value": "kept"})]
    assert entities.read("n", LONG + "\0").body == b"kept"


async def test_route_state_is_kept_by_route_and_table(side):
    routes = side.backend.routes()
    positions = [routes.append(name, table, b"%d" % n) for name in NAMES for n, table in enumerate("tut")]
    assert positions == sorted(set(positions))
    for name in (*NAMES, NAMES[0]):
        routes.define(name, name.encode())
    routes.trim(NAMES[0], "t", positions[0], positions[2])
    routes.trim(NAMES[2], "t", positions[6] + 1, positions[8])
    routes.keep_tables(NAMES[1], ["u"])
    routes.define(NAMES[-2], None)
    routes = (await side.reopen()).routes()
    order = [*NAMES[1:-2], NAMES[-1], NAMES[0]]
    assert list(routes.definitions().items()) == [(name, name.encode()) for name in order]
    tables = [tuple([batch for _, batch in routes.batches(name, table)] for table in "tu") for name in NAMES]
    whole = [b"0", b"2"], [b"1"]
    assert tables == [([b"2"], [b"1"]), ([], [b"1"]), *[whole] * 5, ([], []), whole]
    assert routes.append("new", "t", b"") > positions[-1]


@pytest.mark.parametrize("side", BROKER_SIDES, indirect=True)
async def test_the_manifest_follows_each_file(side):
    manifest = side.backend.sink_manifest()
    paths = [side.folder / "archive" / "é.parquet", Path("/elsewhere/\udcff")]
    for number, sink in enumerate(["a", "a", "a", "a", LONG, "done"]):
        assert manifest.next_number() == number
        manifest.opened(sink, number, paths[:1], number * 10)
    for number in (0, 1, 5):
        manifest.sealed(number, paths, 2**62)
    manifest.revealed(0)
    manifest.revealed(5)
    manifest.forget(3)
    manifest = (await side.reopen()).sink_manifest()
    assert manifest.finished("a") == [ManifestEntry(0, paths, True)]
    assert manifest.unfinished("a") == [ManifestEntry(2, paths[:1], False), ManifestEntry(1, paths, True)]
    assert sorted(manifest.sinks_with_unfinished()) == sorted(["a", LONG])


async def test_documents_stay_in_the_order_of_their_creation(side):
    documents = side.backend.documents()
    for name in NAMES:
        documents.put("one", name, name, {"n": 1})
    documents.put("other", "", "", {})
    documents.put("one", "a", "a", {"\0": 10**40})
    documents.delete("one", "", "")
    found = list((await side.reopen()).documents().all("one"))
    assert found == [("a", "a", {"\0": 10**40}), *((name, name, {"n": 1}) for name in NAMES[2:])]


async def test_notifications_are_read_and_removed_by_position(side):
    store = side.backend.notifications()
    rows = [StoredRow(at, "a b", f"id{at}", at * 10, "why", "no" * (at == 7), b"0123") for at in (2, 3, 7)]
    for row in rows:
        store.add(row)
    assert await store.read([7, 2]) == [rows[0], rows[2]]
    store.remove([3, 4])
    store = (await side.reopen()).notifications()
    assert list(store.row_headers()) == [(2, "a b", 20, "why", False, 4), (7, "a b", 70, "why", True, 4)]


async def test_the_twins_journal_is_read_anywhere_and_trimmed_from_its_start(side):
    async def read(offset, count_max=1):
        answers = asyncio.Queue()
        journal.read(offset, count_max, answers.put_nowait)
        return await answers.get()

    async def trim(*limits):
        while journal.trim(*limits):
            pass
        await side.committed()
        await read(0)

    journal = side.backend.twin_journal()
    assert (journal.first_batch(), journal.last_batch(), journal.flushed_before()) == (None, None, 0)
    batches = [twin_journal.ChangeBatch(n * 3, n * 3 + 3, n, n * 10 + 10, b"%d" % n) for n in range(100)]
    for batch in batches:
        journal.append(batch)
    journal.set_flushed_before(30)
    for _ in range(2):
        assert [await read(n) for n in range(301)] == [*([b] for b in batches for _ in range(3)), []]
        assert (await read(4, 10), await read(290, 10)) == (batches[1:11], batches[96:])
        journal = (await side.reopen()).twin_journal()
    assert (journal.last_batch(), journal.flushed_before()) == (batches[-1], 30)
    for limits, first in [((300, 0, 0), 0), ((31, 99, 0), 10), ((300, 20, 0), 20), ((300, 0, 300), 30)]:
        await trim(*limits)
        assert [journal.first_batch()] == await read(0) == [batches[first]]
    await trim(299, 100, 0)
    journal.trim(300, 100, 0)  # it grows while its last batch goes
    large = [
        twin_journal.ChangeBatch(300 + n, 301 + n, 100, (n + 1) << 17, bytes(1 << 17)) for n in range(20)
    ]
    for batch in large:
        journal.append(batch)
    await trim(300, 100, 0)
    await read(0)
    assert [journal.first_batch()] == await read(0, 10) == large[:1]
    assert await read(318, 10) == [large[18]]
    await trim(320, 101, 0)
    assert (journal.first_batch(), journal.last_batch(), await read(0)) == (None, None, [])


async def test_histories_come_in_the_order_of_their_ids(side):
    history, ids = side.backend.history(), sorted(NAMES[1:])
    for namespace in ("n", "m", "o"):
        for number, entity_id in enumerate(ids):
            record = EntityHistory(entity_id, ["Even" if number % 2 == 0 else LONG], 1, 2)
            history.apply(Update(entities={(namespace, entity_id): record}))
    history.apply(Update(entities={("m", "a"): None}))

    async def listed(*arguments):
        return await history.read(lambda reader: [each.id for each in reader.entities(*arguments)], 60)

    assert await listed("n", None, (), "", False) == ids
    assert await listed("m", ["a"], (), "", False) == []
    assert await listed("n", None, ["Even"], "", True) == ids[::2][::-1]
    assert await listed("n", [LONG + "b", "absent"], (), "", False) == [LONG + "b"]
    for index, after in enumerate(ids, 1):
        assert await listed("n", None, (), after, False) == ids[index:]
    passed = [("n", "")]
    while found := await history.read(lambda reader, last=passed[-1]: reader.entities_after(*last, 3), 60):
        passed += [(namespace, record.id) for namespace, record in found]
    assert sorted(passed[1:]) == [(namespace, entity_id) for namespace in "no" for entity_id in ids]


def block_of(number, segment, keys, times, stamp):
    count = len(times)
    return encode_block(
        number, segment, columns_of(np.array(keys), times, [stamp] * count, times, [SHAPE] * count)
    )


async def test_blocks_are_found_by_key_time_and_stamp(side):
    chunks = [
        block_of(n, 0, [7, 7], times, n) for n, times in enumerate([[-10, 5], [5, 5], [5, 9], [20, 30]], 1)
    ]
    others = [
        block_of(5, 0, [9], [6], 5),
        block_of(6, 1, [3, 8], [6, 7], 6),
        block_of(7, 2, [1, 2], [0, 1], 7),
    ]
    side.backend.history().apply(Update(ShardState(5, 9, 7), added=chunks[::-1] + others))
    history = (await side.reopen()).history()

    async def found(method, *arguments):
        return await history.read(
            lambda reader: [each.id for each in getattr(reader, method)(*arguments)], 60
        )

    assert await history.read(lambda reader: reader.state(), 60) == ShardState(5, 9, 7)
    assert await found("chunks", 7, Bounds(5, 20)) == [1, 2, 3]
    assert await found("chunks", 7, Bounds(12, 21), True) == [4, 3, 2]
    assert await found("chunks", 7, Bounds(stamped_from=3)) == [3, 4]
    assert sorted(await found("chunks_of", [7, 8, 9], Bounds(25, 26), 10)) == [4, 5]
    assert await found("pages", 4, 5, Bounds()) == await found("pages", 0, 9, Bounds(2, 7)) == [6]
    assert await found("pages_of", [1, 2], 5) == [7, 6]
    assert sorted(await found("stamped_before", 3, 0, 10)) == [1, 2]
    history.apply(Update(removed=[1, 7]))
    assert await history.read(lambda reader: reader.data([1, 2]), 60) == {2: chunks[1].data}
    assert await history.read(lambda reader: reader.segments(), 60) == [(1, 2, 2)]
