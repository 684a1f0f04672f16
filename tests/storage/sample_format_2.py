"""What a sample of format 2 holds beyond `sample_site.fill`."""

import time

import httpx

from tests.storage import sample_site
from tests.storage.samples import LOGIN, channel_to, twins_of
from tests.support.amqp import drain, new_queue, send
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.users import amqp_as

BOILER = "urn:boiler"


def _route(limit):
    return {
        "subscribe": ["boiler"],
        "pipeline": [{"alarm": {"name": "hot", "value": "body.heat", "above": limit}}],
        "target": "twin",
        "twin": {"type": "Boiler", "id": BOILER},
    }


def _api_of(server):
    return httpx.Client(base_url=f"{server.url}/api/v1", auth=LOGIN, timeout=30)


def _alarms(api):
    return api.get("/alarms").raise_for_status().json()["items"]


def _heats(twins):
    return [each["value"] for each in twins.get(f"/temporal/entities/{BOILER}").json().get("heat", [])]


def fill(server):
    sample_site.fill(server)
    with _api_of(server) as api, twins_of(server) as twins, PlainMqtt(server.mqtt_port, *LOGIN) as device:
        _leave_a_binding(server, api)
        api.put("/routes/boilers/definition", json={"config": _route(70)}).raise_for_status()
        api.put("/routes/boilers/definition", json={"config": _route(80), "version": 1}).raise_for_status()
        device.publish("boiler", b'{"heat": 95}')
        [alarm] = wait_until(lambda: _alarms(api))
        api.post(f"/alarms/{alarm['id']}/acknowledge", json={"comment": "venting"}).raise_for_status()
        _write_blocks(twins, device)
        device.publish("boiler", b'{"heat": 96}')  # this one is in the journal alone
        wait_until(lambda: _heats(twins) == [95, 96])


def _leave_a_binding(server, api):
    api.post("/users", json={"name": "leaver", "password": "pw", "roles": ["client"]}).raise_for_status()
    with amqp_as(server, "leaver") as channel:
        channel.queue_bind(new_queue(channel, "left"), "amq.fanout")
    api.delete("/users/leaver").raise_for_status()


def _write_blocks(twins, device):
    """Leaves history with both chunks and pages."""
    pressures = [{"value": n % 50, "sourceTsMs": sample_site.START_MS + n * 1000} for n in range(4000)]
    device.publish("signals", sample_site.signal_update("pressure", pressures))
    wait_until(lambda: "pressure" in twins.get(f"/entities/{sample_site.METER}").json())
    _flush_head(twins, sample_site.METER)
    time.sleep(8)  # batches become chunks once writes have paused, which no API shows
    _flush_head(twins, BOILER)


def _flush_head(twins, entity):
    """An edit of history flushes the head of its entity's shard."""
    attributes = f"/temporal/entities/{entity}/attrs"
    past = {"type": "Property", "value": 1, "observedAt": "2024-04-01T00:00:00Z"}
    twins.post(attributes, json={"scrap": [past]}).raise_for_status()
    [instance] = twins.get(f"/temporal/entities/{entity}?attrs=scrap").json()["scrap"]
    twins.patch(f"{attributes}/scrap/{instance['instanceId']}", json=past | {"value": 2}).raise_for_status()


def check(server):
    with _api_of(server) as api, twins_of(server) as twins, PlainMqtt(server.mqtt_port, *LOGIN) as device:
        assert _heats(twins) == [95, 96]
        assert len(api.get("/routes/boilers/versions").json()["items"]) == 2
        [alarm] = _alarms(api)
        assert (alarm["state"], alarm["comment"]) == ("active", "venting")
        device.publish("boiler", b'{"heat": 75}')  # only the second version of the route clears at this
        wait_until(lambda: api.get(f"/alarms/{alarm['id']}").json()["state"] != "active")
    with _api_of(server) as api, channel_to(server) as channel:
        send(channel, "", b"seen", exchange="amq.fanout")
        assert drain(channel, "left") == [b"seen"]
        # The binding is suspended only if the store has kept its maker's name.
        api.post("/users", json={"name": "leaver", "password": "pw", "roles": ["reader"]}).raise_for_status()
        send(channel, "", b"unseen", exchange="amq.fanout")
        assert drain(channel, "left") == []
