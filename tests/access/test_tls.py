import asyncio
import contextlib
import shutil
import socket
import ssl

import httpx
import pika
import pytest
import trustme

import headrace
from headrace.wires.mqtt.codes import BAD_LOGIN, NOT_AUTHORIZED
from tests.support.amqp import amqp_channel
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import WIRES, wait_until

AUTHORITY = trustme.CA()


def context(name=None, trusting=AUTHORITY, signer=AUTHORITY):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.configure_trust(made)
    if name is not None:
        signer.issue_cert("client.example", common_name=name).configure_cert(made)
    return made


def install(folder, authority):
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "new.pem")
    shutil.move(folder / "new.pem", folder / "server.pem")


def stomp_greeting(server, tls):
    with tls.wrap_socket(
        socket.create_connection(("127.0.0.1", server.stomp_port)), server_hostname="127.0.0.1"
    ) as s:
        s.sendall(b"CONNECT\naccept-version:1.2\n\n\0")
        return s.recv(9)


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    install(folder, AUTHORITY)
    AUTHORITY.cert_pem.write_to_path(folder / "ca.pem")
    tls = {
        "cert": str(folder / "server.pem"),
        "key": str(folder / "server.pem"),
        "clientCa": str(folder / "ca.pem"),
    }
    access = {
        "users": [
            {"name": "scada", "certificate": True, "roles": ["client"]},
            {"name": "admin", "password": "pw", "roles": ["admin"]},
        ],
        "roles": [{"name": "device", "permissions": [{"allow": ["write"], "topics": ["t/{user}"]}]}],
        "certificateRoles": ["device"],
    }
    server = start_module_server({**{wire: {"tls": tls} for wire in WIRES}, "access": access})
    server.certificates = folder
    return server


def test_a_certificate_logs_in_on_every_wire(server):
    tls = context("scada")
    assert PlainMqtt(server.mqtt_port, tls=tls).publish("a") == 0
    external = pika.credentials.ExternalCredentials()
    with amqp_channel(
        server.amqp_port, ssl_options=pika.SSLOptions(tls, "127.0.0.1"), credentials=external
    ) as channel:
        channel.queue_declare("q")
    assert stomp_greeting(server, tls) == b"CONNECTED"
    assert (
        httpx.get(f"https://127.0.0.1:{server.http_port}/api/v1/whoami", verify=tls).json()["name"] == "scada"
    )


def test_any_other_valid_certificate_gets_the_certificate_roles(server):
    with PlainMqtt(server.mqtt_port, tls=context("pump-7")) as client:
        assert (client.publish("t/pump-7"), client.publish("t/pump-8")) == (0, NOT_AUTHORIZED)


@pytest.mark.parametrize(
    ("name", "user"), [(None, None), (None, "scada"), ("admin", None), ("pump-7", "scada")]
)
def test_a_certificate_proves_its_own_name_and_only_where_that_is_allowed(server, name, user):
    assert PlainMqtt(server.mqtt_port, user, tls=context(name)).code == BAD_LOGIN


def test_a_strangers_certificate_fails_the_handshake(server):
    with pytest.raises(httpx.TransportError):
        httpx.get(
            f"https://127.0.0.1:{server.http_port}/healthz", verify=context("scada", signer=trustme.CA())
        )


def test_a_handshake_that_never_ends_is_closed_while_others_are_served(server):
    ports = (server.mqtt_port, server.amqp_port, server.stomp_port, server.http_port)
    stalled = [socket.create_connection(("127.0.0.1", port), timeout=50) for port in ports * 2]
    for each in stalled[4:]:
        each.sendall(b"\x16\x03\x01\x02\x00\x01")  # the start of a ClientHello
    with PlainMqtt(server.mqtt_port, tls=context("scada")) as client:
        assert client.publish("a") == 0
    for each in stalled:  # the event loop's own limit, of 60 s, would run into the timeout
        with each, contextlib.suppress(ConnectionResetError):
            assert each.recv(100) == b""


def limited(server, **limits):
    pem = str(server.certificates / "server.pem")
    return {"tls": {"cert": pem, "key": pem}, **limits}


def test_unfinished_handshakes_count_as_connections(server, start_server):
    def is_served():
        with contextlib.suppress(OSError), PlainMqtt(port, tls=context()) as client:
            return client.code == 0

    small = start_server({"mqtt": limited(server, connectionsMax=3)})
    port = small.mqtt_port
    with PlainMqtt(port, tls=context()) as first, socket.create_connection(("127.0.0.1", port)):
        with socket.create_connection(("127.0.0.1", port)):
            assert not is_served()
            assert "see the listener's connectionsMax" in small.log()
            assert first.publish("a") == 0
        wait_until(is_served)
        small.stop()


async def test_an_embedded_server_serves_tls_and_ends_unfinished_handshakes_when_it_stops(server, tmp_path):
    config = {"http": limited(server)}
    async with headrace.Server(config, data=tmp_path, mqtt="off", amqp="off", stomp="off", http="0") as own:
        stalled, writer = await asyncio.open_connection(*own.addresses["http"])
        async with httpx.AsyncClient(verify=context()) as client:
            assert (await client.get("https://{}:{}/readyz".format(*own.addresses["http"]))).is_success
    assert await asyncio.wait_for(stalled.read(), 8) == b""  # sooner than the handshake's own limit
    writer.close()


def test_a_renewed_certificate_is_served_without_dropping_anyone(server):
    renewed = trustme.CA()
    with PlainMqtt(server.mqtt_port, "admin", "pw", tls=context()) as earlier:
        (server.certificates / "server.pem").write_text("half written")
        wait_until(lambda: "the old certificate stays in use" in server.log())
        assert PlainMqtt(server.mqtt_port, "admin", "pw", tls=context()).code == 0
        install(server.certificates, renewed)
        wait_until(lambda: server.log().count("serves its new certificate") == 4)
        assert PlainMqtt(server.mqtt_port, "admin", "pw", tls=context(trusting=renewed)).code == 0
        assert earlier.publish("a") == 0
    install(server.certificates, AUTHORITY)
    assert server.reload(server.config_path.read_text())
    assert PlainMqtt(server.mqtt_port, "admin", "pw", tls=context()).code == 0
