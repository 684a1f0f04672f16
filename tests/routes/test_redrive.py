"""A dead letter that is sent back goes on from where it failed, once."""

import httpx
import pytest

from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.resumption import REDRIVEN
from tests.support.amqp import amqp_channel, drain, new_queue, send
from tests.support.routes import START_MS, Client, RouteRig, as_bytes, route, update
from tests.support.server import wait_until

DEDUPE = {"dedupe": {"by": "body.n"}}
WINDOW = {"aggregate": {"window": "60s", "time": "event", "fn": ["max", "count"]}}
SPLIT = {"split": {"path": "body"}}
INPUTS = {"v": {"signalId": "volts", "required": True}, "i": {"signalId": "amps", "required": True}}


def config(mended):
    fault = "" if mended else 'throw "not yet"; '
    last = f"if body.n == 3 {{ {fault} }} body"
    broken = {} if mended else {"publish": {"topic": "out/{body.absent}"}}
    repeats = [DEDUPE, {"script": f"{fault}body"}]
    edited = [{"filter": {"field": "body.n", "op": "exists"}}, {"dedupe": {"by": "body.n", "window": "1h"}}]
    return {
        "routes": [
            route("repeats", *repeats),
            route("edited", *(edited if mended else [DEDUPE]), {"script": f"{fault}#{{n: body.n * 10}}"}),
            route("swapped", *([{"script": "#{n: body.n, seen: true}"}, DEDUPE] if mended else repeats)),
            route("window", WINDOW, **broken),
            route("twin", WINDOW, target="twin"),
            route("parts", SPLIT, {"script": last}),
            route(
                "cause",
                SPLIT,
                {"script": "#{to: body.n}" if mended else "#{}"},
                publish={"topic": "out/{body.to}"},
            ),
            route(
                "power", {"script": {"inputs": INPUTS, "source": f"{fault}inputs.v.value * inputs.i.value"}}
            ),
            route("full", {"script": "body + 1"}, publish={"topic": "narrow/{topic[2]}"}),
        ]
    }


def queue_url(server, name):
    return f"{server.url}/api/v1/queues/{name}"


def depth(server, name):
    return httpx.get(queue_url(server, name)).json()["depth"]


def letters(route_id):
    return f"headrace.route.{route_id}.dead-letter"


def redrive(server, name):
    return httpx.post(f"{queue_url(server, name)}/redrive").json()


@pytest.fixture(scope="module")
def server(start_module_server):
    """Its routes have failed, been mended, and been killed."""
    server = start_module_server(config(False))
    numbered = [{"n": n} for n in (1, 2, 3)]
    with Client(server.mqtt_port) as client:
        for route_id in ("repeats", "edited", "swapped"):
            client.publish(f"in/{route_id}", *numbered)
        client.publish("in/window", update(10, 20, 60, at_ms=START_MS))
        client.command("flush", route="window")
        client.publish("in/parts", numbered)
        client.publish("in/cause", numbered[:2])
        client.publish("in/power", update(2, signal="amps"), *(update(v, signal="volts") for v in (230, 240)))
    counts = {"repeats": 3, "edited": 3, "swapped": 3, "window": 1, "parts": 1, "cause": 2, "power": 2}
    wait_until(lambda: {name: depth(server, letters(name)) for name in counts} == counts)
    server.write_config(config(True))
    return server.crash_and_restart()


def sent_back(server, route_id):
    with Client(server.mqtt_port, "out/#") as client:
        sent = redrive(server, letters(route_id))["sent"]
        results = [client.receive() for _ in range(sent)]
        client.command("flush", route=route_id)
        assert (client.results(), depth(server, letters(route_id))) == ([], 0)
    return results


@pytest.mark.parametrize(
    ("route_id", "expected"),
    [
        ("repeats", [{"n": 1}, {"n": 2}, {"n": 3}]),
        ("edited", [{"n": 10}, {"n": 20}, {"n": 30}]),
        ("swapped", [{"n": n, "seen": True} for n in (1, 2, 3)]),
        ("parts", [{"n": 3}]),
        ("cause", [{"to": 1}, {"to": 2}]),
    ],
)
def test_a_letter_goes_on_once(server, route_id, expected):
    assert sent_back(server, route_id) == expected


def test_a_window_is_not_folded_again(server):
    [body] = [each["body"] for each in sent_back(server, "window")]
    assert (body["agg"], body["window"]["startMs"]) == ({"max": 60, "count": 3}, START_MS)


def test_a_script_sees_the_inputs_that_it_failed_on(server):
    assert [each["body"] for each in sent_back(server, "power")] == [460, 480]


def test_output_that_was_refused_is_not_processed_twice(server):
    with amqp_channel(server.amqp_port) as channel, Client(server.mqtt_port) as client:
        channel.queue_bind(
            new_queue(channel, "narrow", max_length=1, overflow="reject-publish"), "amq.topic", "narrow.a"
        )
        client.publish("in/full/a", 10, 20)
        wait_until(lambda: depth(server, letters("full")) == 1)
        assert drain(channel, "narrow") == [b"11"]
        assert redrive(server, letters("full"))["sent"] == 1
        assert wait_until(lambda: drain(channel, "narrow")) == [b"21"]


def test_a_redrive_that_moves_nothing_is_no_delivery(server):
    with amqp_channel(server.amqp_port) as channel:
        new_queue(channel, "dead", delivery_limit=2)
        new_queue(channel, "work", max_length=1, dead_letter_exchange="", dead_letter_routing_key="dead")
        send(channel, "work", b"1", b"2", b"3")
        wait_until(lambda: depth(server, "dead") == 2)
        assert [redrive(server, "dead")["left"] for _ in range(4)] == [2] * 4
        assert not channel.basic_get("dead", auto_ack=True)[0].redelivered
        assert drain(channel, "dead") == [b"2"]


def test_a_letter_that_says_only_where_it_failed_is_neither_a_repeat_nor_folded_again():
    def put_back(route_id, payload, place):
        properties = Properties()
        properties.headers = {"x-route": route_id, "x-failed-at": place}
        letter = Message(f"in/{route_id}", as_bytes(payload), START_MS, 1, "", properties)
        letter.via = REDRIVEN
        rig.ns.sources[f"$route/{route_id}"].put(letter)
        return rig.results()

    rig = RouteRig(route("a", DEDUPE, {"script": "body"}), route("b", WINDOW))
    rig.send("in/a", {"n": 1})
    assert rig.results() == put_back("a", {"n": 1}, "pipeline[1].script") == [{"n": 1}]
    window = {"samples": [{"value": 60}], "agg": {"max": 60, "count": 3}, "window": {"startMs": 0}}
    assert put_back("b", window, "target") == [window]


def test_readings_that_a_twin_refused_are_written_once_it_is_mended(server):
    entity = f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Device:pump-1"
    full = {"id": "urn:ngsi-ld:Device:pump-1", "type": "Device"} | {f"a{n}": n for n in range(10_000)}
    httpx.post(entity.rpartition("/")[0], json=full).raise_for_status()
    with Client(server.mqtt_port) as client:
        client.publish("in/twin", update(10, 20, 60, at_ms=START_MS))
        client.command("flush", route="twin")
    wait_until(lambda: depth(server, letters("twin")) == 1)
    httpx.delete(f"{entity}/attrs/a0").raise_for_status()
    assert redrive(server, letters("twin"))["sent"] == 1
    flow = wait_until(lambda: httpx.get(entity, params={"pick": "id,flow"}).json().get("flow"))
    assert (flow["value"], flow["observedAt"]) == (60, rfc3339(START_MS + 60_000))
