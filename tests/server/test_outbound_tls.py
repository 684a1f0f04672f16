"""The TLS of connections that Headrace opens, with an authority made as Mosquitto's manual says."""

import configparser
import json
import os
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.endpoint import Endpoint, subscribe
from tests.support.mosquitto import Mosquitto
from tests.support.server import HEADRACE, clean_environment, run_headrace, wait_until
from tests.support.tenant import PUMP, done

# What Python 3.13 and later do, so that these tests mean the same on earlier versions.
AS_ON_PYTHON_3_13 = """
import ssl

def strict(*arguments, create=ssl.create_default_context, **options):
    context = create(*arguments, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context

ssl.create_default_context = strict
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    (folder / "sitecustomize.py").write_text(AS_ON_PYTHON_3_13)
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {new_key} -extensions v3_ca -subj /CN=authority -keyout ca.key -out ca.crt",
        f"req {new_key} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def env(files):
    path = os.pathsep.join(filter(None, [str(files), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "SSL_CERT_FILE": str(files / "ca.crt")}


def serving(files):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files / "server.crt", files / "server.key")
    return context


def test_a_bridge_connects_and_still_checks_the_name(start_server, tmp_path, files, env):
    settings = f"allow_anonymous true\ncertfile {files}/server.crt\nkeyfile {files}/server.key"
    with Mosquitto(tmp_path, settings) as remote:
        link = {"port": remote.port, "tls": {"caFile": str(files / "ca.crt")}}
        hosts = {"right": "127.0.0.1", "wrong": "localhost"}
        server = start_server({"bridges": [link | {"name": k, "host": v} for k, v in hosts.items()]}, env=env)
        wait_until(lambda: "bridge right is connected" in server.log())
        wait_until(lambda: "Hostname mismatch" in server.log())


def test_a_notification_goes_out(start_server, files, env):
    server, endpoint = start_server(env=env), Endpoint()
    endpoint.socket = serving(files).wrap_socket(endpoint.socket, server_side=True)
    with endpoint, httpx.Client(base_url=f"{server.url}/ngsi-ld/v1") as twins:
        subscribe(twins, endpoint.url.replace("http:", "https:"))
        done(twins.post("/entities", json={"id": PUMP, "type": "Pump", "flow": 1}), 201)
        assert endpoint.entity()["id"] == PUMP


def test_the_command_line_connects(start_server, files, env):
    server = start_server({"http": {"tls": {"cert": f"{files}/server.crt", "key": f"{files}/server.key"}}})
    url = server.url.replace("http:", "https:")
    run_headrace("status", "--url", url, "--ca", files / "ca.crt", env=env).check_returncode()


@pytest.mark.parametrize("offers_tls", [True, False])
def test_a_node_logs_in_to_nats_only_over_tls(tmp_path, files, env, offers_tls):
    """The first lines of the protocol are enough to see where the password goes."""
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        listener.settimeout(60)
        url = f"tls://node:secret@127.0.0.1:{listener.getsockname()[1]}"
        wires = [part for wire in ("mqtt", "amqp", "stomp", "http") for part in (f"--{wire}", "127.0.0.1:0")]
        command = [*HEADRACE, "serve", "--nats", url, "--postgres", "postgresql://127.0.0.1:1/none", *wires]
        command += ["--allow-unsynced"]
        with subprocess.Popen(command, cwd=tmp_path, env=clean_environment() | env, stderr=log) as node:
            try:
                connection, _ = listener.accept()
                connection.settimeout(60)
                info = {"max_payload": 1 << 20, "auth_required": True, "tls_required": offers_tls}
                connection.sendall(b"INFO %b\r\n" % json.dumps(info).encode())
                if offers_tls:
                    connection = serving(files).wrap_socket(connection, server_side=True)
                with connection:
                    assert (b"secret" in connection.recv(4096)) == offers_tls
                if not offers_tls:
                    wait_until(lambda: "offers no TLS" in (tmp_path / "log").read_text())
            finally:
                node.terminate()


def test_the_systemd_unit_keeps_trying_while_the_database_is_down(tmp_path):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(Path(__file__).parents[2] / "deploy/headrace.service")
    failed = run_headrace("serve", "--postgres", "postgresql://127.0.0.1:1/none", cwd=tmp_path)
    assert str(failed.returncode) not in ("0", *unit["Service"]["RestartPreventExitStatus"].split())
    assert (unit["Service"]["Restart"], unit["Unit"]["StartLimitIntervalSec"]) == ("on-failure", "0")
