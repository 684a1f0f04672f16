"""New entities are registered, here or at a parent broker."""

import json
from itertools import islice

import pika

from tests.support.endpoint import register, subscribe
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.tenant import PUMP, Tenant, done, point, prop


def registered(client):
    response = client.get("/csourceRegistrations", params={"type": "Pump"})
    return response.json() if response.is_success else []


def shown(server, stream, count, tenant="/"):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port, tenant)) as link:
        channel = link.channel()
        channel.basic_qos(prefetch_count=10)
        messages = channel.consume(stream, arguments={"x-stream-offset": "first"}, inactivity_timeout=30)
        return [json.loads(body) for _, _, body in islice(messages, count)]


def test_an_entity_is_registered_here_with_its_endpoint_and_location(start_server, endpoint):
    server = start_server({"twins": {"federation": {"registerEntities": "local"}}})
    with Tenant(server.url) as client:
        subscribe(client, endpoint.url, at="/csourceSubscriptions")
        client.create(location=point(8, 50))
        (entry,) = registered(client)
        assert (entry["endpoint"], entry["tenant"], entry["location"]) == (
            server.url,
            client.name,
            point(8, 50),
        )
        assert entry["information"] == [{"entities": [{"id": PUMP, "type": "Pump"}]}]
        assert "NGSILD-Warning" not in done(client.get(f"/entities/{PUMP}"), 200).headers
        done(client.post(f"/entities/{PUMP}/attrs", json={"flow": prop(1)}))
        done(client.post(f"/entities/{PUMP}/attrs", json={"location": point(9, 50)}))
        assert registered(client) == [entry | {"location": point(9, 50)}]
        done(client.delete(f"/entities/{PUMP}"))
        assert registered(client) == []
    reasons = [endpoint.next().body["triggerReason"] for _ in range(3)]
    assert reasons == ["newlyMatching", "updated", "noLongerMatching"]
    made = shown(server, "CR", 3, client.name)
    assert [event["operation"] for event in made] == ["create", "update", "delete"]
    assert shown(server, "CSource", 3, client.name) == made


def test_a_parent_learns_of_entities_through_an_outage_and_a_crash(start_server, endpoint):
    parent = start_server()
    child = start_server({"twins": {"federation": {"registerEntities": "parent", "parentUrl": parent.url}}})
    with Tenant(child.url) as below, Tenant(parent.url) as above:
        above.headers["NGSILD-Tenant"] = below.name
        subscribe(above, endpoint.url, watchedAttributes=["flow"])
        parent.stop()
        below.create(location=point(8, 50), heat=prop(1))
        child.kill()
        parent.start()
        child.start()
        assert wait_until(lambda: registered(above))[0]["location"] == point(8, 50)
        assert above.read() == below.read()
        assert (
            above.get(f"/temporal/entities/{PUMP}").json() == below.get(f"/temporal/entities/{PUMP}").json()
        )

        wait_until(lambda: below.get("/subscriptions").json())
        done(below.post(f"/entities/{PUMP}/attrs", json={"flow": prop(2)}))
        assert endpoint.entity()["flow"] == prop(2)

        done(below.delete(f"/entities/{PUMP}/attrs/location"))
        wait_until(lambda: ["location" in entry for entry in registered(above)] == [False])
        done(below.delete(f"/entities/{PUMP}"))
        wait_until(lambda: not registered(above))
        register(below, endpoint.url)
    made = shown(child, "CR", 3, below.name)
    assert [event["operation"] for event in made] == ["create", "update", "delete"]
    assert shown(parent, "CSource", 1, below.name)[0]["data"] == made[0]["data"]
    assert shown(child, "CSource", 1, below.name)[0]["data"]["endpoint"] == endpoint.url


def test_a_devices_first_reading_is_registered_and_shown_on_the_cr_stream(start_server):
    route = {"id": "live", "subscribe": ["pumps/#"], "target": "twin", "twin": {"type": "Pump", "id": PUMP}}
    server = start_server({"routes": [route], "twins": {"federation": {"registerEntities": "local"}}})
    with paho_client(server.mqtt_port) as device:
        device.say("pumps/1", '{"flow": 1}')
    (made,) = shown(server, "CR", 1)
    assert made["data"]["information"] == [{"entities": [{"id": PUMP, "type": "Pump"}]}]
