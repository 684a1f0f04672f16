"""What a stored sample holds beyond `samples.fill`: a site that was killed in the middle of its work."""

import json
import random

import pika

from tests.storage import samples
from tests.support.amqp import drain, new_queue, send
from tests.support.endpoint import Endpoint, subscribe
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until

START_MS = 1_700_000_000_000
METER = "urn:ngsi-ld:Device:meter"
DAILY = {"window": "1d", "time": "event", "idle": "36500d", "fn": ["sum", "count", "median"]}
CONFIG = samples.CONFIG | {
    "routes": [
        *samples.CONFIG["routes"],
        {"id": "signals", "subscribe": ["signals"], "target": "twin"},
        {
            "id": "daily",
            "subscribe": ["energy"],
            "keyIdle": "36500d",
            "pipeline": [{"aggregate": DAILY}],
            "target": "local",
            "publish": {"topic": "days"},
        },
    ],
    "broker": {"producerIdleDays": 36_500},
    "access": {"outbound": {"allow": ["loopback"]}},
    "twins": {"feed": {"retention": "36500d"}},
}
QUESTIONS = [
    f"/entities/{METER}?options=sysAttrs",
    f"/temporal/entities/{METER}?options=sysAttrs",
    "/entities/urn:tank?options=sysAttrs",
    "/temporal/entities/urn:tank?options=sysAttrs",
    "/temporal/entities/urn:gone?options=sysAttrs",
    "/temporal/entities/urn:valve?options=sysAttrs",
    "/entities?type=Tank&georel=near;maxDistance==100&geometry=Point&coordinates=[8.5,47.4]",
]


def signal_update(signal, samples):
    body = {"signal": {"id": signal}, "samples": samples}
    return json.dumps({"identity": {"device": "meter"}, "body": body}).encode()


def energy(day, value):
    return signal_update("energy", [{"value": value, "sourceTsMs": START_MS + day * 86_400_000}])


def marked(channel, body, sequence):
    headers = {"x-producer-id": "gateway", "x-producer-seq": sequence}
    channel.basic_publish("", "marked", body, pika.BasicProperties(headers=headers, delivery_mode=2))


def fill(server):
    samples.fill(server)
    with samples.channel_to(server) as channel:
        new_queue(channel, "marked")
        marked(channel, b"first", 7)
        send(
            channel, new_queue(channel, "later"), b"in a century", headers={"x-deliver-at": 4_900_000_000_000}
        )
    with PlainMqtt(server.mqtt_port, *samples.LOGIN) as device, samples.twins_of(server) as twins:
        device.publish("energy", energy(0, 10))
        device.publish("energy", energy(0, 20))
        device.publish("signals", b"{not json")
        _fill_by_hand(twins)
        _fill_readings(device, twins)


def _fill_by_hand(twins):
    tank = {
        "id": "urn:tank",
        "type": "Tank",
        "location": {"type": "Point", "coordinates": [8.5, 47.4]},
        "feeds": {"type": "Relationship", "object": "urn:pump"},
        "label": {"type": "LanguageProperty", "languageMap": {"de": "Behälter"}},
        "level": [
            {"type": "Property", "value": 1.5, "unitCode": "MTR", "observedAt": "2024-05-01T12:00:00.250Z"},
            {"type": "Property", "value": 1.6, "datasetId": "urn:radar"},
        ],
    }
    twins.post("/entities", json=tank).raise_for_status()
    subscribe(twins, "http://127.0.0.1:9", id="urn:waiting", entities=[{"type": "Tank"}])
    twins.post("/entities/urn:tank/attrs", json={"alarm": "high"}).raise_for_status()
    twins.delete("/entities/urn:tank/attrs/label").raise_for_status()
    past = [{"type": "Property", "value": n, "observedAt": f"2024-04-0{n}T00:00:00Z"} for n in (1, 2, 3)]
    twins.post("/temporal/entities/urn:tank/attrs", json={"level": past}).raise_for_status()
    first, second, *_ = twins.get("/temporal/entities/urn:tank").json()["level"]
    instances = "/temporal/entities/urn:tank/attrs/level"
    twins.patch(f"{instances}/{first['instanceId']}", json=past[0] | {"value": 11}).raise_for_status()
    twins.delete(f"{instances}/{second['instanceId']}").raise_for_status()
    twins.post("/entities", json={"id": "urn:gone", "type": "Valve", "opening": 1}).raise_for_status()
    twins.delete("/entities/urn:gone").raise_for_status()


def _fill_readings(device, twins):
    chance = random.Random(1)
    for batch in (2, 3, 0, 4, 1, 5):  # some are back-filled
        times = range(START_MS + batch * 500_000, START_MS + (batch + 1) * 500_000, 1000)
        flows = [{"value": round(chance.uniform(0, 90), 2), "sourceTsMs": time} for time in times]
        flows[7]["quality"], flows[8]["quality"] = "BAD", "GOOD"
        device.publish("signals", signal_update("flow", flows))
    wait_until(lambda: len(twins.get(f"/temporal/entities/{METER}").json().get("flow", [])) == 3000)
    mixed = [1, 2**63 + 1, -0.5, "ERR", True, [1, 2], {"a": 1}, 10**30]
    timed = [{"value": value, "sourceTsMs": START_MS + n} for n, value in enumerate(mixed)]
    device.publish("signals", signal_update("Mixed values", timed))
    device.publish("signals", signal_update("done", [{"value": 1}]))
    wait_until(lambda: "done" in twins.get(f"/entities/{METER}").json())


def answers(server):
    with samples.twins_of(server) as twins:
        return {question: twins.get(question).raise_for_status().json() for question in QUESTIONS}


def _without_new_ids(answer, expected):
    """Format 1 gave an instance its id when it was first read, so the last ones of a sample have none."""
    if isinstance(answer, list) and isinstance(expected, list) and len(answer) == len(expected):
        return [_without_new_ids(*pair) for pair in zip(answer, expected, strict=True)]
    if isinstance(answer, dict) and isinstance(expected, dict):
        names = [name for name in answer if name != "instanceId" or name in expected]
        return {name: _without_new_ids(answer[name], expected.get(name)) for name in names}
    return answer


def check(server, expected):
    """`expected` is what the release that wrote the sample answered."""
    for question, answer in answers(server).items():
        assert _without_new_ids(answer, expected[question]) == expected[question], question
    with samples.channel_to(server) as channel:
        marked(channel, b"again", 7)
        marked(channel, b"second", 8)
        assert drain(channel, "marked") == [b"first", b"second"]
        assert drain(channel, "later") == []
        assert drain(channel, "headrace.route.signals.dead-letter") == [b"{not json"]
    with PlainMqtt(server.mqtt_port, *samples.LOGIN) as client:
        client.subscribe("days")
        client.publish("energy", energy(0, 60))
        client.publish("energy", energy(2, 1))
        assert json.loads(client.next().payload)["body"]["agg"] == {"sum": 90, "count": 3, "median": 20}
    with Endpoint() as endpoint, samples.twins_of(server) as twins:
        moved = {"notification": {"endpoint": {"uri": endpoint.url}}}
        twins.patch("/subscriptions/urn:waiting", json=moved).raise_for_status()
        assert endpoint.next().body["data"][0]["alarm"]["value"] == "high"
