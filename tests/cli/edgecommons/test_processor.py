"""`headrace processor` in the place of the edgecommons processor, on a real Mosquitto."""

import json
import re
import subprocess
from pathlib import Path

import duckdb
import httpx
import pytest
import trustme

from headrace.routes.edgecommons.protobuf import codec
from tests.support.attached import Attached, original, plain_environment, write
from tests.support.mosquitto import Mosquitto, program
from tests.support.mqtt import paho_client
from tests.support.routes import LARGE_INTEGER, Client, decoded, route, update
from tests.support.server import HEADRACE, wait_until

FLEET = "ecv1/+/+/+/data/#"
FLOW = "ecv1/pump-1/adapter/main/data/flow"
DERIVED = {"script": {"source": "body", "output": {"topic": "derived"}}}
HOST = ("--platform", "HOST", "--transport", "MQTT", "-t", "gw")


@pytest.fixture
def bus(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def joined(port, *filters, device="gw"):
    """A client, once the processor's `state` shows that it is on the bus."""
    client = Client(port, f"ecv1/{device}/telemetry-processor/state", device=device)
    assert client.receive()["body"]["status"] == "RUNNING"
    client.__exit__()
    return Client(port, *filters, device=device)


def beating(port, *routes, **blocks):
    return original(port, *routes, heartbeat={"intervalSecs": 0.2}, **blocks)


def values(results):
    return [result["body"]["samples"][0]["value"] for result in results]


def test_a_sites_config_runs_as_it_is(tmp_path, bus):
    (tmp_path / "scripts/gw").mkdir(parents=True)
    (tmp_path / "scripts/gw/double.lua").write_text("return {doubled = value * 2}")
    config = beating(bus.port, tags={"site": "weir/1"})
    config["component"] = {
        "global": {"defaults": {"target": "local", "scriptsDir": "scripts/{ThingName}"}},
        "instances": [
            {
                "id": "thin",
                "subscribe": [FLEET, "ecv1/+/adapter/+/data/#"],
                "pipeline": [{"filter": {"quality": "GOOD"}}, {"sample": {"everyN": 2.0}}],
                "publish": {"topic": "ecv1/{ThingName}/{ComponentName}/thin/data/{site}"},
                "maxQueue": 1000.0,
            },
            {
                "id": "double",
                "subscribe": [FLEET],
                "scriptEngine": "lua",
                "pipeline": [{"filter": {"script": "return value == 3"}}, {"script": {"file": "double.lua"}}],
            },
            {
                "id": "broken",
                "subscribe": [FLEET],
                "pipeline": [{"aggregate": {"window": "0s", "fn": ["avg"]}}],
            },
            {"id": "keep", "subscribe": [FLEET], "target": "stream:archive"},
            {
                "id": "hourly",
                "subscribe": [FLEET],
                "pipeline": [{"aggregate": {"window": "86400000s", "fn": ["count"]}}],
                "publish": {"topic": "out/hourly"},
            },
        ],
    }
    sink = {"type": "file", "dir": "files/{ThingName}", "partitionBy": "y={yyyy}"}
    config["streaming"] = {"streams": [{"name": "archive", "sink": sink, "buffer": {"path": "spool"}}]}
    write(tmp_path / "config.json", config)
    thin = "ecv1/gw/telemetry-processor/thin/data/weir_1"
    with Attached(tmp_path, *HOST) as processor, joined(bus.port, thin, FLOW, "out/#") as client:
        sent = [update(LARGE_INTEGER), update(0, quality="BAD"), update(2, device="pump-2"), update(3)]
        client.publish("ecv1/pump-1/adapter/main/data/other", *map(codec.encode, sent[:3]))
        client.publish(FLOW, codec.encode(sent[3]))
        wait_until(lambda: client.stats("keep")["streamAppends"] == 4)
        got = [(message.topic, decoded(message.payload)) for message in client.received()]
        thinned = [result for topic, result in got if topic == thin]
        assert values(thinned) == [LARGE_INTEGER, 3]  # the original's key merges the two devices
        assert thinned[0]["identity"] == {
            "hier": [{"level": "device", "value": "gw"}],
            "path": "gw",
            "component": "telemetry-processor",
            "instance": "thin",
        }
        assert [result["body"] for topic, result in got if topic == FLOW] == [sent[3]["body"], {"doubled": 6}]
        stats = client.command("get-stats")["routes"]
        assert {each["id"]: each["in"] for each in stats} == dict.fromkeys(
            ("thin", "double", "keep", "hourly"), 4
        )
        assert "the route broken is skipped: component.instances[2].pipeline[0].aggregate" in processor.log()

        processor.stop()
        assert client.receive()["body"]["agg"] == {"count": 4}
    rows = duckdb.sql(f"SELECT * FROM read_parquet('{tmp_path}/files/gw/y=*/*.parquet', hive_partitioning=0)")
    assert (rows.columns[0], rows.columns[-1], len(rows.columns)) == ("tags", "offset", 16)
    assert rows["valueLong"].fetchall() == [(LARGE_INTEGER,), (0,), (2,), (3,)]
    assert (tmp_path / "spool/headrace-data").is_dir()
    assert "MQTT " not in processor.log()  # it has no listener of its own


def test_it_waits_for_mosquitto_and_survives_its_restart_and_its_own_crash(tmp_path):
    bus = Mosquitto(tmp_path)
    pairs = route("pairs", {"aggregate": {"window": "2", "fn": ["sum"]}})
    write(tmp_path / "config.json", beating(bus.port, pairs, health={"enabled": True, "port": 0}))
    with Attached(tmp_path, *HOST) as processor:
        ready = processor.url("/readyz")
        assert (httpx.get(processor.url("/livez")).status_code, httpx.get(ready).status_code) == (200, 503)
        with bus:
            wait_until(lambda: httpx.get(ready).status_code == 200)
            with Client(bus.port, device="gw") as client:
                client.publish("in/pairs", 1)
                assert client.stats("pairs")["in"] == 1
        wait_until(lambda: httpx.get(ready).status_code == 503)
        with bus:
            wait_until(lambda: httpx.get(ready).status_code == 200)
            with Client(bus.port, "out/#", device="gw") as client:
                client.publish("in/pairs", 2, 10)
                assert [each["agg"] for each in client.results()] == [{"sum": 3}]
                processor.kill()
                ready = processor.start().url("/readyz")
                wait_until(lambda: httpx.get(ready).status_code == 200)
                client.publish("in/pairs", 20)
                wait_until(lambda: client.receive()["agg"] == {"sum": 30})  # the last may come again
                processor.stop()


def test_plain_json_sent_back_to_its_own_topic_does_not_loop(tmp_path, bus):
    write(tmp_path / "config.json", beating(bus.port, route("same", target="local")))
    with Attached(tmp_path, *HOST), joined(bus.port, "in/#") as client:
        client.publish("in/same", 21.5, 21.5, {"a": 1})
        wait_until(lambda: client.stats("same")["out"] == 3)
        assert sorted(map(str, client.results())) == [*["21.5"] * 4, *["{'a': 1}"] * 2]
        assert client.stats("same")["in"] == 3


def test_a_changed_file_changes_routes_subscriptions_and_the_log(tmp_path, bus):
    pairs = route("pairs", {"aggregate": {"window": "2", "fn": ["sum"]}})
    write(tmp_path / "config.json", beating(bus.port, pairs))
    with Attached(tmp_path, *HOST) as processor, joined(bus.port, "out/#") as client:
        client.publish("in/pairs", 1)
        layout = {"rust_format": "<{level}> {message}"}
        write(tmp_path / "config.json", beating(bus.port, pairs, route("new"), logging=layout))
        processor.wait_for_log("<INFO> the config was reloaded")
        client.command("ping")  # behind the new subscription
        client.publish("in/new", "hello")
        assert client.receive() == "hello"

        write(tmp_path / "config.json", beating(bus.port, pairs, route("new", {"sample": {}})))
        refusal = client.command("reload-config")
        assert (refusal["code"], "component.instances[1]" in refusal["message"]) == ("RELOAD_FAILED", True)
        write(tmp_path / "config.json", beating(bus.port + 1, pairs, route("new"), logging=layout))
        processor.wait_for_log("<WARN> messaging.* restart")
        client.publish("in/pairs", 2)
        assert client.receive()["agg"] == {"sum": 3}


def test_state_cfg_and_metrics_on_the_sites_bus(tmp_path, bus):
    config = beating(
        bus.port,
        route("r"),
        hierarchy={"levels": ["site", "device"]},
        identity={"site": "weir"},
        topic={"includeRoot": True},
        tags={"line": "1"},
        logging={"java_format": "%m", "loggers": {"rumqttc": "WARN"}},
        metricEmission={"target": "messaging", "namespace": "plant", "largeFleetWorkaround": True},
    )
    config["heartbeat"]["measures"] = {"cpu": False, "memory": False, "threads": True}
    config["component"]["token"] = "tp"
    config["messaging"]["local"] |= {"qos": {"publish": 0}, "credentials": {"username": "u", "password": "p"}}
    write(tmp_path / "config.json", config)
    with Client(bus.port, "ecv1/#") as client:
        with Attached(tmp_path, *HOST) as processor:
            messages = [client.message() for _ in range(4)]
        idle = re.findall(r"WARN \S+ (\S+) has no effect", processor.log())
        assert idle == ["logging.java_format", "logging.loggers.rumqttc"]
        assert [(each.topic, each.qos) for each in messages] == [
            (f"ecv1/weir/gw/tp/{channel}", 0) for channel in ("cfg", "state", "metric/sys", "metric/sys")
        ]
        cfg, _, own, fleet = [codec.decode(each.payload)[0] for each in messages]
        assert (cfg["identity"]["path"], cfg["tags"]) == ("weir/gw", {"line": "1"})
        shown = cfg["body"]["config"]
        assert shown["messaging"]["local"]["credentials"] == {"username": "***", "password": "***"}
        assert shown["component"]["token"] == "tp"
        (directive,) = own["body"]["_aws"]["CloudWatchMetrics"]
        assert (directive["Namespace"], [each["Name"] for each in directive["Metrics"]]) == (
            "plant",
            ["threads"],
        )
        assert (own["body"]["coreName"], fleet["body"]["coreName"]) == ("gw", "ALL")
        wait_until(lambda: client.receive()["body"] == {"status": "STOPPED"})


def test_kubernetes_has_its_config_map_name_probes_metrics_and_json_log(tmp_path, bus):
    def mount(version, *routes):
        """As the kubelet does it: a new folder, and then one link is swapped."""
        ports = {
            "health": {"port": 0, "readinessPath": "/up"},
            "metricEmission": {"targetConfig": {"port": 0}},
        }
        write(tmp_path / f"map/..{version}/key.json", beating(bus.port, *routes, **ports))
        (tmp_path / "map/..next").symlink_to(f"..{version}")
        (tmp_path / "map/..next").replace(tmp_path / "map/..data")

    mount(1, route("r"))
    (tmp_path / "map/key.json").symlink_to("..data/key.json")
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "POD_NAME": "pod-7"}
    with (
        Attached(tmp_path, "-c", "CONFIGMAP", tmp_path / "map", "key.json", env=pod) as processor,
        joined(bus.port, device="pod-7") as client,
    ):
        assert [httpx.get(processor.url(path)).text for path in ("/livez", "/startupz", "/up")] == [
            "ok\n"
        ] * 3
        assert httpx.get(processor.url("/up").replace("/up", "/api/v1/routes")).status_code == 404
        scraped = httpx.get(processor.url("/metrics")).text
        assert re.search(r'edgecommons_memory_usage\{category="sys",.*coreName="pod-7"\} \d', scraped)
        mount(2, route("r"), route("second"))
        line = json.loads(processor.wait_for_log(r"\{.*the config was reloaded.*")[0])
        assert (line["level"], line["thing"]) == ("INFO", "pod-7")
        assert client.stats("second")["in"] == 0


def test_config_from_a_variable_with_its_own_messaging_file_and_log_files(tmp_path, bus):
    config = beating(
        bus.port,
        route("r", {"script": 'print("seen"); body'}),
        logging={
            "level": "ERROR",
            "loggers": {"headrace.routes": "DEBUG"},
            "fileLogging": {"enabled": True, "filePath": "logs/{ThingName}.log"},
        },
        metricEmission={"target": "log", "targetConfig": {"logFileName": "logs/emf", "maxFileSize": "1KB"}},
    )
    write(tmp_path / "bus.json", {"messaging": config.pop("messaging")})
    flags = ("--platform", "host", "--transport", "MQTT", "bus.json", "--config", "ENV", "SITE")
    variables = {"SITE": json.dumps(config), "AWS_IOT_THING_NAME": "gw", "POD_NAME": "not-on-a-host"}
    with Attached(tmp_path, *flags, env=variables), joined(bus.port, "out/#") as client:
        client.publish("in/r", 1)
        assert client.receive() == 1
        wait_until((tmp_path / "logs/emf.1").exists)
    assert json.loads((tmp_path / "logs/emf.1").read_text().splitlines()[0])["category"] == "sys"
    (line,) = (tmp_path / "logs/gw.log").read_text().splitlines()
    assert re.fullmatch(r"\S+Z DEBUG headrace\.routes\.\S+: script says 'seen'", line)


def test_northbound_is_a_tls_client_whose_buffer_outlasts_an_outage_and_a_crash(tmp_path, bus):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("127.0.0.1", "gw"):
        issued = authority.issue_cert(name)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    cloud = Mosquitto(
        tmp_path,
        f"allow_anonymous true\nrequire_certificate true\ncafile {tmp_path}/ca.pem\n"
        f"certfile {tmp_path}/127.0.0.1.crt\nkeyfile {tmp_path}/127.0.0.1.key",
    )
    config = beating(bus.port, route("up", target="NORTHBOUND"), route("new", DERIVED, target="northbound"))
    files = {"caPath": "ca.pem", "certPath": "gw.crt", "keyPath": "gw.key"}
    config["messaging"]["northbound"] = {"endpoint": "127.0.0.1", "port": cloud.port, "credentials": files}
    write(tmp_path / "config.json", config)
    sent = [codec.encode(update(number)) for number in range(3)]
    with Attached(tmp_path, *HOST) as processor:
        with joined(bus.port) as client:
            client.publish("in/up/x", *sent)
            assert client.stats("up")["out"] == 3
        processor.kill()
        secure = lambda client: client.tls_set(*(str(tmp_path / file) for file in files.values()))  # noqa: E731
        with cloud, paho_client(cloud.port, prepare=secure) as remote:
            remote.listen("#")
            processor.start()
            arrived = [remote.next() for _ in sent]
            assert [(each.topic, each.qos, each.payload) for each in arrived] == [
                ("in/up/x", 1, payload) for payload in sent
            ]
            with joined(bus.port) as client:
                client.publish("in/new", sent[0])
            derived = remote.next()
            assert (derived.topic, decoded(derived.payload)["identity"]["instance"]) == ("derived", "new")


def test_two_processors_share_a_subscription(tmp_path, bus):
    shared = route("r", subscribe=["$share/pool/in/#"])
    for name in ("a", "b"):
        write(tmp_path / name / "config.json", beating(bus.port, shared))
    with (
        Attached(tmp_path / "a", "-t", "a"),
        Attached(tmp_path / "b", "-t", "b"),
        joined(bus.port, device="a") as first,
        joined(bus.port, "out/#", device="b") as second,
    ):
        first.publish("in/r", *range(10))
        assert sorted(second.receive() for _ in range(10)) == list(range(10))
        assert (first.stats("r")["in"], second.stats("r")["in"]) == (5, 5)


def test_a_login_is_used_and_a_refused_one_is_logged(tmp_path):
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "gw", "right"], check=True)
    with Mosquitto(tmp_path, f"password_file {tmp_path}/users") as bus:
        for password, line in (("wrong", "WARN .*bridge local: .*refused"), ("right", "local is connected")):
            config = original(bus.port, route("r"))
            config["messaging"]["local"]["credentials"] = {"username": "gw", "password": password}
            write(tmp_path / "config.json", config)
            with Attached(tmp_path) as processor:
                processor.wait_for_log(line)


@pytest.mark.parametrize(
    ("flags", "blocks", "cause"),
    [
        (["--platform", "GREENGRASS"], {}, "--transport: IPC needs AWS Greengrass"),
        (
            [],
            {"component": {"instances": [route("r"), route("two", DERIVED)]}},
            "publish.topic would override",
        ),
        (["-c", "FILE", "absent.json"], {}, "absent.json: cannot be read"),
        (
            [],
            {"logging": {"fileLogging": {"enabled": True, "filePath": "config.json/x"}}},
            "filePath: cannot",
        ),
        ([], {"health": {"enabled": True, "port": "BUSY"}}, "health.port: cannot listen"),
    ],
)
def test_a_start_that_cannot_work_names_its_cause(tmp_path, bus, flags, blocks, cause):
    config = json.dumps(original(bus.port, route("r"), **blocks)).replace('"BUSY"', str(bus.port))
    (tmp_path / "config.json").write_text(config)
    command = [*HEADRACE, "processor", "--bind", "127.0.0.1", *flags]
    run = subprocess.run(
        command, cwd=tmp_path, env=plain_environment(), capture_output=True, text=True, timeout=60
    )
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


def test_a_broker_that_allows_only_the_filters_as_written_delivers_once(tmp_path):
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if plugin is None:
        pytest.skip("Mosquitto's dynamic security plugin is not installed")
    base = "ecv1/gw/telemetry-processor"
    filters = [FLEET, "ecv1/pump-1/adapter/+/+/#", "ecv1/pump-2/adapter/+/+/#"]
    inbox = [f"{base}/cmd/#", f"{base}/+/cmd/#", "ecv1/gw/_bcast/cmd/#"]
    acls = [{"acltype": "subscribeLiteral", "topic": each, "allow": True} for each in filters + inbox]
    acls += [
        {"acltype": "subscribePattern", "topic": each, "allow": True} for each in ("out/#", "edgecommons/#")
    ]
    security = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True, "unsubscribe": True},
        "roles": [{"rolename": "strict", "acls": acls}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "strict"}]}],
        "anonymousGroup": "all",
    }
    (tmp_path / "security.json").write_text(json.dumps(security))
    settings = f"allow_anonymous true\nplugin {plugin}\nplugin_opt_config_file {tmp_path}/security.json"
    bus = Mosquitto(tmp_path, settings)

    def configure(*subscribe):
        health = {"enabled": True, "port": 0}
        write(tmp_path / "config.json", original(bus.port, route("r", subscribe=subscribe), health=health))

    def relayed(client, topic, *payloads):
        client.publish(topic, *payloads, "end")
        return list(iter(client.receive, "end"))

    configure(*filters[:2])
    with Attached(tmp_path, *HOST) as processor:
        for _ in range(2):  # and again after the broker's restart
            with bus, Client(bus.port, "out/#", device="gw") as client:
                wait_until(lambda: httpx.get(processor.url("/readyz")).status_code == 200)
                assert relayed(client, FLOW, 1, 1, 2) == [1, 1, 2]  # both filters match
                assert relayed(client, "ecv1/pump-1/adapter/main/evt/x", 3, 3) == [3, 3]
                assert relayed(client, "ecv1/pump-2/adapter/main/data/x", 4) == [4]
                assert client.command("ping")["status"] == "RUNNING"
            wait_until(lambda: httpx.get(processor.url("/readyz")).status_code == 503)
        with bus, Client(bus.port, "out/#", device="gw") as client:
            wait_until(lambda: httpx.get(processor.url("/readyz")).status_code == 200)
            configure(*filters[1:])
            processor.wait_for_log("the config was reloaded")

            def hears_the_new_filter():
                client.publish("ecv1/pump-2/adapter/main/evt/x", 0)
                return client.results()

            wait_until(hears_the_new_filter)
            assert [each for each in relayed(client, FLOW, 5, 5) if each] == [5, 5]
        assert "subscription" not in processor.log()
