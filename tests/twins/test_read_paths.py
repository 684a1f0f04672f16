"""A seeded mix of readings, requests and kills, after which every way of reading a twin says the same."""

import csv
import io
import json
import random
from collections import Counter

import httpx
import pyarrow.ipc
import pytest

from headrace.twins.model.times import format_instant
from tests.support.amqp import amqp_channel
from tests.support.postgres import new_database
from tests.support.routes import START_MS, Client, route, update
from tests.support.tenant import done, prop

CONFIG = {"routes": [route("pumps", target="twin", twin={"type": "Pump", "id": "urn:x:{identity.device}"})]}
DEVICES = [str(number) for number in range(5)]
SIGNALS = ["flow", "level"]


class Model:
    def __init__(self):
        self.current = {}  # by device and signal: the time and the value
        self.recorded = []  # the device, signal, time and value of each sample, in order

    def record(self, device, signal, at_ms, value, may_be_late):
        self.recorded.append((device, signal, at_ms, value))
        twin = self.current.setdefault(device, {})
        if not (may_be_late and signal in twin and at_ms < twin[signal][0]):
            twin[signal] = at_ms, value

    def values(self):
        return {
            f"urn:x:{d}": {name: value for name, (_, value) in twin.items()}
            for d, twin in self.current.items()
        }


def change(chance, model, http, client):
    device, signal, roll = chance.choice(DEVICES), chance.choice(SIGNALS), chance.random()
    # No two samples share a time or a value. Many are late.
    value = len(model.recorded)
    at_ms = START_MS + (value - chance.choice([0, 0, 30])) * 10_000 + value
    path, twin = f"/entities/urn:x:{device}", model.current.get(device)
    if roll < 0.6 or twin is None:
        client.publish("in/pumps", update(value, signal=signal, at_ms=at_ms, device=device))
        model.record(device, signal, at_ms, value, True)
    elif roll < 0.85:
        done(http.post(f"{path}/attrs", json={signal: prop(value, observedAt=format_instant(at_ms * 1000))}))
        model.record(device, signal, at_ms, value, False)
    elif roll < 0.97 and signal in twin:
        if roll < 0.92:
            done(http.patch(f"{path}/attrs/{signal}", json={"unitCode": "MQH"}))
        else:
            done(http.delete(f"{path}/attrs/{signal}"))
            del twin[signal]
    elif roll >= 0.97:
        done(http.delete(path))
        del model.current[device]


def values_in(entity):
    return {name: entity[name]["value"] for name in SIGNALS if name in entity}


def check(chance, model, http, server):
    expected = model.values()
    retrieved = [http.get(f"/entities/urn:x:{device}") for device in DEVICES]
    assert {each.json()["id"]: values_in(each.json()) for each in retrieved if each.is_success} == expected
    assert {each["id"]: values_in(each) for each in http.get("/entities?type=Pump").json()} == expected
    least = chance.randrange(len(model.recorded))
    found = http.get("/entities", params={"type": "Pump", "q": f"flow>={least}"}).json()
    assert {each["id"] for each in found} == {
        key for key, twin in expected.items() if twin.get("flow", -1) >= least
    }

    leaders = http.get("/entities?type=Pump&q=level&orderBy=level;desc&limit=2&count=true")
    levels = sorted((twin["level"] for twin in expected.values() if "level" in twin), reverse=True)
    assert [each["level"]["value"] for each in leaders.json()] == levels[:2]
    assert leaders.headers["NGSILD-Results-Count"] == str(len(levels))
    check_rows(model, server)

    for device in {sample[0] for sample in model.recorded}:
        history = http.get(f"/temporal/entities/urn:x:{device}").json()
        for signal in SIGNALS:
            samples = sorted(sample[2:] for sample in model.recorded if sample[:2] == (device, signal))
            kept = [each["value"] for each in history.get(signal, []) if "deletedAt" not in each]
            assert kept == [value for _, value in samples]

    done(
        http.post("/entities", json={"id": f"urn:end:{len(model.recorded)}", "type": "End", "end": True}), 201
    )
    followed, streamed = {}, []
    with amqp_channel(server.amqp_port) as channel:
        for event in events(channel, "Entities", len(model.recorded)):
            twin = followed.setdefault(event["id"], {})
            twin.update(values_in(event["data"]))
            followed[event["id"]] = {name: value for name, value in twin.items() if isinstance(value, int)}
            if event["operation"] == "deleteEntity":
                del followed[event["id"]]
        for event in events(channel, "TEMPORALENTITY", len(model.recorded)):
            streamed += [each["value"] for signal in SIGNALS for each in event["data"].get(signal, [])]
    assert followed == expected
    assert [value for value in streamed if isinstance(value, int)] == [sample[3] for sample in model.recorded]


def check_rows(model, server):
    """Those for dashboards, their buckets, and exports."""

    def get(path, **parameters):
        url = f"{server.url}/api/v1/twins/{path}"
        return done(httpx.get(url, params={"type": "Pump", "from": 0, **parameters}, timeout=60), 200)

    in_order = sorted(model.recorded, key=lambda sample: sample[2])
    expected = [(f"urn:x:{device}", signal, value) for device, signal, _, value in in_order]
    for rows in (
        get("history").json(),
        csv.DictReader(io.StringIO(get("history/export", format="csv").text)),
        pyarrow.ipc.open_stream(get("history/export", format="arrow").content).read_all().to_pylist(),
    ):
        assert [(row["entity"], row["attribute"], int(row["value"])) for row in rows] == expected
    sums = Counter()
    for device, signal, at_ms, value in in_order:
        sums[format_instant(at_ms // 600_000 * 600_000_000)[:19], f"urn:x:{device}", signal] += value
    buckets = get("history", bucket="10m", fn="sum").json()
    assert {(row["time"][:19], row["entity"], row["attribute"]): row["value"] for row in buckets} == sums


def events(channel, stream, end):
    """Those of pumps, from the start up to the entity that marks the end."""
    channel.basic_qos(prefetch_count=1000)
    found = []
    for method, _, body in channel.consume(
        stream, arguments={"x-stream-offset": "first"}, inactivity_timeout=30
    ):
        channel.basic_ack(method.delivery_tag)
        event = json.loads(body)
        if event["id"] == f"urn:end:{end}":
            break
        found += [event] if event["data"]["type"] == "Pump" else []
    channel.cancel()
    return found


@pytest.mark.parametrize(("store", "seed"), [("sqlite", 0), ("postgres", 1)])
def test_retrieves_queries_history_and_the_change_streams_agree_through_kills(start_server, store, seed):
    chance, model = random.Random(seed), Model()
    server = start_server(CONFIG, flags=("--postgres", new_database()) if store == "postgres" else ())
    for end in (server.kill, server.kill, server.stop, server.kill, None):
        with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", timeout=60) as http:
            if model.recorded:
                check(chance, model, http, server)
            if end is None:
                return
            with Client(server.mqtt_port) as client:
                for step in range(60):
                    change(chance, model, http, client)
                    if step == 30:
                        check(chance, model, http, server)
        end()
        server.start()
