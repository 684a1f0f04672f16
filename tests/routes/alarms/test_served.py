"""Alarms through the front door: MQTT in; the API, the command, NGSI-LD and events out."""

import json
import random
import time
from collections import defaultdict
from contextlib import suppress

import httpx
import pytest

from tests.support.amqp import amqp_channel, drain
from tests.support.cluster import Cluster
from tests.support.management import Manager, Tracing, part
from tests.support.plain_mqtt import PlainMqtt
from tests.support.routes import Client
from tests.support.server import run_headrace, wait_until
from tests.support.users import http_as, stamp, users

HOT = {"name": "too-hot", "value": "body.temperature", "above": 80, "clearBelow": 75, "severity": "major"}
ROUTES = [
    {
        "id": "alarms",
        "subscribe": ["sensors/+"],
        "pipeline": [{"alarm": HOT | {"for": "200ms"}}],
        "target": "twin",
    },
    {
        "id": "beats",
        "subscribe": ["beats/+"],
        "pipeline": [{"alarm": {"name": "silent", "silentFor": "500ms"}}],
        "target": "twin",
    },
    {
        "id": "pumps",
        "subscribe": ["pumps/+"],
        "pipeline": [
            {"lookup": {"attributes": {"limit": "maxFlow"}}},
            {"alarm": {"name": "too-much", "value": "body.flow", "above": "tags.limit"}},
        ],
        "target": "twin",
    },
]
ACCESS = {
    "allowAnonymous": True,
    "anonymousRoles": ["admin"],
    "roles": [
        {
            "name": "operator",
            "permissions": [{"allow": ["read", "write"], "management": ["alarms"], "entityTypes": ["Alarm"]}],
        },
        {
            "name": "typeless",
            "permissions": [{"allow": ["read", "write"], "management": ["alarms", "routes"]}],
        },
    ],
    "users": users(ann="operator", bob="reader", cy="typeless"),
}


@pytest.fixture(scope="module", params=["server", "cluster"])
def server(request, start_module_server, tmp_path_factory):
    config = {"routes": ROUTES, "access": ACCESS}
    if request.param == "server":
        yield start_module_server(config)
    else:
        with Cluster(tmp_path_factory.mktemp("cluster"), config, partitions=2) as cluster:
            yield cluster.start("wires,routes,twins")[0]


@pytest.fixture(scope="module")
def api(server):
    return Manager(server)


def raised(api, sensor):
    """The path of a new alarm."""
    api.publish(f"sensors/{sensor}", '{"temperature": 95}')
    [alarm] = wait_until(lambda: api.items("/alarms", twin=f"urn:ngsi-ld:Device:sensors:{sensor}"), 60)
    return f"/alarms/{part(alarm['id'])}"


def test_an_alarm_is_raised_acknowledged_and_cleared(server, api):
    with Client(server.mqtt_port, "ecv1/+/+/evt/major/too-hot") as client:
        path = raised(api, "boiler")
        alarm = api.get(path)
        assert alarm["id"] == "urn:ngsi-ld:Alarm:alarms:too-hot:sensors:boiler"
        assert (alarm["name"], alarm["state"], alarm["acknowledged"]) == ("too-hot", "active", False)
        assert 'headrace_alarms_unacknowledged{severity="major"} 1' in httpx.get(f"{server.url}/metrics").text
        for comment in ("opened the valve", "again"):
            alarm = http_as(server, "ann", "POST", f"{path}/acknowledge", {"comment": comment}).json()
            assert (alarm["acknowledgedBy"], alarm["comment"]) == ("ann", "opened the valve")
        client.publish("sensors/boiler", {"temperature": 78}, {"temperature": 70})
        bodies = [client.receive()["body"] for _ in range(3)]
    assert [(body["context"]["event"], body["active"]) for body in bodies] == [
        ("raised", True),
        ("acknowledged", True),
        ("cleared", False),
    ]
    assert [each["reading"] for each in api.items("/alarms", state="cleared", acknowledged=True)] == [70]
    assert api.items("/alarms", standing=True, twin=alarm["twin"]) == []
    event = api.items("/audit", action="alarm.acknowledge")[-1]
    assert (event["user"], event["target"], event["detail"]) == ("ann", alarm["id"], "opened the valve")

    root = f"{server.url}/ngsi-ld/v1"
    entity = httpx.get(f"{root}/entities/{alarm['id']}", params={"join": "inline"}).json()
    assert (entity["type"], entity["twin"]["entity"]["temperature"]["value"]) == ("Alarm", 70)
    history = httpx.get(f"{root}/temporal/entities/{alarm['id']}", params={"format": "temporalValues"}).json()
    assert [value for value, _ in history["state"]["values"]] == ["active", "cleared"]


def test_shelving_ends_by_itself_and_asks_for_attention_again(api):
    path = raised(api, "kiln")
    api.post(f"{path}/acknowledge")
    shelved = api.post(f"{path}/shelve", {"for": "300ms", "reason": "new sensor"})
    assert (shelved["shelved"], shelved["shelvedReason"]) == (True, "new sensor")
    wait_until(lambda: not api.get(path)["shelved"])
    assert (api.get(path)["acknowledged"], api.get(path)["shelvedReason"]) == (False, None)
    for body, cause in [
        ({"for": "1h"}, "reason"),
        ({"reason": "x"}, "exactly one of"),
        ({"reason": "x", "for": "91d"}, "within 90 days"),
        ({"reason": "x", "until": "2020-01-01T00:00:00Z"}, "in the future"),
    ]:
        status, detail = api.refusal("POST", f"{path}/shelve", body)
        assert (status, cause in detail) == (400, True)
    assert api.refusal("POST", f"/alarms/{shelved['twin']}/acknowledge")[0] == 404


def test_silence_is_raised_and_cleared_and_traced(api):
    api.publish("beats/a", "{}")
    wait_until(lambda: api.items("/alarms", name="silent", state="active"), 60)
    with Tracing(api, topic="beats/#") as tracing:
        api.publish("beats/a", "{}")
        tracing.journeys("cleared")
        assert tracing.detail("cleared") == "alarm silent: beats/a is heard again"
    wait_until(lambda: api.items("/alarms", name="silent")[0]["activations"] == 2, 60)


@pytest.mark.parametrize("server", ["server"], indirect=True)
def test_reloads_do_not_put_off_a_silence(server, api):
    def is_raised_after_a_reload():
        assert server.reload({"routes": [*ROUTES, slow], "access": ACCESS})
        return api.items("/alarms", route="slow")

    slow = {"id": "slow", "subscribe": ["slow/+"], "target": "twin"}
    slow["pipeline"] = [{"alarm": {"name": "gone", "silentFor": "2s"}}]
    assert not is_raised_after_a_reload()
    api.publish("slow/a", "{}")
    wait_until(is_raised_after_a_reload, 60)


def test_each_twin_has_its_own_limit_which_only_those_who_may_read_it_can_try(server, api):
    def set_limit(pump, limit):
        entity = {"id": f"urn:ngsi-ld:Device:pumps:{pump}", "type": "Device", "maxFlow": limit}
        upsert = f"{server.url}/ngsi-ld/v1/entityOperations/upsert?options=update"
        httpx.post(upsert, json=[entity]).raise_for_status()

    def alarms_after_readings():
        for pump in ("large", "unknown", "small"):
            api.publish(f"pumps/{pump}", '{"flow": 60}')
        return [(each["key"], each["state"], each["limit"]) for each in api.items("/alarms", route="pumps")]

    set_limit("small", "50")
    set_limit("large", 100)
    wait_until(lambda: alarms_after_readings() == [("pumps/small", "active", 50)], 60)
    set_limit("small", 70)
    wait_until(lambda: alarms_after_readings() == [("pumps/small", "cleared", 50)], 60)
    refusal = http_as(server, "cy", "POST", "/routes/pumps/try", {"topic": "pumps/small", "payload": "{}"})
    assert (refusal.status_code, "every entity type" in refusal.text) == (403, True)


def test_the_permissions_of_management_and_of_the_type_both_apply(server, api):
    path = raised(api, "oven")
    for user, statuses in {"bob": [200, 403], "cy": [403, 403], "ann": [200, 200]}.items():
        answers = (
            http_as(server, user, "GET", "/alarms"),
            http_as(server, user, "POST", f"{path}/acknowledge"),
        )
        assert [answer.status_code for answer in answers] == statuses


def test_other_entities_of_the_type_are_left_alone_and_a_deleted_alarm_is_not_counted(server, api):
    def active():
        lines = httpx.get(f"{server.url}/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if 'alarms_active{severity="major"}' in line)

    entities = f"{server.url}/ngsi-ld/v1/entities"
    alarm, count, total = api.get(raised(api, "dryer")), active(), api.get("/alarms")["total"]
    httpx.post(entities, json={"id": "urn:ngsi-ld:Alarm:1", "type": "Alarm", "name": "x"}).raise_for_status()
    httpx.delete(f"{entities}/{alarm['id']}").raise_for_status()
    assert (active(), api.get("/alarms")["total"]) == (count - 1, total - 1)


@pytest.mark.parametrize("server", ["server"], indirect=True)
def test_the_command_shelves_a_selection_and_lists_it(server, api):
    def headrace(*arguments):
        result = run_headrace("alarms", *arguments, "--url", server.url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    twin = api.get(raised(api, "still"))["twin"]
    assert "shelved until" in headrace("shelve", "--twin", twin, "--for", "1h", "--reason", "repair")
    assert [each["shelvedReason"] for each in json.loads(headrace("--twin", twin, "--json"))] == ["repair"]
    assert (
        headrace("unshelve", "alarms:too-hot:sensors:still") == "alarms:too-hot:sensors:still: not shelved\n"
    )


def test_each_transition_happens_once_through_kills(start_server):
    """Each `once` sensor sends a single reading, so only a timer can raise its alarm."""
    chance = random.Random(18)
    rules = [{"alarm": HOT | {"for": "400ms"}}], [{"alarm": HOT}]
    routes = [
        {"id": name, "subscribe": [f"{name}/+"], "pipeline": pipeline, "target": "twin"}
        for name, pipeline in zip(("once", "swings"), rules, strict=True)
    ]
    server = start_server({"routes": routes})
    with amqp_channel(server.amqp_port) as channel:
        channel.queue_declare("events", durable=True)
        channel.queue_bind("events", "amq.topic", "ecv1.*.*.evt.#")
    messages, expected = [], defaultdict(list)
    for number in range(240):
        topic = f"once/{number}" if number % 3 == 0 else f"swings/{chance.randrange(5)}"
        is_hot = len(expected[topic]) % 2 == 0
        messages.append((topic, json.dumps({"temperature": 95 if is_hot else 20}).encode()))
        expected[topic].append("raised" if is_hot else "cleared")

    sent = 0
    for last in [*sorted(chance.sample(range(10, 230), 3)), 240]:
        with PlainMqtt(server.mqtt_port) as device:
            for number in range(sent, last):
                device.publish(*messages[number], user=stamp("plant", number + 1))
                time.sleep(0.004)
            sent = last
            if last < 240:  # one more is on its way, and will be sent again
                device.socket.settimeout(chance.random() * 0.002 + 0.00001)
                with suppress(TimeoutError):
                    device.publish(*messages[last], user=stamp("plant", last + 1))
                server.crash_and_restart()
    api = Manager(server)
    wait_until(lambda: api.get("/alarms", route="once")["total"] == 80, 60)
    path = f"/alarms/{api.items('/alarms', route='once')[0]['id']}"
    shelved = api.post(f"{path}/shelve", {"for": "1s", "reason": "through a crash"})
    expected[shelved["key"]] += ["shelved", "unshelved"]
    server.crash_and_restart()
    wait_until(lambda: not api.get(path)["shelved"], 60)

    def all_have_come():
        for body in drain(channel, "events"):
            context = json.loads(body)["body"]["context"]
            told[context["key"]].append(context["event"])
        return "unshelved" in told[shelved["key"]]

    told = defaultdict(list)
    with amqp_channel(server.amqp_port) as channel:
        wait_until(all_have_come, 60)
    assert told == expected
    activations = {each["key"]: each["activations"] for each in api.items("/alarms")}
    assert activations == {key: events.count("raised") for key, events in expected.items()}
