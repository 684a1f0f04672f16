"""Order, retries, crashes and endpoints that misbehave."""

import json

import pytest
from paho.mqtt.client import MQTTv5

from tests.support.endpoint import Endpoint, pairs, subscribe
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.tenant import PUMP, Tenant, done, prop

QUICK = {"retryFirst": "20ms", "retryLongest": "100ms"}


def set_flow(client, *values):
    for value in values:
        done(client.post(f"/entities/{PUMP}/attrs", json={"flow": prop(value)}))


def flows(entities):
    return [entity["flow"]["value"] for entity in entities]


def tally(client, path):
    return client.get(path).json()["notification"]


def until_flow(endpoint, last):
    """Every notification up to that of `last`, without repeats. A repeat must be the very same."""
    bodies = {}
    while True:
        body = endpoint.next().body
        assert bodies.setdefault(body["id"], body) == body
        if last in flows(body["data"]):
            return list(bodies.values())


def all_flows(bodies):
    return flows(entity for body in bodies for entity in body["data"])


def test_a_failed_notification_is_retried_unchanged_and_holds_back_the_later_ones(ngsi, endpoint):
    ngsi.create()
    path, endpoint.answer = subscribe(ngsi, endpoint.url), 503
    set_flow(ngsi, *range(20))
    first, *repeats = (endpoint.next().body for _ in range(3))
    assert repeats == [first, first]
    assert tally(ngsi, path)["status"] == "failed"
    endpoint.answer = 204
    bodies = until_flow(endpoint, 19)
    assert bodies[0] == first
    assert all_flows(bodies) == list(range(20))
    wait_until(lambda: tally(ngsi, path)["timesSent"] == len(bodies))
    assert (tally(ngsi, path)["status"], tally(ngsi, path)["timesFailed"]) == ("ok", 1)


def test_content_that_the_endpoint_rejects_is_not_sent_again(ngsi, endpoint):
    ngsi.create()
    endpoint.answer = lambda request: 400 if flows(request.body["data"]) == [1] else 200
    subscribe(ngsi, endpoint.url)
    set_flow(ngsi, 1, 2)
    assert flows(endpoint.entities(2)) == [1, 2]


def test_a_mended_endpoint_gets_what_waited(ngsi, endpoint, dead_url):
    ngsi.create()
    path = subscribe(ngsi, dead_url, None, {"cooldown": 3_600_000})
    set_flow(ngsi, 1, 2)
    wait_until(lambda: tally(ngsi, path).get("status") == "failed")
    done(ngsi.patch(path, json={"notification": {"endpoint": {"uri": endpoint.url}}}))
    assert flows(endpoint.entities(2)) == [1, 2]


def test_a_new_subscription_with_an_old_id_inherits_no_backlog(ngsi, endpoint, dead_url):
    ngsi.create()
    path = subscribe(ngsi, dead_url, id="urn:s:1")
    set_flow(ngsi, 1, 2)
    done(ngsi.delete(path))
    subscribe(ngsi, endpoint.url, id="urn:s:1")
    set_flow(ngsi, 3)
    assert flows(endpoint.entities()) == [3]


def test_an_endpoint_that_does_not_answer_in_time_is_tried_again(ngsi, endpoint):
    endpoint.open.clear()
    path = subscribe(ngsi, endpoint.url, None, {"timeout": 200})
    ngsi.create(flow=prop(1))
    assert endpoint.next().body == endpoint.next().body
    done(ngsi.delete(path))


def test_trap_18_dead_and_slow_subscribers_delay_nobody_else(ngsi, endpoint, dead_url):
    """The slow ones never answer, and never time out. They outnumber any usual pool of connections."""
    ngsi.create()
    patient = {"timeout": 3_600_000}
    with Endpoint() as slow:
        slow.open.clear()
        paths = [subscribe(ngsi, slow.url, None, patient) for _ in range(110)]
        paths += [
            subscribe(ngsi, f"{url}/t", None, patient) for url in (dead_url, dead_url.replace("http", "mqtt"))
        ]
        subscribe(ngsi, endpoint.url)
        set_flow(ngsi, 0)
        wait_until(lambda: slow.requests.qsize() == 110, 60)
        set_flow(ngsi, *range(1, 10))
        assert flows(endpoint.entities(10)) == list(range(10))
        assert slow.requests.qsize() == 110
        for path in paths:
            done(ngsi.delete(path))


def test_waiting_notifications_survive_sigkill_in_order_and_under_their_ids(start_server, endpoint):
    server = start_server({"twins": {"notifications": QUICK}})
    with Tenant(server.url) as client:
        client.create()
        path = subscribe(client, endpoint.url, q="flow>=0")
        endpoint.open.clear()
        set_flow(client, *range(30))
        in_flight = endpoint.next().body
        server.crash_and_restart()
        assert endpoint.next().body == in_flight
        set_flow(client, -1, *range(30, 40))
        server.kill()
        endpoint.open.set()
        server.start()
        bodies = until_flow(endpoint, 39)
        assert bodies[0] == in_flight
        assert all_flows(bodies) == list(range(40))

        wait_until(lambda: tally(client, path).get("timesSent") == len(bodies))
        server.crash_and_restart()
        set_flow(client, 40)
        assert flows(endpoint.entities()) == [40]


def test_a_full_backlog_drops_the_oldest_but_not_the_one_in_flight(start_server, endpoint):
    server = start_server({"twins": {"notifications": QUICK | {"backlogBytesMax": 3000}}})
    with Tenant(server.url) as client:
        client.create()
        subscribe(client, endpoint.url)
        endpoint.open.clear()
        set_flow(client, *range(60))
        endpoint.open.set()
        first, *rest = all_flows(until_flow(endpoint, 59))
    assert (first, rest) == (0, list(range(60 - len(rest), 60)))
    assert 1 < len(rest) < 30
    assert "its backlog is full" in server.log()


def test_a_reading_from_a_device_is_notified(start_server, endpoint):
    twin = {"type": "Pump", "id": PUMP}
    server = start_server(
        {"routes": [{"id": "live", "subscribe": ["pumps/#"], "target": "twin", "twin": twin}]}
    )
    with Tenant(server.url) as client, paho_client(server.mqtt_port) as device:
        del client.headers["NGSILD-Tenant"]
        device.say("pumps/1", '{"flow": 0}')
        wait_until(lambda: client.get(f"/entities/{PUMP}").is_success)
        subscribe(client, endpoint.url, q="flow>1")
        for value in (1, 2, 3):
            device.say("pumps/1", json.dumps({"flow": value}))
        assert flows(endpoint.entities(2)) == [2, 3]


@pytest.mark.parametrize(("qos", "version"), [("0", "mqtt5.0"), ("1", "mqtt3.1.1"), ("2", "mqtt5.0")])
def test_mqtt_notifications_reach_the_servers_own_broker(ngsi, server, qos, version):
    info = {"notifierInfo": pairs(MQTT_QoS=qos, MQTT_Version=version), "receiverInfo": pairs(site="north")}
    with paho_client(server.mqtt_port, protocol=MQTTv5) as listener:
        listener.listen(f"alerts {qos}/#", 2)
        subscribe(ngsi, f"mqtt://127.0.0.1:{server.mqtt_port}/alerts%20{qos}/pumps", None, info)
        ngsi.create(flow=prop(1))
        message = listener.next()
    payload = json.loads(message.payload)
    assert (message.topic, message.qos) == (f"alerts {qos}/pumps", int(qos))
    assert "core-context" in payload["metadata"].pop("Link")
    assert payload["metadata"] == {
        "Content-Type": "application/json",
        "NGSILD-Tenant": ngsi.name,
        "site": "north",
    }
    assert flows(payload["body"]["data"]) == [1]


def test_trap_18_the_mqtt_connection_comes_back(ngsi, tmp_path):
    ngsi.create()
    with Mosquitto(tmp_path) as broker:
        with paho_client(broker.port, "listener", clean_session=False) as listener:
            listener.listen("pumps")
            uri = f"mqtt://127.0.0.1:{broker.port}/pumps"
            path = subscribe(ngsi, uri, None, {"notifierInfo": pairs(MQTT_QoS="1")})
            set_flow(ngsi, 1)
            listener.next()
        broker.stop()
        set_flow(ngsi, 2, 3)
        wait_until(lambda: tally(ngsi, path).get("status") == "failed")
        broker.start()
        with paho_client(broker.port, "listener", clean_session=False) as listener:
            heard = []
            while 3 not in heard:
                heard += flows(json.loads(listener.next().payload)["body"]["data"])
    assert heard in ([2, 3], [1, 2, 3])  # Mosquitto may not have had the listener's acknowledgement
