"""Sources that are kept in the store."""

import pytest

from tests.support.devices import Meter
from tests.support.management import Manager
from tests.support.ports import reserve_port
from tests.support.server import run_headrace
from tests.support.sources import LIVE, wait_to_show
from tests.support.stored_routes import Stored
from tests.support.users import users


def meter_source(name, port, holding=0):
    signals = [{"id": "power", "holding": holding}]
    return {
        "name": name,
        "type": "modbus",
        "host": "localhost",
        "port": port,
        "every": "100ms",
        "signals": signals,
    }


def test_a_source_is_added_changed_and_outlasts_a_crash_until_the_policy_refuses_it(start_server):
    with Meter({0: [10, 11]}) as meter:
        config = {
            "routes": [LIVE],
            "sources": [meter_source("filed", meter.port) | {"device": {"fromEnv": "DEVICE"}}],
        }
        server = start_server(config, env={"DEVICE": "hidden"})
        sources = Stored(server, "sources")
        assert "belongs to the config file" in sources.refusal(meter_source("filed", meter.port))[1]
        assert sources.get("/filed/definition")["config"]["device"] == {"fromEnv": "DEVICE"}
        sources.save(meter_source("meter", meter.port))
        wait_to_show(server, "meter", power=(10, "GOOD"))
        sources.save(meter_source("meter", meter.port, 1), 1)
        assert sources.refusal(meter_source("meter", meter.port), 1)[0] == 412
        wait_to_show(server, "meter", power=(11, "GOOD"))
        assert not server.reload({"sources": [meter_source("meter", meter.port)]})
        server.write_config(config)
        server.crash_and_restart()
        meter.set(1, [12])
        wait_to_show(server, "meter", power=(12, "GOOD"))
        assert server.reload(config | {"access": {"outbound": {"deny": ["loopback"]}}})
        rows = {row["name"]: row for row in Manager(server).items("/sources")}
        assert (rows["filed"]["owner"], rows["filed"]["fault"]) == ("file", None)
        assert "access.outbound refuses 127.0.0.1" in rows["meter"]["fault"]
        assert sources.refusal(meter_source("other", meter.port))[0] == 403
        assert server.reload(config)
        restored = run_headrace("sources", "restore", "meter", 1, env={"HEADRACE_URL": server.url})
        assert restored.stdout == "Saved as version 3.\n"
        wait_to_show(server, "meter", power=(10, "GOOD"))


@pytest.fixture(scope="module")
def guarded(start_module_server):
    permissions = [
        {"allow": ["write"], "topics": ["ecv1/own/#"]},
        {"allow": ["read", "configure"], "management": ["sources"]},
    ]
    access = {
        "users": users(root="admin", ann="author"),
        "roles": [{"name": "author", "permissions": permissions}],
    }
    server = start_module_server()
    server.ours = reserve_port(server)
    allowed = [f"127.0.0.1:{server.ours}"]
    assert server.reload({"access": access | {"outbound": {"allow": allowed}}})
    return server


def test_a_source_reaches_neither_the_servers_files_nor_beyond_its_author(guarded):
    sources, own = Stored(guarded, "sources", "ann"), meter_source("own", guarded.ours)
    plc = {"name": "own", "type": "opcua", "url": f"opc.tcp://127.0.0.1:{guarded.ours}", "browse": "Objects"}
    for config, status, cause in (
        (own | {"device": "theirs"}, 403, "device: user 'ann' may not write the topic 'ecv1/theirs/"),
        (own | {"port": guarded.http_port}, 403, "host: access.outbound refuses"),
        (own | {"host": None, "serial": {"port": "cable"}}, 400, "serial: only the config file"),
        (
            plc | {"security": {"cert": "a", "key": "b", "serverCert": "c"}},
            400,
            "security: the store holds no login",
        ),
        (plc | {"password": "hunter2"}, 400, "under `sourceLogins` in the config file"),
        (plc | {"password": {"fromEnv": "HOME"}}, 400, "password: only the config file"),
        (own | {"type": "bacnet"}, 400, "type: choose from opcua, modbus"),
    ):
        refusal = sources.refusal(config)
        assert (refusal[0], cause in refusal[1]) == (status, True), refusal
    sources.save(own)
