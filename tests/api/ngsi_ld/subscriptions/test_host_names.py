"""The server's resolver is replaced, so no name leaves the machine."""

import os

import pytest

from tests.support.endpoint import pairs, subscribe
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.tenant import done

RESOLVER = """
import socket, threading

real = socket.getaddrinfo

def getaddrinfo(host, *arguments, **options):
    if str(host).startswith("stuck"):
        with open("look-ups", "a") as log:
            log.write(host + "\\n")
        threading.Event().wait()
    if host == "unknown.localhost":
        raise socket.gaierror(socket.EAI_NONAME, "no such name")
    return real("127.0.0.1" if str(host).endswith(".localhost") else host, *arguments, **options)

socket.getaddrinfo = getaddrinfo
"""


@pytest.fixture
def server(start_server, tmp_path):
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/sitecustomize.py").write_text(RESOLVER)
    path = os.pathsep.join(filter(None, [str(tmp_path / "patches"), os.environ.get("PYTHONPATH")]))
    return start_server({"twins": {"notifications": {"retryFirst": "20ms"}}}, env={"PYTHONPATH": path})


def test_names_that_hang_delay_nobody_else_and_take_one_thread_each(server, ngsi, endpoint):
    ngsi.create()
    stuck = [f"{scheme}://stuck-{scheme}-{n}.localhost:1/x" for scheme in ("http", "mqtt") for n in range(20)]
    paths = [subscribe(ngsi, url, None, {"timeout": 50}) for url in stuck * 2]
    done(ngsi.post("/entities/urn:ngsi-ld:Pump:1/attrs", json={"flow": 1}))
    wait_until(lambda: all(ngsi.get(path).json()["notification"].get("status") == "failed" for path in paths))

    subscribe(ngsi, endpoint.url.replace("127.0.0.1", "quick.localhost"))
    quick_mqtt = f"mqtt://quick.localhost:{server.mqtt_port}/alerts"
    subscribe(ngsi, quick_mqtt, None, {"notifierInfo": pairs(MQTT_QoS="1")})
    with paho_client(server.mqtt_port) as listener:
        listener.listen("alerts")
        done(ngsi.post("/entities/urn:ngsi-ld:Pump:1/attrs", json={"flow": 2}))
        assert endpoint.entities(1)[0]["flow"]["value"] == 2
        assert b'"value":2' in listener.next().payload
    assert len((server.folder / "look-ups").read_text().split()) == len(stuck)
    server.stop()
    assert server.process.returncode == 0


@pytest.mark.parametrize("scheme", ["http", "mqtt"])
def test_an_unknown_name_is_the_stated_cause(server, ngsi, scheme):
    subscribe(ngsi, f"{scheme}://unknown.localhost:1/x")
    ngsi.create(flow=1)
    listing = f"{server.url}/api/v1/twins/subscriptions"
    wait_until(lambda: "no such name" in ngsi.get(listing, params={"namespace": ngsi.name}).text)
