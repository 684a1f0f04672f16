"""What waits for endpoints that are dead, and what becomes of notifications that they refuse."""

import json
import random
from urllib.parse import quote

import httpx
import pytest

from tests.support.endpoint import Endpoint, subscribe
from tests.support.management import Manager
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import paho_client
from tests.support.server import run_headrace, wait_until
from tests.support.tenant import PUMP, done, prop
from tests.support.users import users

QUICK = {"retryFirst": "20ms", "retryLongest": "200ms"}


def settings(**notifications):
    return {"twins": {"notifications": QUICK | notifications}}


def twins_of(server):
    return httpx.Client(base_url=f"{server.url}/ngsi-ld/v1")


def write(twins, *values, type="Pump"):
    """One entity for each value, all in one commit."""
    entities = [{"id": f"{PUMP}:{type}:{n}", "type": type, "flow": prop(v)} for n, v in enumerate(values)]
    assert twins.post("/entityOperations/upsert", json=entities).is_success


def flows(request):
    return [entity["flow"]["value"] for entity in request.body["data"]]


def rows(server):
    return httpx.get(f"{server.url}/api/v1/twins/subscriptions?limit=1000").json()["items"]


def managed(path):
    return "/twins/subscriptions/" + quote(path.rpartition("/")[2], safe="%")


class Flaky(Endpoint):
    """Answers `outage` until `is_up`, and `refusal` to any notification with a flow in `refuses`."""

    def __init__(self, is_up=False, refuses=(), outage=503, refusal=422):
        super().__init__(self._answer)
        self.outage, self.refusal = outage, refusal
        self.is_up, self.refuses, self.taken, self.contents = is_up, refuses, {}, {}

    def _answer(self, request):
        self.contents.setdefault(request.body["id"], set()).add(json.dumps([request.path, flows(request)]))
        if not self.is_up or any(flow in self.refuses for flow in flows(request)):
            return self.refusal if self.is_up else self.outage
        self.taken.setdefault(request.path, {})[request.body["id"]] = flows(request)
        return 200

    def flows(self, path):
        return [flow for each in list(self.taken.get(path, {}).values()) for flow in each]


@pytest.mark.embedded_store
def test_a_change_is_stored_once_however_many_subscriptions_wait(start_server):
    def stored_bytes(subscriptions):
        server = start_server()
        with Flaky() as endpoint, twins_of(server) as twins:
            for number in range(subscriptions):
                subscribe(twins, f"{endpoint.url}/{number}")
            for _ in range(20):
                write(twins, random.randbytes(25_000).hex())
            server.stop()
        return sum(path.stat().st_size for path in server.data.rglob("*") if path.is_file())

    assert stored_bytes(20) - stored_bytes(1) < 1_000_000  # which is one more copy


def test_subscriptions_that_share_changes_each_get_theirs_in_order_through_crashes(start_server):
    server, chance = start_server(settings()), random.Random(14)
    conditions = {"/all": {}, "/high": {"q": "flow>=500"}, "/low": {"q": "flow<700"}, "/also": {}}
    values = chance.sample(range(1000), 120)
    with Flaky() as endpoint, twins_of(server) as twins:
        for path, members in conditions.items():
            subscribe(twins, endpoint.url + path, **members)
        leaving = subscribe(twins, f"{endpoint.url}/leaves")
        for start in range(0, 120, 6):
            write(twins, *values[start : start + 6])
            endpoint.is_up = chance.random() < 0.3
            if start == 30:
                done(twins.delete(leaving))
            if start in (48, 96):
                server.crash_and_restart()
        endpoint.is_up = True
        wait_until(lambda: not any(row["backlog"] for row in rows(server)), 60)
    assert endpoint.flows("/all") == endpoint.flows("/also") == values
    assert endpoint.flows("/high") == [value for value in values if value >= 500]
    assert endpoint.flows("/low") == [value for value in values if value < 700]
    assert {len(contents) for contents in endpoint.contents.values()} == {1}


def test_subscriptions_that_share_a_change_each_show_only_their_own_attributes(start_server):
    with Endpoint() as endpoint, twins_of(start_server()) as twins:
        for name in ("flow", "speed"):
            subscribe(twins, f"{endpoint.url}/{name}", notification={"attributes": [name]})
        done(twins.post("/entities", json={"id": PUMP, "type": "Pump", "flow": 1, "speed": 2, "age": 3}), 201)
        shown = {each.path: set(each.body["data"][0]) for each in (endpoint.next(), endpoint.next())}
    assert shown == {f"/{name}": {"id", "type", name} for name in ("flow", "speed")}


def test_the_total_is_bounded_at_the_cost_of_the_longest_backlog(start_server):
    server = start_server(settings(totalBytesMax=200_000) | {"limits": {"linkStallAfter": "500ms"}})
    with Flaky() as endpoint, twins_of(server) as twins:
        subscribe(twins, f"{endpoint.url}/short", entities=[{"type": "Valve"}])
        for number in range(3):
            subscribe(twins, f"{endpoint.url}/{number}")
        for number in range(5):
            write(twins, number, type="Valve")
        for number in range(60):
            write(twins, f"{number:02}" + "x" * 10_000)
        wait_until(lambda: server.log().count("is stalled") == 4)
        status = run_headrace("status", "--url", server.url)
        assert (status.returncode, "Stalled: subscription (4)" in status.stdout) == (1, True)
        endpoint.is_up = True
        wait_until(lambda: not any(row["backlog"] for row in rows(server)))
    assert endpoint.flows("/short") == list(range(5))
    dropped = {row["endpoint"].rpartition("/")[2]: row["dropped"] for row in rows(server)}
    for number in "012":
        kept = [int(flow[:2]) for flow in endpoint.flows(f"/{number}")]
        assert 10 < len(kept) <= 21
        assert (kept == sorted(kept), kept[-1], len(kept) + dropped[number]) == (True, 59, 60)
    wait_until(lambda: not Manager(server).get("/overview")["stalledLinks"])


def test_only_the_refused_change_is_a_dead_letter_and_it_can_be_sent_back(start_server):
    server = start_server(settings())
    with Flaky(is_up=True, refuses=(3, 7)) as endpoint, twins_of(server) as twins:
        path = managed(subscribe(twins, f"{endpoint.url}/a"))
        write(twins, *range(10))
        wait_until(lambda: endpoint.flows("/a") == [0, 1, 2, 4, 5, 6, 8, 9])
        server.crash_and_restart()
        api = Manager(server)
        letters = api.get(f"{path}/dead-letters")["items"]
        assert [[entity["flow"]["value"] for entity in each["data"]] for each in letters] == [[3], [7]]
        assert letters[0]["reason"] == "the endpoint answered 422"
        endpoint.refuses = (7,)
        assert api.post(f"{path}/redrive") == {"count": 2}
        wait_until(lambda: [(row["backlog"], row["deadLetters"]) for row in rows(server)] == [(0, 1)])
        assert endpoint.flows("/a")[8:] == [3]
        assert api.post(f"{path}/purge") == {"count": 1}
        assert api.get(f"{path}/dead-letters") == {"items": [], "total": 0}


@pytest.mark.parametrize("qos", ["0", "1"])
def test_a_notification_that_makes_mosquitto_hang_up_is_a_dead_letter(start_server, tmp_path, qos):
    server = start_server(settings())
    info = [{"key": "MQTT-Version", "value": "mqtt3.1.1"}, {"key": "MQTT-QoS", "value": qos}]
    with (
        Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 3000") as remote,
        paho_client(remote.port) as there,
        twins_of(server) as twins,
    ):
        there.listen("alerts")
        subscribe(twins, f"mqtt://127.0.0.1:{remote.port}/alerts", endpoint={"notifierInfo": info})
        write(twins, 1, "x" * 5000, 2)
        arrived = []
        while 2 not in arrived:
            arrived += [each["flow"]["value"] for each in json.loads(there.next().payload)["body"]["data"]]
    assert arrived == [1, 2]
    assert rows(server)[0]["deadLetters"] == 1


def test_more_subscribers_than_one_slice_all_hear_of_a_change(start_server):
    server = start_server(settings())
    with Flaky(is_up=True) as endpoint, twins_of(server) as twins:
        for number in range(150):
            subscribe(twins, f"{endpoint.url}/{number}")
        write(twins, 1)
        wait_until(lambda: all(endpoint.flows(f"/{number}") == [1] for number in range(150)), 60)


@pytest.mark.parametrize(
    ("status", "commits"), [(500, [[0, 1, 2, 3], [4], [5]]), (502, [[1], [0], [3], [2]])]
)
def test_a_change_that_makes_the_endpoint_fail_is_a_dead_letter(start_server, status, commits):
    server = start_server(settings())
    good = [value for commit in commits for value in commit if value not in (1, 3)]
    with Flaky(is_up=True, refuses=(1, 3), refusal=status) as endpoint, twins_of(server) as twins:
        path = subscribe(twins, f"{endpoint.url}/a")
        for commit in commits:
            write(twins, *commit)
        wait_until(lambda: [(row["backlog"], row["deadLetters"]) for row in rows(server)] == [(0, 2)], 60)
        assert list(dict.fromkeys(endpoint.flows("/a")[::-1]))[::-1] == good  # a probe comes early too

        def command(*arguments):
            name = path.rpartition("/")[2]
            return run_headrace("twins", "subscriptions", *arguments, name, "--url", server.url)

        letters = json.loads(command("peek", "--json").stdout)
        assert [each["data"][0]["flow"]["value"] for each in letters] == [1, 3]
        if status == 500:
            assert command("purge").returncode == 2
            assert command("purge", "--yes").stdout == "Purged: 2.\n"
        else:
            endpoint.refuses = ()
            assert command("redrive").stdout == "Sent back: 2.\n"
            wait_until(lambda: endpoint.flows("/a")[-2:] == [1, 3])
    assert rows(server)[0]["deadLetters"] == 0
    assert len(Manager(server).items("/audit", action="subscription")) == 1


def test_an_endpoint_that_fails_on_everything_is_an_outage(start_server):
    server = start_server(settings(retryLongest="20ms"))
    with Flaky(outage=500) as endpoint, twins_of(server) as twins:
        subscribe(twins, f"{endpoint.url}/a")
        for value in range(8):
            write(twins, value)
        wait_until(lambda: endpoint.requests.qsize() > 40)
        endpoint.is_up = True
        wait_until(lambda: not rows(server)[0]["backlog"])
    assert (endpoint.flows("/a")[-8:], rows(server)[0]["deadLetters"]) == (list(range(8)), 0)


def test_many_short_backlogs_of_one_user_cost_another_user_nothing(start_server):
    access = {"users": users(many="admin", one="admin"), "outbound": {"allow": ["loopback"]}}
    server = start_server(settings(totalBytesMax=200_000) | {"access": access})
    with Flaky() as endpoint, twins_of(server) as twins:
        twins.auth = ("one", "pw")
        subscribe(twins, f"{endpoint.url}/one")
        for number in range(8):
            write(twins, f"{number}" + "x" * 10_000)
        twins.auth = ("many", "pw")
        for kind in range(4):
            subscribe(twins, f"{endpoint.url}/many", entities=[{"type": f"T{kind}"}])
            for number in range(6):
                write(twins, f"{number}" + "x" * 10_000, type=f"T{kind}")
        endpoint.is_up, api = True, Manager(server, auth=twins.auth)
        wait_until(lambda: not any(row["backlog"] for row in api.items("/twins/subscriptions")))
    assert len(endpoint.flows("/many")) < 24
    assert [int(flow[0]) for flow in endpoint.flows("/one")] == list(range(8))
