"""Stores that earlier code wrote can still be read. `samples.py` says what is in them."""

import gzip
import json
import tarfile

import pytest

from tests.storage import sample_format_2, sample_site
from tests.storage.sample_places import PLACES, run_on_store
from tests.storage.samples import CONFIG, FOLDER, LOGIN, channel_to, session_on, twins_of
from tests.support.amqp import drain, receive, send
from tests.support.plain_mqtt import PlainMqtt
from tests.support.postgres import new_database
from tests.support.server import ServerProcess, run_headrace


def samples(ending):
    found = sorted(path.name for path in FOLDER.glob(f"format-*.{ending}"))
    assert found
    return pytest.mark.parametrize("sample", found)


def unpacked(sample, folder):
    (folder / "copy").write_bytes(gzip.decompress((FOLDER / sample).read_bytes()))
    return folder / "copy"


def config_of(sample):
    """The backup and the export of format 1 hold only `samples.fill`."""
    return CONFIG if sample in ("format-1.backup.gz", "format-1.export.gz") else sample_site.CONFIG


@samples("backup.gz")
def test_a_stored_sample_is_read_whole(tmp_path, sample):
    server = ServerProcess(tmp_path / "server", config_of(sample))
    run_headrace("restore", unpacked(sample, tmp_path), "--data", server.data).check_returncode()
    with server:
        check_sample(server, sample, "sqlite")


@samples("export.gz")
def test_an_exported_sample_is_imported_whole(tmp_path, sample):
    export, database = unpacked(sample, tmp_path), new_database()
    run_headrace("import", export, "--postgres", database, cwd=tmp_path).check_returncode()
    with ServerProcess(tmp_path / "server", config_of(sample), flags=("--postgres", database)) as server:
        check_sample(server, sample, "sqlite")


@samples("zip.gz")
def test_a_backup_of_postgres_or_a_cluster_is_restored_whole(tmp_path, sample):
    place = sample.split(".")[1]
    with PLACES[place](tmp_path / "nothing", tmp_path / "server", sample_site.CONFIG) as (server, _):
        run_on_store(server, "restore", unpacked(sample, tmp_path))
        with server:
            check_sample(server, sample, place)


@samples("tar.xz")
def test_a_site_that_was_killed_goes_on_where_it_was(tmp_path, sample):
    with tarfile.open(FOLDER / sample) as archive:
        archive.extractall(tmp_path, filter="data")
    place = sample.split(".")[1]
    with PLACES[place](tmp_path / "saved", tmp_path / "server", sample_site.CONFIG) as (server, _), server:
        check_sample(server, sample, place)


def check_sample(server, sample, place):
    """`place` is where the server that wrote the sample had its store."""
    version = sample.split(".")[0]
    if config_of(sample) is sample_site.CONFIG:
        with tarfile.open(FOLDER / f"{version}.{place}.tar.xz") as archive:
            sample_site.check(server, json.load(archive.extractfile("saved/answers.json")))
    if version != "format-1":
        sample_format_2.check(server)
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
