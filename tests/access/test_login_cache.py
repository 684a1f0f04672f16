"""What is remembered of passwords is of no use to whoever has only the data folder."""

import os

import argon2
import httpx
import pytest

from headrace.access.boot_secret import boot_secret
from tests.support.plain_mqtt import PlainMqtt

HASH = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash("right")
USERS = [
    {"name": "pump", "passwordHash": HASH, "roles": ["client"]},
    {"name": "admin", "password": "pw", "roles": ["admin"]},
]


def logs_in(server, user, password):
    with PlainMqtt(server.mqtt_port, user, password) as client:
        return client.code == 0


def cache_of(server):
    (file,) = server.folder.rglob("logins.cache")
    return file.read_text()


def test_the_cache_depends_on_a_secret_that_is_neither_stored_nor_shown(start_server):
    first, second = "first" * 8, "second" * 8
    server = start_server({"access": {"users": USERS, "rememberLoginsSecret": first}})
    assert logs_in(server, "pump", "right")
    before = cache_of(server).split()
    shown = httpx.get(f"{server.url}/api/v1/config", auth=("admin", "pw"))
    assert shown.status_code == 200 and first not in shown.text

    server.config_path.write_text(server.config_path.read_text().replace(first, second))
    server.crash_and_restart()
    assert cache_of(server) == ""
    assert logs_in(server, "pump", "right") and not logs_in(server, "pump", "right\0")
    assert len(before) == 3 and set(before).isdisjoint(cache_of(server).split())


def test_by_default_the_cache_outlives_a_crash(start_server):
    if boot_secret() is None:
        pytest.skip("this machine has no usable /dev/shm")
    server = start_server({"access": {"users": USERS}})
    assert logs_in(server, "pump", "right")
    before = cache_of(server)
    server.crash_and_restart()
    assert cache_of(server) == before != ""

    assert not logs_in(server, "hr_a-key-in-the-wrong-field", "x") and not logs_in(server, "pump", "x")
    assert "'pump'" in server.log() and "wrong-field" not in server.log()


def test_the_boot_secret_is_made_once_and_trusted_only_while_private(tmp_path):
    secret = boot_secret(tmp_path)
    (file,) = tmp_path.iterdir()
    assert len(secret) == 32 and boot_secret(tmp_path) == secret
    file.chmod(0o644)
    assert boot_secret(tmp_path) is None
    file.chmod(0o600)
    file.symlink_to(file.rename(tmp_path / "planted"))
    assert boot_secret(tmp_path) is None
    file.unlink()
    os.mkfifo(file, 0o600)
    assert boot_secret(tmp_path) is None
    file.unlink()
    assert boot_secret(tmp_path) not in (None, secret)
    assert boot_secret(tmp_path / "absent") is None
