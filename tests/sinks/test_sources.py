"""A sink keeps its source from being trimmed, what a reader misses is counted, and dead letters return."""

import json
import threading

import httpx
import pytest

from tests.support.management import Manager
from tests.support.server import wait_until
from tests.support.sinks import amqp, as_bytes, files, longs, publish, rows, update

FILE = {"type": "file", "dir": "archive", "maxFileBytes": 1}
SHORT_FEED = {"feed": {"bytesMax": 0}}
TO_TWINS = [{"id": "twins", "subscribe": ["ecv1/+/+/+/data/#"], "target": "twin"}]


def reading(source, sink=FILE, **more):
    stream = {"name": "out", "source": source, "sink": sink, "batch": {"maxLatencyMs": 0}}
    return {"streams": [stream | {"delivery": {"backoffMaxMs": 50}} | more]}


def break_archive(server):
    """A file where the sink's folder belongs. Returns that path."""
    (archive := server.data / "archive").touch()
    return archive


def fill(server, numbers, confirmed=None, **arguments):
    with amqp(server) as connection:
        channel = connection.channel()
        channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream", **arguments})
        channel.confirm_delivery()
        for number in numbers:
            channel.basic_publish("", "log", as_bytes(update(number)))
            if confirmed is not None:
                confirmed.append(number)


def create(server, number):
    entity = {"id": f"urn:ngsi-ld:Pump:{number}", "type": "Pump", "note": "x" * 500}
    return httpx.post(f"{server.url}/ngsi-ld/v1/entities", json=entity)


def sink_row(server):
    return httpx.get(f"{server.url}/api/v1/sinks?search=out").json()["items"][0]


def drops(server):
    return {each["reason"]: each["total"] for each in Manager(server).get("/overview")["drops"]}


@pytest.mark.parametrize("retention", [{"x-max-length-bytes": 2000}, {"x-max-age": "1s"}])
def test_a_clients_stream_keeps_what_a_sink_needs_and_then_trims_it(start_server, retention):
    server = start_server(reading("log"))
    archive = break_archive(server)
    fill(server, range(50), **retention)  # at once, before the sink has found the new stream
    failures = sink_row(server)["failures"]
    wait_until(lambda: sink_row(server)["failures"] > failures + 30)  # which takes over a second
    archive.unlink()
    server.crash_and_restart()
    wait_until(lambda: longs(archive) == list(range(50)))
    wait_until(lambda: Manager(server).get("/queues/log")["depth"] < 10)


def test_a_sink_that_is_removed_holds_its_source_no_longer(start_server):
    server = start_server(reading("log"))
    break_archive(server)
    fill(server, range(50), **{"x-max-length-bytes": 2000})
    wait_until(lambda: sink_row(server)["failures"])
    assert Manager(server).get("/queues/log")["depth"] == 50
    assert server.reload({})
    wait_until(lambda: Manager(server).get("/queues/log")["depth"] < 10)


def test_a_streams_publishers_wait_once_a_sink_is_a_buffer_behind(start_server):
    server = start_server(reading("log", buffer={"maxDiskBytes": 10_000}))
    archive, confirmed, small = break_archive(server), [], {"x-max-length-bytes": 2000}
    fill(server, [0], **small)
    wait_until(lambda: sink_row(server)["failures"])
    writer = threading.Thread(target=fill, args=(server, range(1, 400), confirmed), kwargs=small)
    writer.start()
    wait_until(lambda: len(confirmed) > 20)
    writer.join(2)
    assert len(confirmed) < 399
    archive.unlink()
    writer.join(60)
    wait_until(lambda: longs(archive) == list(range(400)), 60)


def test_a_change_stream_keeps_what_a_sink_needs_and_holds_back_writers(start_server):
    sink = reading("Entity_Create", FILE | {"mode": "raw"}, buffer={"maxDiskBytes": 20_000})
    server = start_server(sink | {"twins": SHORT_FEED, "routes": TO_TWINS})
    archive, count = break_archive(server), 0
    while (answer := create(server, count)).status_code == 201:
        count += 1
        assert count < 1000
    assert (answer.status_code, "too far behind" in answer.text) == (503, True)
    for number in range(5):
        publish(server, update(number, signal=f"s{number}"))
    wait_until(lambda: Manager(server).get("/routes/twins")["queueDepth"] > 0)
    assert "too far behind" in Manager(server).get("/overview")["alarms"][0]
    server.stop()  # which flushes the history, so that only the sink still needs the journal
    archive.unlink()
    server.start()
    wait_until(lambda: Manager(server).get("/routes/twins")["queueDepth"] == 0)
    wait_until(lambda: len(rows(archive)) == count + 1)
    ids = [json.loads(row["payload"])["id"] for row in rows(archive)]
    assert ids[:count] == [f"urn:ngsi-ld:Pump:{number}" for number in range(count)]
    assert sink_row(server)["missed"] == 0


def test_what_a_sink_that_does_not_hold_its_source_misses_is_counted(start_server):
    one_file = FILE | {"mode": "raw", "maxFiles": 1, "onFull": "stop"}
    server = start_server(
        reading("Entities", one_file, buffer={"onFull": "dropOldest"}) | {"twins": SHORT_FEED}
    )
    create(server, 0).raise_for_status()
    [first] = wait_until(lambda: files(server.data / "archive"))
    for number in range(1, 11):
        create(server, number).raise_for_status()
    server.stop()  # which flushes the twins and their history, so that the journal can be trimmed
    server.start()
    wait_until(lambda: Manager(server).get("/queues/Entities")["depth"] == 0, 60)
    first.unlink()
    missed = wait_until(lambda: sink_row(server)["missed"])
    assert missed == drops(server)["stream_retention"] >= 10  # a change may take several offsets


def test_what_a_slow_consumer_misses_is_counted(start_server):
    server, small = start_server(), {"x-max-length-bytes": 2000}
    fill(server, [0], **small)
    with amqp(server) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        deliveries = channel.consume("log", arguments={"x-stream-offset": "first"}, inactivity_timeout=20)
        method, _, _ = next(deliveries)
        fill(server, range(1, 60), **small)
        wait_until(lambda: Manager(server).get("/queues/log")["depth"] < 10)
        seen = [0]
        while seen[-1] != 59:
            channel.basic_ack(method.delivery_tag)
            method, _, body = next(deliveries)
            seen.append(json.loads(body)["body"]["samples"][0]["value"])
    assert drops(server)["stream_reader_behind"] == 60 - len(seen) > 0


def test_a_dead_letter_goes_back_to_its_own_sink_alone(start_server):
    def sinks(layout):
        both = [("out", FILE | layout), ("other", FILE | {"dir": "other", "mode": "raw"})]
        return {"streams": [reading("log", sink, name=name)["streams"][0] for name, sink in both]}

    server = start_server(sinks({"rows": {"columns": [{"name": "a", "path": "body.a"}]}}))
    api, letters = Manager(server), "/queues/headrace.sink.out.dead-letter"
    fill(server, [])
    api.post("/messages", {"queue": "log", "payload": "not JSON"})
    wait_until(lambda: sink_row(server)["deadLetters"] == 1)
    assert api.post(f"{letters}/redrive")["sent"] == 1
    wait_until(lambda: sink_row(server)["deadLetters"] == 2)
    assert server.reload(sinks({"mode": "raw"}))
    assert api.post(f"{letters}/redrive")["sent"] == 1
    wait_until(lambda: rows(server.data / "archive"))
    server.crash_and_restart()
    server.stop()
    for folder in ("archive", "other"):
        assert [(row["offset"], row["payload"]) for row in rows(server.data / folder)] == [(0, "not JSON")]
