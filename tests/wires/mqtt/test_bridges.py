"""Our bridges, to a real Mosquitto and to another server of ours."""

import paho.mqtt.client as paho
import pytest
import trustme

from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import mqtt_properties, paho_client
from tests.support.server import wait_until


def bridge(port, **settings):
    return {"bridges": [{"name": "up", "host": "127.0.0.1", "port": port, "retrySecondsMax": 1, **settings}]}


def until_last(client):
    """The payloads before `last`. Order is kept, so a stray copy would be among them."""
    return list(iter(lambda: client.next().payload, b"last"))


@pytest.mark.parametrize("version", ["5.0", "3.1.1"])
def test_topics_cross_both_ways_under_their_prefixes_and_do_not_come_back(start_server, tmp_path, version):
    rule = {"topic": "#", "localPrefix": "plant/", "remotePrefix": "site/7/"}
    overlapping = rule | {"topic": "a/+"}
    with Mosquitto(tmp_path) as remote, paho_client(remote.port) as there:
        there.say("site/7/setting", "kept", retain=True)
        server = start_server(bridge(remote.port, version=version, out=[rule], **{"in": [rule, overlapping]}))
        with paho_client(server.mqtt_port) as here:
            here.listen("plant/#")
            there.listen("site/7/a/#")
            assert here.next().payload == b"kept"
            for sender, topic in [(here, "plant/a/b.c"), (there, "site/7/a/b.c")] * 2:
                sender.say(topic, topic)
                found = [(each.topic, each.payload.decode()) for each in (here.next(), there.next())]
                assert found == [("plant/a/b.c", topic), ("site/7/a/b.c", topic)]


def test_what_is_published_in_an_outage_goes_out_in_order_even_after_a_crash(start_server, tmp_path):
    with Mosquitto(tmp_path) as remote:
        with paho_client(remote.port, "archive", clean_session=False) as there:
            there.listen("t")
        remote.stop()
        server = start_server(bridge(remote.port, out=[{"topic": "t"}]))
        with paho_client(server.mqtt_port) as here:
            for number in range(50):
                here.say("t", number, qos=number % 2)
            here.say("t", "last")
        wait_until(lambda: "bridge up: cannot connect" in server.log())
        server.crash_and_restart()
        remote.start()
        with paho_client(remote.port, "archive", clean_session=False) as there:
            assert until_last(there) == [b"%d" % number for number in range(50)]


def test_what_the_remote_gets_while_we_are_down_comes_in_later(start_server, tmp_path):
    with Mosquitto(tmp_path) as remote, paho_client(remote.port) as there:
        there.say("t", "first", retain=True)
        server = start_server(bridge(remote.port, **{"in": [{"topic": "t"}]}))
        with paho_client(server.mqtt_port, "reader", clean_session=False) as here:
            here.listen("t")
            here.next()
        server.stop()
        there.say("t", "missed"), there.say("t", "last")
        server.start()
        with paho_client(server.mqtt_port, "reader", clean_session=False) as here:
            assert [each for each in until_last(here) if each != b"first"] == [b"missed"]


def test_tls_with_a_client_certificate_and_no_trust_in_another_authority(start_server, tmp_path):
    authority = trustme.CA()
    files = {name: str(tmp_path / f"{name}.pem") for name in ("ca", "other", "server", "client")}
    authority.cert_pem.write_to_path(files["ca"])
    trustme.CA().cert_pem.write_to_path(files["other"])
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files["server"])
    authority.issue_cert("edge").private_key_and_cert_chain_pem.write_to_path(files["client"])
    settings = f"""allow_anonymous true
require_certificate true
cafile {files["ca"]}
certfile {files["server"]}
keyfile {files["server"]}"""

    def trusting(name):
        return bridge(
            remote.port, out=[{"topic": "t"}], tls={"caFile": files[name], "certFile": files["client"]}
        )

    with (
        Mosquitto(tmp_path, settings) as remote,
        paho_client(
            remote.port, prepare=lambda client: client.tls_set(files["ca"], files["client"])
        ) as there,
    ):
        there.listen("t")
        server = start_server(trusting("other"))
        with paho_client(server.mqtt_port) as here:
            here.say("t", "secret")
        wait_until(lambda: "certificate verify failed" in server.log())
        assert there.messages.empty()
        server.stop()
        server.write_config(trusting("ca"))
        server.start()
        assert there.next().payload == b"secret"


def test_two_of_our_servers_keep_properties_and_a_ring_of_bridges_does_not_loop(start_server):
    centre = start_server()
    out = bridge(centre.mqtt_port, out=[{"topic": "t"}])["bridges"]
    back = bridge(centre.mqtt_port, name="back", **{"in": [{"topic": "t"}]})["bridges"]
    with paho_client(centre.mqtt_port, protocol=paho.MQTTv5) as there:
        there.say("t", "kept", retain=True)
        edge = start_server({"bridges": out + back})
        with paho_client(edge.mqtt_port, protocol=paho.MQTTv5) as here:
            here.listen("t"), here.next()
            there.listen("t"), there.next()
            here.say("t", "once", properties=mqtt_properties(ContentType="a/b", UserProperty=[("k", "v")]))
            message = wait_until(lambda: (each := there.next()).payload == b"once" and each)
            assert (message.properties.ContentType, message.properties.UserProperty[0]) == ("a/b", ("k", "v"))
            there.say("t", "last")
            assert until_last(here).count(b"once") <= 2  # its own, and the one that `back` brings in
            here.say("t", "end")
            assert b"once" not in iter(lambda: there.next().payload, b"end")
