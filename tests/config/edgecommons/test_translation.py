"""The edgecommons processor's flags and config: each setting is honoured, or refused by name."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.cli.edgecommons import launch
from headrace.config.edgecommons.schema import read_edgecommons
from headrace.config.edgecommons.translation import attached
from headrace.config.loading import load
from headrace.core.settings import ConfigError
from tests.support.attached import original, write
from tests.support.routes import Client, route, update


def translated(*routes, **blocks):
    return attached(read_edgecommons(original(1, *(routes or [route("r")]), **blocks)), "gw", lambda _: False)


def stream(**settings):
    return {"streams": [{"name": "s", "sink": {"type": "file", "dir": "out"}, **settings}]}


def as_json(value):
    return json.loads(json.dumps(value))


@pytest.fixture(autouse=True)
def plain_host(monkeypatch, tmp_path):
    for name in ("KUBERNETES_SERVICE_HOST", "SVCUID", "POD_NAME", "AWS_IOT_THING_NAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(launch, "_SERVICE_ACCOUNT", tmp_path / "absent")
    monkeypatch.chdir(tmp_path)


def test_the_originals_defaults_are_kept():
    config = translated(streaming=stream())
    (only,), (archive,), (bus,) = config.routes, config.streams, config.bridges
    assert (only.max_queue, only.on_full, config.defaults.key) == (256, "drop", "body.signal.id")
    assert (archive.buffer.on_full, archive.batch.max_records) == ("dropOldest", 500)
    assert (archive.sink.roll_every_secs, archive.sink.extra_columns) == (0, False)
    assert (bus.version, bus.clean_start, bus.keep_alive_seconds, bus.tls) == ("3.1.1", True, 30, None)
    heartbeat, metrics = config.processor.heartbeat, config.processor.metrics
    assert (heartbeat.enabled, heartbeat.interval_secs, heartbeat.measures) == (True, 5, ("cpu", "memory"))
    assert (metrics.target, metrics.interval_secs) == ("log", 30)


def test_its_leniencies_are_kept(caplog):
    stages = [
        {"filter": {"field": "topic", "op": " EQ ", "value": 5.0, "note": "x"}},
        {"sample": {"everyN": 0}},
    ]
    lenient = route("r", *stages, maxQueue=0, comment="x", publish={"qos": "twice"})
    (only,) = translated(as_json(lenient)).routes
    condition = only.pipeline[0].filter
    assert (condition.field, repr(condition.value), only.max_queue) == ("body.topic", "5.0", 1)
    assert "component.instances[0].comment is ignored" in caplog.text


def test_templates_are_filled_in_streams():
    sink = {"type": "kafka", "bootstrapServers": "{site}:9092", "topic": "{ThingName}.{unknown}"}
    (kafka,) = translated(tags={"site": "weir"}, streaming=stream(sink=sink)).streams
    assert (kafka.sink.bootstrap_servers, kafka.sink.topic) == ("weir:9092", "gw.{unknown}")


def test_every_documented_key_of_a_stream_is_read():
    buffer = {"type": "disk", "path": "b", "segmentBytes": 1e6, "maxDiskBytes": 2e6, "onFull": "rejectNew"}
    buffer |= {"fsync": "interval", "fsyncIntervalMs": 10, "maxBufferedRecords": 10, "maxAgeSecs": 1}
    batch = {"maxRecords": 7.0, "maxBytes": 5000, "maxLatencyMs": 9000, "compression": "zstd"}
    delivery = {"maxRetries": 3, "backoffBaseMs": 1, "backoffMaxMs": 2, "pollIntervalMs": 3}
    sink = {"type": "kinesis", "streamName": "k", "region": "r", "endpointUrl": "http://127.0.0.1:1"}
    (read,) = translated(streaming=stream(sink=sink, buffer=buffer, batch=batch, delivery=delivery)).streams
    assert (read.buffer.max_disk_bytes, read.batch.max_records, read.delivery.max_retries) == (2e6, 7, 3)
    assert (read.buffer.max_age_secs, read.batch.max_latency_ms) == (0, 0)  # the original ignores these


def test_announcements_may_go_northbound():
    messaging = {name: {"host": "127.0.0.1"} for name in ("local", "northbound")}
    own = translated(
        messaging=messaging,
        heartbeat={"destination": "northbound"},
        metricEmission={"target": "messaging", "targetConfig": {"destination": "northbound"}},
    ).processor
    assert (own.heartbeat.destination, own.metrics.destination) == ("northbound", "northbound")


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ({"extra": 1}, "extra: unknown key"),
        ({"credentials": {}}, "credentials: the vault is not supported"),
        ({"parameters": {}}, "parameters: the parameter store is not supported"),
        ({"streaming": stream(sink={"type": "file", "dir": {"$secret": "x"}})}, r"sink\.dir: \$secret needs"),
        ({"streaming": stream(sink={"type": "s3"})}, r"streaming\.streams\[0\]\.sink\.type"),
        ({"metricEmission": {"target": "cloudwatch"}}, "metricEmission.target: CloudWatch is not supported"),
        ({"metricEmission": {"target": "cloudwatchcomponent"}}, "metricEmission.target: CloudWatch"),
        ({"metricEmission": {"targetConfig": {"maxFileSize": "big"}}}, "'big' is not a size"),
        ({"logging": {"publish": {"enabled": True}}}, "logging.publish: the log cannot be published"),
        ({"logging": {"level": "LOUD"}}, "logging.level"),
        ({"logging": {"fileLogging": {"enabled": True}}}, "logging.fileLogging: the key `filePath`"),
        ({"messaging": {}}, "messaging.local: is missing"),
        ({"messaging": {"lwt": {}}}, "messaging.lwt: unknown key"),
        ({"messaging": {"qos": {}}}, "messaging.qos: unknown key"),
        ({"messaging": {"local": {"host": "127.0.0.1", "port": 0}}}, "messaging.local.port"),
        ({"heartbeat": {"destination": "northbound"}}, "heartbeat.destination: .*messaging.northbound"),
        ({"hierarchy": {"levels": ["site", "device"]}}, "`identity` must give a value"),
        ({"hierarchy": {"levels": ["device"]}, "identity": {"device": "x"}}, "`identity` must give a value"),
        ({"tags": {"a b": "c"}}, "tags"),
        ({"component": {"instances": []}}, "component.instances: there is no route"),
        ({"component": {"instances": [route("r")] * 2}}, "two routes have the id 'r'"),
        ({"component": {"instances": [route("r", target="northbound")]}}, r"\[0\].target: .*messaging.north"),
        ({"component": {"instances": [route("r", target="stream:x")]}}, r"\[0\].target: no stream is named"),
        ({"component": {"instances": [route("r", {"smaple": {}})]}}, r"\[0\].pipeline\[0\].smaple: unknown"),
        (
            {"component": {"instances": [route("r", {"script": {"source": "1", "x": 1}})]}},
            "script.x: unknown",
        ),
    ],
)
def test_refused_by_name(blocks, cause):
    with pytest.raises(ConfigError, match=cause):
        translated(**as_json(blocks))


def test_two_topics_stop_the_start_though_another_bad_route_is_only_skipped():
    derived = route("two", {"script": {"source": "1", "output": {"topic": "x"}}})
    write(Path("config.json"), original(1, route("r"), route("bad", target="nowhere")))
    loader = launch.ConfigLoader(Path("config.json"), launch.TransportKind(), "gw", None)
    assert [[each.id for each in loader.load().config.routes] for _ in range(2)] == [["r"], ["r"]]
    write(Path("config.json"), original(1, route("r"), derived))
    with pytest.raises(ConfigError, match=r"publish\.topic would override"):
        launch.ConfigLoader(Path("config.json"), launch.TransportKind(), "gw", None).load()


def _places(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from _places(member)


@given(st.data())
def test_a_damaged_config_is_read_or_refused(data):
    stages = {"filter": {"field": "a"}}, {"aggregate": {"window": "1s", "fn": ["avg"]}}, {"script": "1"}
    document = as_json(
        original(1, route("r", *stages), streaming=stream(buffer={"path": "b"}), tags={"a": "b"})
    )
    document["component"]["global"] = {"defaults": {"scriptsDir": ".", "key": "k"}}
    places = list(_places(document))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(
        st.sampled_from([None, True, -1, 1e300, "", "\0", "$share/", [], [[]], {}, {"": 1}])
    )
    try:
        attached(read_edgecommons(document), "gw", lambda _: False)
    except ConfigError as error:
        assert error.cause


def test_platform_and_name(monkeypatch):
    assert (launch.platform_name("auto"), launch.thing_name(None, False)) == ("HOST", "NOT_GREENGRASS")
    for name in ("AWS_IOT_THING_NAME", "POD_NAME", "EDGECOMMONS_THING_NAME"):
        monkeypatch.setenv(name, name)
        assert (launch.thing_name(None, True), launch.thing_name(None, False)) == (name, "AWS_IOT_THING_NAME")
    assert launch.thing_name("given", True) == "given"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert (launch.platform_name("auto"), launch.platform_name("host")) == ("KUBERNETES", "HOST")
    monkeypatch.setenv("SVCUID", "x")
    assert launch.platform_name("auto") == "GREENGRASS"


def test_config_sources_and_transports():
    assert launch.config_source([], "HOST") == Path("config.json")
    assert launch.config_source([], "KUBERNETES") == Path("/etc/edgecommons/config.json")
    assert launch.config_source(["CONFIGMAP", "/m"], "KUBERNETES") == Path("/m/config.json")
    assert launch.config_source(["ENV"], "KUBERNETES") == "CONFIG"
    for source in ("SHADOW", "CONFIG_COMPONENT"):
        with pytest.raises(ConfigError, match=f"{source} is not supported"):
            launch.config_source([source], "HOST")
    with pytest.raises(ConfigError, match="GG_CONFIG needs AWS Greengrass"):
        launch.config_source([], "GREENGRASS")
    with pytest.raises(ConfigError, match="IPC needs AWS Greengrass"):
        launch.transport_of(["IPC"], "HOST")
    assert launch.transport_of(["MQTT", "m.json"], "GREENGRASS") == launch.TransportKind(
        False, Path("m.json")
    )


def test_serve_runs_the_same_file_as_the_local_broker_itself(start_server):
    document = original(1, route("r", {"aggregate": {"window": "2", "fn": ["sum"]}}))
    assert load(as_json(document)).config.bridges == []
    server = start_server(document, env={"AWS_IOT_THING_NAME": "gw"})
    with Client(server.mqtt_port, "out/#", device="gw") as client:
        client.publish("in/r", update(1), update(2, device="pump-2"))
        assert client.receive()["body"]["agg"] == {"sum": 3}
