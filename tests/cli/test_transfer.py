"""`headrace export` and `headrace import`."""

import random

import apsw
import duckdb
import pytest

from headrace.storage.errors import StoreError
from headrace.storage.transfer import from_sqlite, records
from headrace.storage.transfer.file import read_export, write_export
from headrace.storage.transfer.to_postgres import import_records
from tests.support.amqp import amqp_channel, drain, new_queue, send
from tests.support.main_job import example_config, finish, history, start_replay
from tests.support.postgres import new_database, sql
from tests.support.server import run_headrace, wait_until
from tests.support.tenant import Tenant, done, point

START_S = 1_710_403_200
SAMPLE = [records.BrokerRecord("n", "kind", str(n), random.Random(n).randbytes(9)) for n in range(300)]
# The import builds these again, or the export reads them along with another table.
DERIVED = {"broker_messages", "broker_page_parts", "sqlite_sequence"}


def replay(server, path, rows):
    path.write_text("time,flow\n" + "".join(f"{START_S + row * 10},{row}\n" for row in rows))
    finish(start_replay(server, path, "north"))


def test_a_killed_servers_work_goes_on_in_postgres(start_server, tmp_path):
    config, file, url = example_config(), tmp_path / "all.export", new_database()
    config["routes"][1]["pipeline"][0]["aggregate"]["fn"].append("sum")
    server = start_server(config, env={"HEADRACE_POSTGRES": ""})
    subscription = {"id": "urn:x:s", "type": "Subscription", "entities": [{"type": "Valve"}]}
    subscription["notification"] = {"endpoint": {"uri": f"{server.url}/refuses"}}
    near = {"georel": "near;maxDistance==9", "geometry": "Point", "coordinates": "[8,47]", "q": "n>1"}
    with amqp_channel(server.amqp_port) as channel, Tenant(server.url) as tenant:
        queue = new_queue(channel)
        send(channel, queue, b"1", b"2")
        done(tenant.post("/subscriptions", json=subscription), 201)
        for n in (3, 1, 2):
            tenant.create(f"urn:x:{n}", "Valve", n=n, location=point(8, 47))
        replay(server, tmp_path / "first.csv", range(20))
        wait_until(lambda: len(history(server, "north").get("flow", ())) == 20)
        replay(server, tmp_path / "second.csv", range(20, 27))  # not folded, and its window stays open
        before = done(tenant.get("/entities", params=near | {"options": "sysAttrs"}), 200).json()
        server.kill()

        exported = run_headrace("export", file, "--data", server.data)
        assert "routes: 2, entities: 4" in exported.stdout, exported.stderr
        imported = run_headrace("import", file, "--postgres", url)
        assert imported.returncode == 0, imported.stderr
        assert "import into a new one" in run_headrace("import", file, "--postgres", url).stderr
        assert sql(url, "SELECT count(*) > 0 FROM headrace.twin_notifications") == [(True,)]
        server.flags = ["--postgres", url]
        server.start()

        assert [entity["id"] for entity in before] == ["urn:x:3", "urn:x:2"]
        assert tenant.get("/entities", params=near | {"options": "sysAttrs"}).json() == before
        done(tenant.get("/subscriptions/urn:x:s"), 200)
    with amqp_channel(server.amqp_port) as channel:
        assert drain(channel, queue) == [b"1", b"2"]
    replay(server, tmp_path / "third.csv", range(27, 36))
    wait_until(lambda: history(server, "north")["flow"][-1][1] == 35)
    assert history(server, "north") == {"flow": [(START_S + row * 10, row) for row in range(36)]}
    server.stop()
    archive = str(server.data / "archive" / "*.parquet")
    windows = duckdb.execute("SELECT aggSum FROM read_parquet(?) ORDER BY 1", [archive]).fetchall()
    assert windows == [(sum(range(row, row + 6)),) for row in range(0, 30, 6)]  # the last stays open

    embedded = apsw.Connection(str(server.data / "headrace.db"))
    tables = {name for (name,) in embedded.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    assert tables - DERIVED == set(from_sqlite._TABLES)


def test_a_file_that_is_cut_or_changed_anywhere_is_refused(tmp_path):
    path, chance = tmp_path / "file", random.Random(1)
    write_export(path, SAMPLE)
    whole = path.read_bytes()
    assert list(read_export(path)) == SAMPLE
    with pytest.raises(StoreError, match="exists"):
        write_export(path, [])
    cuts = [*range(40), *range(len(whole) - 20, len(whole)), *chance.sample(range(len(whole)), 50)]
    changed = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(30, len(whole) - 9, 23)]
    for spoiled in [*(whole[:cut] for cut in cuts), *changed, whole + whole]:
        path.write_bytes(spoiled)
        with pytest.raises(StoreError, match=r"is damaged|is not a file"):
            list(read_export(path))
    path.write_bytes(whole.replace(b"export 2", b"export 3", 1))
    with pytest.raises(StoreError, match="upgrade Headrace"):
        list(read_export(path))


async def test_an_import_that_fails_half_way_leaves_the_database_empty():
    def failing():
        yield from SAMPLE
        raise StoreError("cut short")

    url = new_database()
    with pytest.raises(StoreError, match="cut short"):
        await import_records(url, "server", failing())
    await import_records(url, "server", SAMPLE[:2])
    assert sql(url, "SELECT count(*) FROM headrace.broker_records") == [(2,)]
