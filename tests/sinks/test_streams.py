"""What feeds a sink, what happens when its buffer is full, and changing sinks live."""

import json

import httpx
import pytest

from tests.support.server import wait_until
from tests.support.sinks import amqp, append, config, files, longs, publish, rows, update

FILE = {"type": "file", "dir": "archive"}


def test_a_small_buffer_closes_files_early_instead_of_blocking_for_ever(start_server):
    server = start_server(config(FILE | {"rollEverySecs": 0}, buffer={"maxDiskBytes": 20_000}, batch={}))
    publish(server, *map(update, range(300)))
    wait_until(lambda: len(longs(server.data / "archive")) >= 250)
    server.stop()
    assert longs(server.data / "archive") == list(range(300))


@pytest.mark.parametrize("policy", ["block", "dropOldest", "rejectNew"])
def test_a_full_buffer_follows_its_policy(start_server, policy):
    buffer = {"maxDiskBytes": 10_000, "onFull": policy}
    server = start_server(config(FILE, buffer=buffer, delivery={"backoffMaxMs": 50}))
    archive = server.data / "archive"
    archive.touch()
    for start in range(0, 200, 10):
        publish(server, *map(update, range(start, start + 10)))
    server.stop()
    archive.unlink()
    server.start()
    wait_until(lambda: len(longs(archive)) > (170 if policy == "block" else 0))
    server.stop()
    found = longs(archive)
    assert found == list(range(found[0], found[-1] + 1))
    assert (found[0] == 0, found[-1] == 199) == (policy != "dropOldest", policy != "rejectNew")


def test_a_clients_stream_is_read_from_its_start_and_again_when_it_is_made_anew(start_server):
    server = start_server()
    append(server, "log", update(1))
    sink = {"name": "out", "source": "log", "sink": FILE | {"maxFileBytes": 1}, "batch": {"maxLatencyMs": 0}}
    assert server.reload({"streams": [sink]})
    wait_until(lambda: longs(server.data / "archive") == [1])
    with amqp(server) as connection:
        connection.channel().queue_delete("log")
    append(server, "log", update(2), update(3))
    wait_until(lambda: longs(server.data / "archive") == [1, 2, 3])


def test_a_sink_does_not_take_over_a_clients_stream(start_server):
    server = start_server()
    append(server, "out", update(1))
    assert not server.reload(config(FILE))
    assert "add `source: out`" in server.log()


def test_the_twins_changes_can_be_archived(start_server):
    server = start_server(
        {"streams": [{"name": "out", "source": "Entities", "sink": FILE | {"mode": "raw"}}]}
    )
    entity = {"id": "urn:ngsi-ld:Pump:1", "type": "Pump", "flow": {"type": "Property", "value": 1}}
    httpx.post(f"{server.url}/ngsi-ld/v1/entities", json=entity).raise_for_status()
    httpx.delete(f"{server.url}/ngsi-ld/v1/entities/{entity['id']}").raise_for_status()
    server.stop()
    server.start().stop()
    changes = [json.loads(row["payload"]) for row in rows(server.data / "archive")]
    assert [change["id"] for change in changes] == [entity["id"]] * 2


def test_a_reload_adds_changes_and_removes_sinks_and_loses_nothing(start_server):
    server = start_server(config(FILE))
    publish(server, update(1))
    copied = config(FILE)
    copied["streams"].append({"name": "copy", "source": "out", "sink": FILE | {"dir": "copy"}})
    assert server.reload(copied)
    assert not files(server.data / "archive"), "an unchanged sink keeps its file open"
    publish(server, update(2))
    assert not server.reload(config(FILE | {"dir": "headrace.db"}))
    assert server.reload(config(FILE | {"dir": "moved"}))
    assert longs(server.data / "archive") == longs(server.data / "copy") == [1, 2]
    publish(server, update(3))
    assert server.reload({})
    assert longs(server.data / "moved") == [3]


def test_a_route_removed_with_its_stream_delivers_its_last_window(start_server):
    server = start_server(config(FILE, [{"aggregate": {"window": "1000", "fn": ["sum"]}}]))
    publish(server, update(1), update(2))
    assert server.reload({})
    assert [row["aggSum"] for row in rows(server.data / "archive")] == [3]
    assert "has no sink" not in server.log()
