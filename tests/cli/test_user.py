import json
import subprocess

from headrace.access.hashing import password_matches
from headrace.wires.mqtt.codes import BAD_LOGIN, NOT_AUTHORIZED
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import HEADRACE, ServerProcess, clean_environment


def user(*arguments, typed="", env=None):
    command, env = [*HEADRACE, "user", *map(str, arguments)], clean_environment() | (env or {})
    return subprocess.run(command, input=typed, env=env, capture_output=True, text=True, timeout=120)


def test_users_are_managed_before_the_server_starts_and_while_it_runs(tmp_path):
    server = ServerProcess(tmp_path)
    stopped = ["--data", server.data, "-c", server.config_path]
    key = user("add", "root", "--role", "admin", *stopped).stdout.strip()
    assert (
        user(
            "add", "René/1", "--role", "client", "--password", *stopped, typed="mot de passe é\r\n"
        ).returncode
        == 0
    )
    assert "there already is a user" in user("add", "root", "--role", "admin", *stopped).stderr
    assert key.encode() not in (server.data / "headrace.db").read_bytes()

    with server, PlainMqtt(server.mqtt_port, "René/1", "mot de passe é") as device:
        assert device.code == 0
        local = {"HEADRACE_HTTP": f"127.0.0.1:{server.http_port}"}
        assert "--token" in user("list", *stopped, env=local).stderr
        running = ["--url", server.url, "--token", key]
        new_key = user("set", "René/1", "--no-password", "--api-key", "add", *running).stdout.strip()
        assert device.next().code == NOT_AUTHORIZED
        assert PlainMqtt(server.mqtt_port, "René/1", new_key).code == 0
        assert user("remove", "René/1", *running).returncode == 0
        assert PlainMqtt(server.mqtt_port, "René/1", new_key).code == BAD_LOGIN

    listed = json.loads(user("list", "--json", *stopped).stdout)
    assert [(each["name"], each["roles"], each["apiKeys"]) for each in listed] == [("root", ["admin"], 1)]


def test_hash():
    assert password_matches(user("hash", typed="secret\n").stdout.strip(), b"secret")
