"""Listeners that log in by certificate, beside those that log in by password."""

import contextlib
import ssl
import subprocess

import httpx
import pika
import pytest
import trustme
import yaml

from headrace.wires.mqtt.codes import BAD_LOGIN
from tests.support.amqp import amqp_channel
from tests.support.cluster import Cluster
from tests.support.mosquitto import Mosquitto, program
from tests.support.plain_mqtt import PlainMqtt
from tests.support.ports import reserve_port
from tests.support.server import run_headrace

AUTHORITY = trustme.CA()


def certified(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    AUTHORITY.issue_cert("client.example", common_name=name).configure_cert(context)
    return context


@pytest.fixture
def pems(tmp_path):
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "server.pem"), str(tmp_path / "ca.pem")


def logged_in_as(port, name, user=None, password=None):
    closed_unanswered = contextlib.suppress(OSError, AttributeError)
    with closed_unanswered, PlainMqtt(port, user, password, tls=certified(name)) as client:
        if client.code == 0:
            return [each for each in ("pump", "boss") if client.publish(f"of/{each}") < 0x80]
    return None


def test_each_converted_listener_takes_the_logins_that_it_took_in_mosquitto(tmp_path, pems, start_server):
    def outcomes():
        logins = [("pump",), ("pump", "boss", "pw"), ("pump", "any", "thing"), (None, "boss", "pw")]
        return [[logged_in_as(port, *login) for login in logins] for port in ports]

    ports = reserve_port(), reserve_port()
    (tmp_path / "acl").write_text("pattern write of/%u\n")
    command = [program("mosquitto_passwd"), "-c", "-b", tmp_path / "passwords", "boss", "pw"]
    subprocess.run(command, check=True, capture_output=True)
    tls = f"certfile {pems[0]}\nkeyfile {pems[0]}\ncafile {pems[1]}\nrequire_certificate true"
    settings = (
        f"password_file {tmp_path}/passwords\nacl_file {tmp_path}/acl\n"
        f"listener {ports[0]} 127.0.0.1\n{tls}\nuse_identity_as_username true\n"
        f"listener {ports[1]} 127.0.0.1\n{tls}\n"
    )
    with Mosquitto(tmp_path, settings) as old:
        expected = outcomes()
    assert expected == [[["pump"], ["pump"], ["pump"], None], [None, ["boss"], None, ["boss"]]]
    start_server(run_headrace("convert", "mosquitto", tmp_path / f"mosquitto-{old.port}.conf").stdout)
    assert outcomes() == expected


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_a_password_is_ignored_on_every_wire_where_the_certificate_decides(
    kind, tmp_path, pems, start_server
):
    tls = {"cert": pems[0], "key": pems[0], "clientCa": pems[1], "requireClientCert": True}
    ports = {wire: reserve_port() for wire in ("mqtt", "amqp", "http")}
    config = {
        wire: {"listeners": {"fleet": {"listen": f"127.0.0.1:{port}", "tls": tls | {"login": "certificate"}}}}
        for wire, port in ports.items()
    }
    config["access"] = yaml.safe_load("""
        users: [{name: boss, password: pw, roles: [admin]}]
        roles: [{name: device, permissions: [{allow: [write], topics: ["of/{user}"]}]}]
        certificateRoles: [device]
    """)
    with contextlib.ExitStack() as stack:
        if kind == "cluster":
            [server] = stack.enter_context(Cluster(tmp_path, config)).start("wires")
        else:
            server = start_server(config)
        assert logged_in_as(ports["mqtt"], "pump", "boss", "pw") == ["pump"]
        assert logged_in_as(ports["mqtt"], None, "boss", "pw") is None
        with PlainMqtt(server.mqtt_port, "boss", "pw") as boss, PlainMqtt(server.mqtt_port, "pump") as pump:
            assert (boss.code, pump.code) == (0, BAD_LOGIN)
        url = f"https://127.0.0.1:{ports['http']}/api/v1/whoami"
        assert httpx.get(url, verify=certified("pump"), auth=("boss", "pw")).json()["name"] == "pump"
        options = {
            "ssl_options": pika.SSLOptions(certified("pump"), "127.0.0.1"),
            "credentials": pika.PlainCredentials("boss", "pw"),
        }
        with (
            amqp_channel(ports["amqp"], **options) as channel,
            pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"),
        ):
            channel.queue_declare("q")
