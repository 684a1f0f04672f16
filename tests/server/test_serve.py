import os
import socket
import subprocess

import apsw
import httpx
import pytest

import headrace
from tests.support.server import HEADRACE, WIRES, clean_environment, run_headrace

ALL_OFF = [word for wire in WIRES for word in (f"--{wire}", "off")]


def refusal(tmp_path, *flags, env=None):
    result = run_headrace("serve", *flags, cwd=tmp_path, env=env)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_it_is_ready_and_says_whether_it_is_compiled(server):
    assert httpx.get(f"{server.url}/healthz").status_code == 200
    assert httpx.get(f"{server.url}/readyz").status_code == 200
    assert ("(compiled by mypyc)" if os.environ.get("EXPECT_COMPILED") else "(uncompiled)") in server.log()


def test_port_0_takes_a_free_port_which_the_banner_names(start_server):
    server = start_server(flags=[word for wire in WIRES for word in (f"--{wire}", "127.0.0.1:0")])
    assert len(set(server.ports.values())) == len(WIRES)
    for port in server.ports.values():
        assert f"127.0.0.1:{port}" in server.log()
        socket.create_connection(("127.0.0.1", port)).close()
    assert httpx.get(f"{server.url}/readyz").status_code == 200


def test_a_bad_config_stops_the_start(tmp_path):
    (tmp_path / "headrace.yaml").write_text("device: a\nrouts: []\n")
    assert "headrace.yaml:2: routs: unknown key; did you mean `routes`?" in refusal(tmp_path, *ALL_OFF)


def test_a_busy_port_names_its_flag_and_flags_beat_variables_beat_the_file(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        variable, flag = (f"127.0.0.1:{each.getsockname()[1]}" for each in (one, two))
        (tmp_path / "headrace.yaml").write_text("{mqtt: off, amqp: off, stomp: off, http: off}")
        env = {"HEADRACE_AMQP": variable}
        assert f"{variable}: the port is in use; choose another address with --amqp" in refusal(
            tmp_path, env=env
        )
        assert flag in refusal(tmp_path, "--amqp", flag, env=env)


def test_the_config_is_read_once_so_it_may_come_through_a_pipe(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = f"mqtt: {taken.getsockname()[1]}"
        command = [*HEADRACE, "serve", "-c", "/dev/stdin", *ALL_OFF[2:]]
        result = subprocess.run(
            command,
            input=config,
            cwd=tmp_path,
            env=clean_environment(),
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert "the port is in use" in result.stderr


def test_a_second_server_cannot_have_the_same_folder(server, tmp_path):
    message = refusal(tmp_path, "--data", server.data, *ALL_OFF)
    assert f"in use by another server (process {server.process.pid})" in message


def test_a_store_of_a_newer_format_is_refused_untouched(start_server, tmp_path):
    server = start_server()
    server.stop()
    path = server.data / "headrace.db"
    db = apsw.Connection(str(path))
    db.pragma("user_version", 999)
    db.close()
    before = path.read_bytes()
    assert "has format 999" in refusal(tmp_path, "--data", server.data, *ALL_OFF)
    assert path.read_bytes() == before


def test_a_bad_reload_leaves_the_server_running(start_server):
    server = start_server()
    assert not server.reload("routes: 5")
    assert httpx.get(f"{server.url}/readyz").status_code == 200


async def test_it_can_be_embedded_twice_in_one_program(tmp_path):
    for _ in range(2):
        async with headrace.Server(data=tmp_path, mqtt="0", amqp="off", stomp="off", http="0") as server:
            assert list(server.addresses) == ["mqtt", "http"]
            url = "http://{}:{}/readyz".format(*server.addresses["http"])
            async with httpx.AsyncClient() as client:
                assert (await client.get(url)).status_code == 200
    with pytest.raises(httpx.ConnectError):
        httpx.get(url)
