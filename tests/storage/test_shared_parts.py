"""Every store keeps a shared part for exactly as long as a page names it."""

import random

import pytest

from headrace.broker.persistence.journal import NEVER, JournalBatch, MessagePage
from tests.storage.test_contract import BROKER_SIDES, answer

PARTS = {bytes([number]) * 20: bytes([number]) * 500 for number in range(4)}


def kept_digests(backend):
    return {digest for (digest,) in backend.store.read("SELECT digest FROM broker_parts")}


@pytest.mark.parametrize("side", BROKER_SIDES, indirect=True)
async def test_parts_agree_with_a_model(side):
    chance, pages = random.Random(2), {}
    journal = side.backend.broker_journal()
    for step in range(60):
        batch, log, start = JournalBatch(), chance.randrange(2), chance.choice([0, max(step - 2, 0)])
        batch.removed.append((log, start, step))
        pages = {key: named for key, named in pages.items() if key[0] != log or key[1] < start}
        for log in chance.sample(range(2), chance.randrange(3)):
            page = MessagePage(log, step, 1, 1, chance.choice([NEVER, 5]), b"", b"rows")
            page.digests = chance.sample(sorted(PARTS), chance.randrange(3))
            pages[log, step] = {digest: PARTS[digest] for digest in page.digests}
            batch.parts |= pages[log, step]
            batch.added.append(page)
        journal.append(batch)
        if step % 25 == 24:
            journal = (await side.reopen()).broker_journal()
        expected = [named for key, named in sorted(pages.items()) if key[0] == log]
        [found] = await answer(journal.read, log, 0, 10**6)
        assert [page.parts for page in found] == expected
        [found] = await answer(journal.read, log, 0, 400)
        assert not any(page.parts for page in found[:-1])  # parts count towards the limit
        found, _ = await answer(journal.read_due, log, 0, 9, 10**6)
        assert all(page.parts == pages[log, page.first] for page in found)
        assert kept_digests(side.backend) == {digest for named in pages.values() for digest in named}
