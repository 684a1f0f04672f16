"""Takes entries out of the stored journal. Each leaves a gap, so that all others keep their offsets."""

from collections.abc import Collection
from typing import Final

import msgspec

from headrace.core.turns import Turns
from headrace.twins.log.batches import ChangeBatch, ChangeBatchEncoder, JournalNotice, entries
from headrace.twins.log.changes import Change
from headrace.twins.log.journal import TwinJournal

_OWN_REGISTRATIONS: Final = "CR"  # they repeat an entity's id and its location


async def redact(journal: TwinJournal, namespace: str, ids: Collection[str] | None, before: int) -> int:
    """Erases the entries of `ids`, or of the whole namespace, below `before`. Returns their number."""
    needles = [each.encode() for each in ((namespace,) if ids is None else ids)]
    needles += [msgspec.json.encode(each.decode()) for each in needles if b'"' in each or b"\\" in each]

    def is_erased(entry: Change | JournalNotice) -> bool:
        if entry.namespace != namespace:
            return False
        if ids is None or entry.id in ids:
            return True
        is_own = isinstance(entry, JournalNotice) and _OWN_REGISTRATIONS in entry.topic.split()
        return is_own and names_any(msgspec.json.encode(entry), ids)

    count, offset, turns = 0, 0, Turns()
    while offset < before and (batches := await journal.read(offset)):
        for batch in batches:
            offset = batch.end
            if any(needle in batch.data for needle in needles):
                every = list(entries(batch, 0))
                kept = [(at, entry) for at, entry in every if at >= before or not is_erased(entry)]
                if len(kept) < len(every):
                    count += len(every) - len(kept)
                    journal.store.replace(batch._replace(data=_encoded(batch, kept)))
            await turns.give_way()
    return count


def names_any(document: bytes, ids: Collection[str]) -> bool:
    """Whether one of the ids is a whole string in that JSON."""
    return any(msgspec.json.encode(each) in document for each in ids)


def _encoded(batch: ChangeBatch, kept: list[tuple[int, Change | JournalNotice]]) -> bytes:
    writer = ChangeBatchEncoder()
    for offset, entry in kept:
        writer.add_gap(offset - batch.first - writer.width)
        if isinstance(entry, JournalNotice):
            writer.add_notice(entry)
            continue
        for item in entry.instances:
            if not item.is_new:  # the writer derives `is_new` from `created_at`
                item.created_at = 0
        writer.add_change(entry)
    return writer.encode()
