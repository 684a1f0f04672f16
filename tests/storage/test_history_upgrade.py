"""History's checksums, and its move from format 1 when that is interrupted."""

import json
import tarfile
from contextlib import suppress

import apsw
import pytest

from headrace.storage import format_1_history
from headrace.storage.errors import StoreError
from headrace.storage.postgres.migrations import migrate
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress
from headrace.storage.sqlite import migrations
from headrace.storage.sqlite.backup import verify
from headrace.storage.transfer.from_sqlite import stored_records
from tests.storage import sample_site
from tests.storage.sample_places import PLACES
from tests.storage.samples import FOLDER
from tests.support.recorded_history import recorded


class Killed(Exception):
    pass


@pytest.mark.parametrize("place", ["sqlite", "postgres"])
async def test_an_upgrade_that_is_killed_at_every_step_keeps_every_instance(tmp_path, monkeypatch, place):
    reports = []

    def report(progress, done, total):
        if progress._step == "history":
            reports.append(done)
            if len(reports) % 2 == 0:  # one step is committed, and the next is not
                raise Killed

    async def upgrade(server):
        if place == "sqlite":
            db = apsw.Connection(str(server.data / "headrace.db"))
            try:
                return migrations.migrate(db)
            finally:
                db.close()
        session = await PostgresSession.connect(server.flags[1])
        try:
            await migrate(session)
        except Killed:
            await session.ask("SELECT pg_advisory_unlock_all()")
            raise
        finally:
            session.close()

    monkeypatch.setattr(Progress, "report", report)
    monkeypatch.setattr(format_1_history, "_ENTITIES_PER_STEP", 2)
    monkeypatch.setattr(format_1_history, "_CHUNKS_PER_STEP", 3)
    with tarfile.open(FOLDER / f"format-1.{place}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with PLACES[place](tmp_path / "saved", tmp_path / "server", sample_site.CONFIG) as (server, _):
        while True:
            with suppress(Killed):
                await upgrade(server)
                break
        assert len(reports) > 10
        with server:
            sample_site.check(server, json.loads((tmp_path / "saved" / "answers.json").read_text()))


async def test_verify_and_export_find_a_change_in_any_column_of_history(tmp_path):
    async with recorded(tmp_path) as twins:
        for count in (300, 3):  # a chunk, and then a page
            await twins.add((second, second / 2) for second in range(count))
            await twins.flush()
            await twins.run_due_steps()
    verify(tmp_path)
    db = apsw.Connection(str(tmp_path / "headrace.db"))
    columns = [
        ("history_blocks", name)
        for (name,) in db.execute("SELECT name FROM pragma_table_info('history_blocks')")
    ]
    for table, column in [*columns[1:], ("history_entities", "record"), ("history_state", "state")]:
        for row, value in db.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
            changed = value ^ 1 if isinstance(value, int) else bytes([(value or b"\0")[0] ^ 1]) + value[1:]
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (changed, row))
            with pytest.raises(StoreError, match="1 parts of history do not match"):
                verify(tmp_path)
            with pytest.raises(StoreError, match="does not match its checksum"):
                list(stored_records(tmp_path))
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (value, row))
    verify(tmp_path)
    db.close()
