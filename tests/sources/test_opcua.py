import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from asyncua import ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID

from headrace.config.documents import parse_document
from tests.support.devices import NAMESPACE, Plc, SlowLink
from tests.support.server import run_headrace, wait_until
from tests.support.sources import (
    history,
    shown,
    statuses,
    twin,
    wait_for_error,
    wait_to_show,
    with_sources,
    write,
)
from tests.support.stored_routes import Stored

TYPES = ua.VariantType
PRESS = {
    "Press/Force": ua.Variant(1.5, TYPES.Double),
    "Press/Oil temperature": ua.Variant(21.3, TYPES.Float),
    "Press/Motor/Speed": ua.Variant(1450, TYPES.Int16),
    "Press/Motor/Running": ua.Variant(True, TYPES.Boolean),
    "Press/Strokes": ua.Variant(2**63 + 1, TYPES.UInt64),
    "Press/Recipe": ua.Variant(ua.LocalizedText("Deckel"), TYPES.LocalizedText),
    "Press/Profile": ua.Variant([0.1, 0.2], TYPES.Float),
    "Oven/Heat;zone=1": ua.Variant(200, TYPES.Int32),
    "Oven/Door": ua.Variant("shut", TYPES.String),
    "Counter/Parts": ua.Variant(0, TYPES.Int32),
    "Counter/Shift": ua.Variant(1, TYPES.Int32),
}


@pytest.fixture(scope="module")
def plc():
    with Plc(PRESS, historized=["Counter/Parts"], units={"Press/Oil temperature": "CEL"}) as running:
        yield running


def source(url, name, **settings):
    return {"name": name, "type": "opcua", "url": url, **settings}


def test_a_subtree_reaches_a_twin_with_its_times_units_and_status(plc, start_server):
    server = start_server(with_sources(source(plc.url, "press", device="press-1", browse="Objects/Press")))
    expected = {
        "Force": 1.5,
        "Oil_temperature": 21.3,
        "Motor_Speed": 1450,
        "Motor_Running": True,
        "Strokes": 2**63 + 1,
        "Recipe": "Deckel",
        "Profile": [0.1, 0.2],
    }
    wait_to_show(server, "press-1", **{name: (value, "GOOD") for name, value in expected.items()})
    assert shown(server, "press-1").keys() == expected.keys()
    assert twin(server, "press-1")["Oil_temperature"]["unitCode"] == "CEL"

    measured = datetime.now(UTC).replace(microsecond=123_456) + timedelta(seconds=1)
    plc.set("Press/Force", 2.5, measured, "UncertainLastUsableValue")
    wait_to_show(server, "press-1", Force=(2.5, "UNCERTAIN"))
    assert datetime.fromisoformat(twin(server, "press-1")["Force"]["observedAt"]) == measured
    plc.set("Press/Motor/Speed", 0, status="BadSensorFailure")
    plc.set("Press/Oil temperature", float("nan"))
    wait_to_show(server, "press-1", Motor_Speed=(1450, "BAD"), Oil_temperature=(21.3, "BAD"))
    metrics = httpx.get(f"{server.url}/metrics").text
    assert 'headrace_source_connected{source="press"} 1' in metrics


def test_a_bad_node_is_named_and_set_points_are_checked(plc, start_server):
    signals = [
        {"id": "heat", "node": f"nsu={NAMESPACE};s=Oven/Heat;zone=1", "writable": True},
        {"id": "door", "node": "Objects/Oven/Door"},
        {"id": "gone", "node": "ns=2;s=Gone"},
        {"id": "typo", "node": "Objects/Oven/Dor"},
    ]
    config = with_sources(
        source(plc.url, "oven", signals=signals), source(plc.url, "lost", browse="Objects/Pres")
    )
    server = start_server(config)
    wait_to_show(server, "oven", heat=(200, "GOOD"), door=("shut", "GOOD"))
    wait_for_error(server, "lost", "Objects has no 'Pres'; it has ")
    faults = wait_until(lambda: statuses(server)["oven"]["faults"])
    assert "BadNodeIdUnknown" in faults["gone"]
    assert "Objects/Oven has no 'Dor'" in faults["typo"]
    assert "BadNodeIdUnknown" in run_headrace("sources", "--url", server.url).stdout

    assert run_headrace("sources", "write", "oven", "heat", "-5", "--url", server.url).returncode == 0
    wait_to_show(server, "oven", heat=(-5, "GOOD"))
    for value in (1.5, 2**31, "7", True, None):
        assert write(server, "oven", "heat", value).status_code == 400
    assert write(server, "oven", "door", "open").status_code == 403
    assert (plc.get("Oven/Heat;zone=1"), plc.get("Oven/Door")) == (-5, "shut")

    config["sources"] = config["sources"][1:]
    assert server.reload(config)
    wait_to_show(server, "oven", heat=(-5, "STALE"))


def test_each_value_counts_once_through_an_outage_of_either_side(plc, start_server):
    def count(*parts):
        for each in parts:
            plc.set("Counter/Parts", each)

    server = start_server(with_sources(source(plc.url, "counter", browse="Objects/Counter")))
    wait_to_show(server, "counter", Parts=(0, "GOOD"), Shift=(1, "GOOD"))
    server.kill()
    count(1, 2, 3)
    server.start()
    wait_to_show(server, "counter", Parts=(3, "GOOD"))
    assert history(server, "counter", "Shift") == [(1, "GOOD")]

    plc.stop()
    wait_to_show(server, "counter", Parts=(3, "STALE"), Shift=(1, "STALE"))
    wait_for_error(server, "counter", "Connection refused")
    count(4, 5)
    plc.start()
    wait_to_show(server, "counter", Parts=(5, "GOOD"), Shift=(1, "GOOD"))

    [driver] = [
        pid for pid in children(server) if "driver_process" in Path(f"/proc/{pid}/cmdline").read_text()
    ]
    os.kill(driver, signal.SIGKILL)
    count(6, 7)
    wait_to_show(server, "counter", Parts=(7, "GOOD"))
    assert [value for value, quality in history(server, "counter", "Parts") if quality == "GOOD"] == [
        *range(8)
    ]
    assert [quality for _, quality in history(server, "counter", "Shift")] == ["GOOD", "STALE", "GOOD"]


def children(server):
    """All processes below the server's."""
    found = [server.process.pid]
    for pid in found:
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return found[1:]


def test_a_server_that_stops_answering_turns_its_signals_stale(plc, start_server):
    with SlowLink(plc.port) as link:
        door = [{"id": "door", "node": "Objects/Oven/Door"}]
        slow = source(f"opc.tcp://127.0.0.1:{link.port}", "slow", signals=door, timeout="2s")
        server = start_server(with_sources(slow, source(plc.url, "quick", signals=door)))
        wait_to_show(server, "slow", door=("shut", "GOOD"))
        link.open.clear()
        wait_to_show(server, "slow", door=("shut", "STALE"))
        wait_for_error(server, "slow", "did not answer within 2s")
        wait_to_show(server, "quick", door=("shut", "GOOD"))
        link.open.set()
        wait_to_show(server, "slow", door=("shut", "GOOD"))


class OneUser:
    def get_user(self, _, username=None, password=None, certificate=None):
        return User(UserRole.User) if (username, password) == ("eva", "geheim") else None


def test_browse_makes_a_config_that_trusts_one_certificate_and_logs_in(start_server, tmp_path):
    async def secure(server):
        key, cert = tmp_path / "plc.pem", tmp_path / "plc.der"
        uses = [ExtendedKeyUsageOID.SERVER_AUTH]
        await setup_self_signed_certificate(key, cert, server.get_application_uri(), "127.0.0.1", uses, {})
        await server.load_certificate(cert)
        await server.load_private_key(key)
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])

    variables = {
        "Tank/Level": ua.Variant(3.0, TYPES.Double),
        'Tank/a: "b" #c': ua.Variant("x\ny", TYPES.String),
    }
    password = {"OPCUA_PASSWORD": "geheim"}
    with Plc(variables, set_up=secure, user_manager=OneUser()) as plc:
        flags = ("--path", "Objects/Tank", "--user", "eva")
        assert "--trust" in run_headrace("browse", plc.url, *flags, env=password).stderr
        printed = run_headrace("browse", plc.url, *flags, "--trust", tmp_path / "pki", env=password)
        assert "SHA-256" in printed.stderr
        assert "geheim" not in printed.stdout
        [good] = parse_document(printed.stdout)["sources"]
        untrusted = good["security"] | {"serverCert": good["security"]["cert"]}
        config = with_sources(
            good,
            good | {"name": "wrong", "password": "guess"},
            good | {"name": "untrusted", "security": untrusted},
            source(plc.url, "plain", browse="Objects"),
        )
        server = start_server(config, env=password)
        wait_to_show(server, "plc", Level=(3.0, "GOOD"), a_b_c=("x\ny", "GOOD"))
        wait_for_error(server, "wrong", "check `user` and `password`")
        wait_for_error(server, "untrusted", "not the trusted one; it shows CN=")
        wait_for_error(server, "plain", "takes only Basic256Sha256 SignAndEncrypt")
        assert "geheim" not in server.log() + httpx.get(f"{server.url}/api/v1/config").text

        # A stored source gets the same login from the config file, in the login's namespace alone.
        login = {key: good[key] for key in ("url", "user", "password", "security")}
        stored = Stored(server, "sources")
        stored.save(source(plc.url, "stored", browse="Objects/Tank"))
        assert server.reload(with_sources() | {"sourceLogins": [login | {"namespace": "north"}]})
        wait_for_error(server, "stored", "takes only Basic256Sha256 SignAndEncrypt")
        assert not server.reload({"sourceLogins": [login, login]})
        assert server.reload(with_sources() | {"sourceLogins": [login]})
        wait_to_show(server, "stored", Level=(3.0, "GOOD"), a_b_c=("x\ny", "GOOD"))
        paths = ("config", "audit", "sources", "sources/stored/definition", "sources/stored/versions/1")
        shown = [httpx.get(f"{server.url}/api/v1/{path}").raise_for_status().text for path in paths]
        assert "geheim" not in server.log() + str(shown)
        assert not [
            path for path in server.data.rglob("*") if path.is_file() and b"geheim" in path.read_bytes()
        ]
