"""One commit as an entry of the log: the calls that changed the owner's replica, to repeat on the others."""

import os
from pathlib import Path
from typing import Any

import msgspec

from headrace.broker.persistence.journal import JournalBatch, MessagePage
from headrace.storage.sqlite.journal import SqliteJournal
from headrace.storage.sqlite.sinks import SqliteSinkManifest
from headrace.storage.sqlite.store import SqliteStore

Call = list[Any]


class RecordingJournal(SqliteJournal):
    def __init__(self, store: SqliteStore, calls: list[Call]) -> None:
        super().__init__(store)
        self._calls = calls

    def append(self, batch: JournalBatch) -> None:
        parts = self.new_parts(batch)  # every replica has the others
        super().append(batch)
        if batch.records or batch.removed or batch.revised or batch.added:
            records = list(batch.records.items())
            call: Call = ["batch", records, batch.removed, _rows(batch.revised), _rows(batch.added)]
            if batch.parts:
                call += [parts, [page.digests for page in batch.added]]
            self._calls.append(call)


class RecordingManifest(SqliteSinkManifest):
    def __init__(self, store: SqliteStore, calls: list[Call]) -> None:
        super().__init__(store)
        self._calls = calls

    def opened(self, sink: str, number: int, paths: list[Path], first_offset: int) -> None:
        super().opened(sink, number, paths, first_offset)
        self._calls.append(["opened", sink, number, list(map(bytes, paths)), first_offset])

    def sealed(self, number: int, paths: list[Path], end_offset: int) -> None:
        super().sealed(number, paths, end_offset)
        self._calls.append(["sealed", number, list(map(bytes, paths)), end_offset])

    def revealed(self, number: int) -> None:
        super().revealed(number)
        self._calls.append(["revealed", number])

    def forget(self, number: int) -> None:
        super().forget(number)
        self._calls.append(["forget", number])


def encode(calls: list[Call]) -> bytes:
    return msgspec.msgpack.encode(calls)


def repeat(entry: bytes, journal: SqliteJournal, manifest: SqliteSinkManifest) -> None:
    for call in msgspec.msgpack.decode(entry):
        match call:
            case ["batch", records, removed, revised, added, *shared]:
                batch = JournalBatch()
                batch.records = {tuple(key): value for key, value in records}
                batch.removed = removed
                batch.revised, batch.added = (
                    [MessagePage(*row) for row in revised],
                    [MessagePage(*row) for row in added],
                )
                if shared:
                    batch.parts = shared[0]
                    for page, digests in zip(batch.added, shared[1], strict=True):
                        page.digests = digests
                journal.append(batch)
            case ["opened", sink, number, paths, first_offset]:
                manifest.opened(sink, number, _paths(paths), first_offset)
            case ["sealed", number, paths, end_offset]:
                manifest.sealed(number, _paths(paths), end_offset)
            case ["revealed", number]:
                manifest.revealed(number)
            case ["forget", number]:
                manifest.forget(number)
            case _:
                raise ValueError(f"the journal has an entry of the unknown kind {call[0]!r}")


def _rows(pages: list[MessagePage]) -> list[tuple[object, ...]]:
    return [(p.log, p.first, p.count, p.size, p.due_ms, p.states, p.messages) for p in pages]


def _paths(packed: list[bytes]) -> list[Path]:
    return [Path(os.fsdecode(path)) for path in packed]
