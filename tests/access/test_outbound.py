"""The policy as a pure function, and in force against servers that the tests start on loopback."""

import httpx
import pytest

from headrace.access.outbound import OutboundPolicy, parse_rule
from tests.support.endpoint import Endpoint, register, subscribe
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until


@pytest.mark.parametrize(
    ("allow", "deny", "address", "port", "is_called"),
    [
        ([], [], "192.0.2.1", 80, True),
        ([], [], "127.0.0.1", 80, True),
        ([], [], "169.254.169.254", 80, False),
        (["*", "169.254.0.0/16"], [], "169.254.0.1", 80, False),
        ([], [], "fe80::1%eth0", 80, False),
        ([], [], "::ffff:169.254.169.254", 80, False),
        ([], [], "64:ff9b::a9fe:a9fe", 80, False),
        ([], [], "2002:a9fe:a9fe::", 80, False),
        ([], [], "fd00:ec2::254", 80, False),
        ([], ["loopback"], "127.9.9.9", 80, False),
        ([], ["loopback"], "0.0.0.0", 80, False),
        ([], ["loopback"], "::", 80, False),
        ([], ["loopback"], "::ffff:127.0.0.1", 80, False),
        ([], ["private"], "172.31.0.1", 80, False),
        ([], ["private"], "172.32.0.1", 80, True),
        (["10.0.0.0/8"], [], "10.1.1.1", 80, True),
        (["10.0.0.0/8"], [], "192.0.2.1", 80, False),
        (["10.0.0.0/8"], ["10.1.0.0/16"], "10.1.1.1", 80, False),
        (["*", "10.1.1.1"], ["private"], "10.1.1.1", 80, True),
        (["10.1.1.1"], ["10.1.1.1"], "10.1.1.1", 80, False),
        (["*:443"], [], "192.0.2.1", 443, True),
        (["*:443"], [], "192.0.2.1", 80, False),
        (["[2001:db8::/32]:443"], ["2001:db8::/32"], "2001:db8::1", 443, True),
    ],
)
def test_verdict(allow, deny, address, port, is_called):
    assert (OutboundPolicy(allow, deny).refusal(address, port) is None) == is_called


@pytest.mark.parametrize("rule", ["example.com", "10.0.0.0/33", "10.0.0.1:http", ":80"])
def test_a_bad_rule_is_named(rule):
    with pytest.raises(ValueError, match="is no outbound rule"):
        parse_rule(rule)


@pytest.fixture(scope="module")
def site(start_module_server):
    """A server that may call `allowed` alone, which redirects /hop to `denied`."""

    def answer(request):
        return (307, b"", {"Location": denied.url}) if request.path.startswith("/hop") else (200, CONTEXT)

    with Endpoint((200, CONTEXT)) as denied, Endpoint(answer) as allowed:
        server = start_module_server(
            {"access": {"outbound": {"allow": [f"127.0.0.1:{allowed.server_port}"]}}}
        )
        with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", timeout=30) as client:
            by_name = f"http://localhost:{denied.server_port}"
            yield (
                server,
                client,
                allowed.url,
                {"address": denied.url, "name": by_name, "redirect": allowed.url + "/hop"},
            )
        assert denied.requests.empty()


CONTEXT = {"@context": {"flow": "urn:example:flow"}}
WAYS = ["address", "name", "redirect"]


def last_outcome(client, path):
    return wait_until(lambda: client.get(path).json()["notification"].get("status"))


@pytest.mark.parametrize("way", WAYS)
def test_a_context_is_not_fetched_from_a_denied_address(site, way):
    _, client, allowed, denied = site

    def query(url):
        link = f'<{url}/c.jsonld>; rel="http://www.w3.org/ns/json-ld#context"'
        return client.get("/entities?type=Valve", headers={"Link": link})

    assert query(allowed).status_code == 200
    assert "access.outbound refuses" in query(denied[way]).json()["detail"]


@pytest.mark.parametrize("way", WAYS)
def test_a_denied_address_is_not_notified(site, way):
    _, client, allowed, denied = site
    good, bad = subscribe(client, allowed), subscribe(client, denied[way])
    client.post("/entities", json={"id": f"urn:pump:{way}", "type": "Pump", "flow": 1})
    assert (last_outcome(client, good), last_outcome(client, bad)) == ("ok", "failed")


@pytest.mark.parametrize("way", WAYS)
def test_a_denied_source_is_not_asked(site, way):
    _, client, _, denied = site
    register(client, denied[way], entity={"id": f"urn:far:{way}"})
    answer = client.get(f"/entities/urn:far:{way}")
    assert answer.status_code == 404 and "NGSILD-Warning" in answer.headers


def test_a_denied_broker_is_not_notified(site):
    server, client, _, _ = site
    with PlainMqtt(server.mqtt_port) as listener:
        listener.subscribe("told")
        path = subscribe(client, f"mqtt://localhost:{server.mqtt_port}/told")
        client.post("/entities", json={"id": "urn:pump:mqtt", "type": "Pump", "flow": 1})
        assert last_outcome(client, path) == "failed"
        listener.publish("told", b"first")
        assert listener.next().payload == b"first"
