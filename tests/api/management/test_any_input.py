"""Whatever is asked, and whatever clients have published, the API answers with JSON and never with 500."""

import json
import random
import re
from urllib.parse import quote

import httpx
import pika
import pytest

from tests.support.amqp import amqp_channel
from tests.support.management import Tracing
from tests.support.routes import Client, route

TEXTS = [
    *(
        "",
        " ",
        "\0",
        "é𝄞",
        "%",
        "/",
        "#",
        "a/+",
        "$x",
        "*",
        "<b>",
        "x" * 3000,
        "true",
        "null",
        "nan",
        "1e999",
    ),
    *(
        "0",
        "1",
        "-1",
        "9" * 15,
        "-" + "9" * 15,
        "9" * 40,
        "1ms",
        "9" * 30 + "d",
        "3650d",
        "now-" + "9" * 30 + "d",
    ),
    *(
        "0001-01-01T00:00:00+23:00",
        "9999-12-31T23:59:59-23:00",
        "-stages",
        "stages",
        "-last",
        "details",
        "a==1",
    ),
    *("r", "q", "urn:x:a", "Thing", "count,stddev", "csv", "base64", "-1e9,-1e9,1e9,1e9", "(a;b)|c", "{a}"),
]
VALUES = [*TEXTS, None, True, 1, 2**70, 1.5, [], {"a": "b"}, {"\0": "\0"}, {"x-delay": "soon"}, "\ud800"]
PAYLOADS = [
    *(b"", b"\xff", b"\n\x01", b'"\\ud800"', b"1e999", b"9" * 5000, b"NaN", b"[" * 3000 + b"]" * 3000),
    *(
        b"[" * 250 + b"]" * 250,
        b'{"v": "text"}',
        b'{"v": 1e308}',
        b'{"v": 1e308}',
        b'{"w": 1' + b"0" * 400 + b"}",
    ),
]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(
        {"routes": [route("r", target="twin", twin={"type": "Thing", "id": "urn:x:a"})]}
    )


def test_any_payload_and_header_can_be_shown(server, api):
    with amqp_channel(server.amqp_port) as channel:
        channel.queue_declare("q", arguments={"odd": [b"\xff", {"deep": None}]})
        channel.queue_bind("q", "amq.topic", "in.#")
        for death in ("text", [], [1], [{"queue": 1}], [{"queue": "q", "routing-keys": [b"\xff"]}]):
            channel.basic_publish(
                "", "q", b"", pika.BasicProperties(headers={"x-death": death, "x-route": [1]})
            )
    api.get("/topics")
    tap = f"/taps/{api.post('/taps', {'topic': 'in/#'})['id']}"
    with Tracing(api, entity="urn:x:a") as trace, Client(server.mqtt_port) as client:
        for number, payload in enumerate(PAYLOADS):
            client.publish(f"in/r/{number}", payload)
        assert len(trace.journeys()) == len(PAYLOADS)
    assert len(api.items(tap)) == len(api.items("/topics", parent="in/r")) == len(PAYLOADS)
    assert len(api.items("/queues/q/messages")) == api.post("/queues/q/redrive")["left"] == len(PAYLOADS) + 5
    assert api.get("/queues/q")["arguments"] == {"odd": ["\\xff", {"deep": None}]}
    assert api.get("/twins/history", type="Thing", bucket="3650d", fn="avg,min,sum,stddev")


def test_any_request_is_answered(server, api):
    chance, schemas = random.Random(8), api.spec["components"]["schemas"]
    operations = [
        (method, path, operation)
        for path, methods in api.spec["paths"].items()
        for method, operation in methods.items()
        if "/users" not in path and not (method == "delete" and "/connections" in path)
    ]
    with httpx.Client(base_url=server.url, headers={"Content-Type": "application/json"}, timeout=60) as http:
        for method, path, operation in operations:
            names = [each["name"] for each in operation["parameters"] if each["in"] == "query"]
            names = [name for name in names if name != "wait"]
            reference = operation.get("requestBody", {}).get("content", {}).get("application/json")
            schema = reference and reference["schema"].get("anyOf", [reference["schema"]])[0]
            members = (
                list(schemas[schema["$ref"].split("/")[-1]]["properties"]) if "$ref" in (schema or {}) else []
            )
            if schema and "$ref" not in schema:  # an NGSI-LD document
                members = ["id", "type", "entities", "notification", "q"]
            for _ in range(3 + 12 * len(names + members)):
                target = re.sub(
                    r"\{\w+\}", lambda _: quote(chance.choice(["r", "q", chance.choice(TEXTS)]), ""), path
                )
                params = {"type": "Thing"} if "history" in path else {}
                params |= {"signal": chance.choice(["urn:x:a|v", "urn:x:a|w"])} if "trend" in path else {}
                params |= {
                    name: chance.choice(TEXTS)
                    for name in chance.sample(names, min(len(names), chance.randrange(3)))
                }
                body = ({"value": 1} if "attributes" in path else {"topic": "in/r"}) | {
                    name: chance.choice(VALUES) for name in members if chance.random() < 0.3
                }
                answer = http.request(
                    method, target, params=params, content=json.dumps(body) if members else None
                )
                assert answer.status_code < 500, (method, target, params, body)
                assert answer.is_success or answer.json()["detail"]
