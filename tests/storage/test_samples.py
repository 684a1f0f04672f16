"""Stores that earlier code wrote can still be read. `samples.py` says what is in them."""

import gzip
import json
import tarfile

import pytest

from tests.storage import sample_site
from tests.storage.sample_places import PLACES
from tests.storage.samples import CONFIG, FOLDER, LOGIN, channel_to, session_on, twins_of
from tests.support.amqp import drain, receive, send
from tests.support.plain_mqtt import PlainMqtt
from tests.support.postgres import new_database
from tests.support.server import ServerProcess, run_headrace


def samples(ending):
    found = sorted(path.name for path in FOLDER.glob(f"format-*.{ending}"))
    assert found
    return pytest.mark.parametrize("sample", found)


@samples("backup.gz")
def test_a_stored_sample_is_read_whole(tmp_path, sample):
    backup = tmp_path / "backup"
    backup.write_bytes(gzip.decompress((FOLDER / sample).read_bytes()))
    server = ServerProcess(tmp_path / "server", CONFIG)
    run_headrace("restore", backup, "--data", server.data).check_returncode()
    with server:
        check_all_is_there(server)


@samples("export.gz")
def test_an_exported_sample_is_imported_whole(tmp_path, sample):
    export, database = tmp_path / "export", new_database()
    export.write_bytes(gzip.decompress((FOLDER / sample).read_bytes()))
    run_headrace("import", export, "--postgres", database, cwd=tmp_path).check_returncode()
    with ServerProcess(tmp_path / "server", CONFIG, flags=("--postgres", database)) as server:
        check_all_is_there(server)


@samples("tar.xz")
def test_a_site_that_was_killed_goes_on_where_it_was(tmp_path, sample):
    with tarfile.open(FOLDER / sample) as archive:
        archive.extractall(tmp_path, filter="data")
    saved, place = tmp_path / "saved", PLACES[sample.split(".")[1]]
    with place(saved, tmp_path / "server", sample_site.CONFIG) as (server, _), server:
        sample_site.check(server, json.loads((saved / "answers.json").read_text()))
        check_all_is_there(server)


def check_all_is_there(server):
    with channel_to(server) as channel, twins_of(server) as twins, session_on(server) as session:
        assert PlainMqtt(server.mqtt_port, LOGIN[0], "wrong").code != 0
        assert channel.basic_get("jobs", auto_ack=True)[1].headers == {"site": "weir"}
        send(channel, "", b"bound", exchange="orders")
        assert drain(channel, "jobs") == [b"plain", b"bound"]
        channel.basic_qos(prefetch_count=10)
        assert [each[2] for each in receive(channel, "log", 2, stream_offset="first")] == [b"one", b"two"]

        assert twins.get("/entities/urn:valve").json()["name"]["value"] == "Écluse"
        assert [each["value"] for each in twins.get("/temporal/entities/urn:pump").json()["flow"]] == [1, 2]
        assert twins.get("/entities?q=opening==30").json()[0]["opening"]["value"] == 30
        openings = twins.get("/temporal/entities/urn:valve").json()["opening"]
        assert [each["value"] for each in openings] == [10, 20, 30]
        assert twins.get("/subscriptions/urn:subscription").json()["status"] == "paused"
        assert twins.get("/csourceRegistrations/urn:source").is_success

        assert session.next().payload == b"while you were out"
        session.subscribe("state")
        assert session.next().payload == b"running"
        session.subscribe("sums")
        session.publish("pump", b'{"flow": 4}')
        assert b'"sum":7' in session.next().payload
    assert "Traceback" not in server.log()
