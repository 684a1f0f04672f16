"""The client, against a real Mosquitto."""

import asyncio
import subprocess

import pytest
import uvloop

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.client import MqttError, Refused, connect
from headrace.wires.mqtt.packets import Publish, TopicFilter
from headrace.wires.mqtt.remote import Remote
from tests.support.mosquitto import Mosquitto, program


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 10000") as broker:
        yield broker


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
@pytest.mark.parametrize("qos", [0, 1, 2])
async def test_pipelined_publishes_arrive_in_order(mosquitto, version, qos):
    got = []

    def take(client, message):
        got.append((message.payload, message.qos))
        client.ack(message)

    remote = Remote(host="127.0.0.1", port=mosquitto.port, version=version)
    async with await connect(remote, on_message=take) as client:
        assert await client.subscribe(TopicFilter("a/#", 2)) == [2]
        for number in range(100):
            client.send(Publish("a/b", b"%d" % number, qos))
        await client.flush()
        await client.until(lambda: len(got) == 100)
    assert got == [(b"%d" % number, qos) for number in range(100)]


async def test_unacknowledged_message_comes_again_with_its_properties(mosquitto):
    got = []
    remote = Remote(host="127.0.0.1", port=mosquitto.port, client_id="c")
    options = {"on_message": lambda _, message: got.append(message), "session_expiry_s": 60}
    async with await connect(remote, **options) as client:
        await client.subscribe(TopicFilter("a", 1))
        await client.publish(Publish("a", b"x", 1, properties={"user": [("k", "v")]}))
        await client.until(lambda: len(got) == 1)
    async with await connect(remote, clean_start=False, **options) as client:
        assert client.session_present
        await client.until(lambda: len(got) == 2)
    assert got[1].properties == {"user": [("k", "v")]}


async def test_oversized_publish_is_refused_and_the_connection_lives(mosquitto):
    async with await connect(Remote.from_url(f"127.0.0.1:{mosquitto.port}")) as client:
        client.send(Publish("a", bytes(20_000), 1))
        with pytest.raises(Refused, match="too large"):
            await client.flush()
        await client.publish(Publish("a", b"small", 1))


async def test_lost_connection_fails_what_is_unconfirmed(mosquitto):
    client = await connect(Remote.from_url(f"127.0.0.1:{mosquitto.port}"))
    mosquitto.stop()
    outcomes = []
    for _ in range(30):
        client.send(Publish("a", b"", 1), outcomes.append)
    error = await client.closed()
    assert outcomes == [error] * 30
    with pytest.raises(MqttError, match=rf"cannot connect to 127\.0\.0\.1:{mosquitto.port}"):
        await connect(Remote.from_url(f"127.0.0.1:{mosquitto.port}"))


def test_a_connect_can_be_cancelled_in_any_loop_turn(mosquitto):
    errors = []

    async def cancel_after(turns):
        connecting = asyncio.create_task(connect(Remote.from_url(f"127.0.0.1:{mosquitto.port}")))
        for _ in range(turns):
            await asyncio.sleep(0)
        connecting.cancel()
        [outcome] = await asyncio.gather(connecting, return_exceptions=True)
        if not isinstance(outcome, asyncio.CancelledError):
            await outcome.close()

    async def cancel_in_each_turn():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        for turns in list(range(10)) * 5:
            await cancel_after(turns)

    uvloop.run(cancel_in_each_turn())
    assert errors == []


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
async def test_login(tmp_path, version):
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "ann", "right"], check=True)
    with Mosquitto(tmp_path, f"password_file {tmp_path}/users") as broker:
        login = {"host": "127.0.0.1", "port": broker.port, "version": version, "username": "ann"}
        async with await connect(Remote(**login, password="right")) as client:
            assert client.connected
        with pytest.raises(Refused) as caught:
            await connect(Remote(**login, password="wrong"))
    assert caught.value.code == codes.NOT_AUTHORIZED


def test_url():
    remote = Remote.from_url("mqtts://a%40b:p%2F@[::1]")
    assert (remote.address, remote.username, remote.password) == ("[::1]:8883", "a@b", "p/")
    with pytest.raises(ValueError, match="mqtt://host:port"):
        Remote.from_url("http://localhost")
