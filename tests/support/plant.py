"""A small plant for the console's tests: its config, and ways to put things in it."""

import json
from contextlib import contextmanager

import httpx
import pika

CONFIG = {
    "device": "gateway-1",
    "routes": [
        {
            "id": "pumps",
            "subscribe": ["plant/+"],
            "pipeline": [{"filter": {"field": "body.flow", "op": "lt", "value": 100}}],
            "target": "twin",
            "twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:{topic[1]}"},
        },
        {
            "id": "hourly",
            "subscribe": ["meters/+"],
            "pipeline": [{"aggregate": {"window": "1000d", "value": "body.volume", "fn": ["avg"]}}],
            "target": "stream:archive",
        },
    ],
    "streams": [{"name": "archive", "sink": {"type": "file", "format": "parquet", "dir": "archive"}}],
}


def post(server, path, body, **options):
    answer = httpx.post(server.url + path, json=body, timeout=60, **options)
    assert answer.is_success, answer.text


def publish(server, topic, payload, **more):
    text = payload if isinstance(payload, str) else json.dumps(payload)
    post(server, "/api/v1/messages", {"topic": topic, "payload": text} | more)


def entity(kind, name, at=None, **values):
    attributes = {
        key: v if isinstance(v, dict) else {"type": "Property", "value": v} for key, v in values.items()
    }
    if at:
        attributes["location"] = {"type": "GeoProperty", "value": {"type": "Point", "coordinates": at}}
    return {"id": f"urn:ngsi-ld:{kind}:{name}", "type": kind, **attributes}


def create(server, *entities, **options):
    post(server, "/ngsi-ld/v1/entityOperations/upsert", entities, **options)


@contextmanager
def channel(server):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port)) as connection:
        opened = connection.channel()
        opened.confirm_delivery()
        yield opened
