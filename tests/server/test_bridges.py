"""`headrace serve` as a client of a real Mosquitto, in both directions."""

import pytest

from tests.support.mosquitto import Mosquitto
from tests.support.routes import Client, route
from tests.support.server import wait_until


def bridged(remote, **settings):
    return {"name": "site", "host": "127.0.0.1", "port": remote.port, "retrySecondsMax": 1, **settings}


@pytest.mark.parametrize("version", ["5.0", "3.1.1"])
def test_topics_cross_once_in_each_direction(start_server, tmp_path, version):
    rules = [{"topic": "#", "localPrefix": "here/", "remotePrefix": "there/"}]
    with Mosquitto(tmp_path) as remote, Client(remote.port, "there/#") as far:
        server = start_server({"bridges": [bridged(remote, version=version, **{"in": rules, "out": rules})]})
        with Client(server.mqtt_port, "here/#") as near:
            near.publish("here/a", 1)  # it leaves only once the bridge has subscribed
            assert far.message().topic == "there/a"
            far.publish("there/b", 2)
            assert [near.message().topic for _ in range(2)] == ["here/a", "here/b"]
            near.publish("here/c", 3)
            assert [far.receive(), far.receive(), near.results()] == [2, 3, [3]]


def test_what_the_remote_broker_gets_while_we_are_down_reaches_the_route(start_server, tmp_path):
    with Mosquitto(tmp_path) as remote, Client(remote.port, "out/#") as far:
        bridge = bridged(remote, **{"in": [{"topic": "in/#"}], "out": [{"topic": "out/#"}]})
        server = start_server({"bridges": [bridge], "routes": [route("r")]})
        with Client(server.mqtt_port) as near:
            near.publish("in/r", "first")
        assert far.receive() == "first"
        server.kill()
        far.publish("in/r", "meanwhile")
        server.start()
        wait_until(lambda: far.receive() == "meanwhile")
