"""`headrace processor` as a Greengrass component: AWS's SDK against an event-stream server of ours."""

import asyncio
import re
import subprocess
from types import SimpleNamespace

import pytest

from headrace.cli.edgecommons.greengrass.receiver import IpcReceiver
from headrace.routes.edgecommons.protobuf import codec
from tests.support.attached import Attached, plain_environment, write
from tests.support.nucleus import MESSAGE, TERMINATE, Nucleus
from tests.support.routes import LARGE_INTEGER, decoded, envelope, route, update
from tests.support.server import HEADRACE, wait_until

BASE = "ecv1/gw/telemetry-processor"


def deployed(*routes, **blocks):
    return {"component": {"instances": routes}, **blocks}


def northbound(name, **publish):
    return route(name, target="northbound", publish={"topic": f"cloud/{name}", **publish})


def values(published, topic):
    return [decoded(each[1])["body"]["samples"][0]["value"] for each in published if each[0] == topic]


def send(nucleus, topic, *numbers):
    for number in numbers:
        nucleus.publish(topic, codec.encode(update(number)))


def arrives(published, topic, expected):
    wait_until(lambda: len(values(published, topic)) >= len(expected))
    assert values(published, topic) == expected


def subscribed(nucleus, *filters):
    wait_until(lambda: nucleus.filters() >= set(filters))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = deployed(
        route("denied"),
        route("burst", maxQueue=1000.0),
        route("mixed"),
        route("damaged"),
        route("overlap", subscribe=["in/overlap/#", "in/+/twice"]),
        route("echo", subscribe=["in/echo", "out/echo"]),
        route("large"),
        northbound("sure"),
        northbound("once", qos="atMostOnce"),
        northbound("forbidden"),
        logging={"level": "DEBUG"},
    )
    with Nucleus(config, is_lite=True) as nucleus:
        nucleus.errors = dict.fromkeys(["in/denied/#", "cloud/forbidden"], "UnauthorizedError")
        with Attached(tmp_path_factory.mktemp("component"), env=nucleus.env) as processor:
            yield nucleus, processor


@pytest.fixture
def nucleus(site):
    nucleus, processor = site
    processor.wait_for_log("bridge local is connected")
    subscribed(nucleus, "in/forbidden/#")
    return nucleus


def test_a_burst_keeps_its_order_and_leaves_no_stream_open(nucleus):
    send(nucleus, "in/burst", *range(300))
    arrives(nucleus.local, "out/burst", list(range(300)))
    wait_until(lambda: not nucleus.streams("PublishToTopic"))


def test_binary_and_json_messages_are_read(nucleus):
    send(nucleus, "in/mixed", LARGE_INTEGER)
    nucleus.publish("in/mixed", b"")
    nucleus.publish("in/mixed", update(2.5))
    arrives(nucleus.local, "out/mixed", [LARGE_INTEGER, 2.5])


def test_an_unreadable_message_costs_no_other(site, nucleus):
    event = {"binaryMessage": {"message": "A", "context": {"topic": "in/damaged"}}}
    with nucleus.lock:
        for session, stream, request in nucleus.streams("SubscribeToTopic"):
            if request["topic"] == "in/damaged/#":
                session.send(stream, MESSAGE, 0, "SubscriptionResponseMessage", event)
        send(nucleus, "in/damaged", 1)
    arrives(nucleus.local, "out/damaged", [1])
    site[1].wait_for_log("a message from the nucleus cannot be read")


def test_a_message_that_matches_two_filters_counts_once(nucleus):
    send(nucleus, "in/overlap/twice", 1, 1)
    send(nucleus, "in/other/twice", 2)
    arrives(nucleus.local, "out/overlap", [1, 1, 2])


def test_our_own_output_does_not_come_back_in(nucleus):
    for count in (1, 2, 3):
        nucleus.publish("in/echo", update(count))
        arrives(nucleus.local, "out/echo", list(range(1, count + 1)))


def test_commands_and_the_heartbeat_use_the_bus(nucleus):
    wait_until(lambda: any(text.startswith(BASE) for text in nucleus.filters()))
    request = envelope("ping", {}, "desk", "console", reply_to="edgecommons/reply-1")
    nucleus.publish(f"{BASE}/cmd/ping", codec.encode(request))
    assert decoded(wait_until(lambda: dict(nucleus.local).get("edgecommons/reply-1")))["body"]["ok"]
    assert decoded(wait_until(lambda: dict(nucleus.local).get(f"{BASE}/state")))["body"]["status"]


def test_iot_core_gets_each_routes_qos_and_a_refusal_blocks_nothing(site, nucleus):
    send(nucleus, "in/forbidden", 0)
    site[1].wait_for_log("a message on 'cloud/forbidden' went to .*UnauthorizedError")
    send(nucleus, "in/sure", 1)
    send(nucleus, "in/once", 2)
    arrives(nucleus.iot_core, "cloud/sure", [1])
    arrives(nucleus.iot_core, "cloud/once", [2])
    assert {topic: qos for topic, _, qos in nucleus.iot_core} == {"cloud/sure": "1", "cloud/once": "0"}


def test_the_log_names_a_refused_filter_and_holds_no_payload(site, nucleus):
    site[1].wait_for_log(re.escape("the subscription to in/denied/# was refused: UnauthorizedError"))
    assert "binaryMessage" not in site[1].log()


def test_a_subscription_that_the_nucleus_ends_is_made_again(nucleus):
    with nucleus.lock:
        session, stream, request = nucleus.streams("SubscribeToTopic")[0]
        session.send(stream, MESSAGE, TERMINATE)
    wait_until(lambda: session not in nucleus.sessions)
    subscribed(nucleus, request["topic"])


def test_a_message_that_is_too_large_becomes_a_dead_letter(site, nucleus):
    with nucleus.lock:
        send(nucleus, "in/large", "x" * 20_000, 1)
    site[1].wait_for_log("a message on 'out/large' went to .*hung up")
    arrives(nucleus.local, "out/large", [1])


def test_a_deployment_changes_the_routes_live_even_across_a_lost_connection(tmp_path):
    with Nucleus(deployed(route("a"))) as nucleus, Attached(tmp_path, env=nucleus.env) as processor:
        wait_until(lambda: nucleus.streams("SubscribeToConfigurationUpdate"))
        nucleus.deploy(deployed(route("a", {"aggregate": {"window": "0s", "fn": ["avg"]}})))
        processor.wait_for_log("the old config stays in force: GG_CONFIG ComponentConfig")
        nucleus.deploy(deployed(route("b")))
        wait_until(lambda: nucleus.filters() & {"in/a/#", "in/b/#"} == {"in/b/#"})
        send(nucleus, "in/b", 1)
        arrives(nucleus.local, "out/b", [1])
        with nucleus.lock:
            nucleus.hang_up()
            nucleus.deploy(deployed(route("c")))
        subscribed(nucleus, "in/c/#")
        send(nucleus, "in/c", 2)
        arrives(nucleus.local, "out/c", [2])


def test_what_iot_core_cannot_take_outlasts_a_kill_and_a_stop_sends_the_last_window(tmp_path):
    window = route("w", {"aggregate": {"window": "86400000s", "fn": ["sum"]}})
    write(tmp_path / "config.json", deployed(northbound("n"), window, route("mark")))
    with Nucleus() as nucleus:
        nucleus.errors["cloud/n"] = "ServiceError"
        with Attached(tmp_path, "--platform", "GREENGRASS", "-c", "FILE", env=nucleus.env) as processor:
            subscribed(nucleus, "in/mark/#")
            send(nucleus, "in/n", 1, 2, 3)
            send(nucleus, "in/w", 4, 5)
            wait_until(lambda: len(nucleus.failed) > 3)
            send(nucleus, "in/mark", 0)
            arrives(nucleus.local, "out/mark", [0])
            processor.kill()
            nucleus.errors.clear()
            processor.start()
            arrives(nucleus.iot_core, "cloud/n", [1, 2, 3])
            processor.wait_for_log("bridge local is connected")
        assert decoded(dict(nucleus.local)["out/w"])["body"]["agg"] == {"sum": 9}


async def test_while_publishers_are_held_64_mib_wait_and_the_rest_is_dropped():
    taken, drops = [], []
    inbound = SimpleNamespace(take=lambda client, packet: taken.append(packet.topic))
    receiver = IpcReceiver(inbound, SimpleNamespace(count_drop=drops.append))
    receiver.filters = ["#"]
    receiver.pause_reading()
    payload = bytes(512 << 10)
    for number in range(130):
        receiver.take("#", str(number), payload)
    await asyncio.sleep(0)
    assert (taken, drops) == ([], ["bridge_full"] * 2)
    receiver.resume_reading()
    receiver.take("#", "still full", payload)
    await asyncio.sleep(0)
    receiver.take("#", "later", payload)
    for _ in range(3):
        await asyncio.sleep(0)
    assert taken == [*map(str, range(128)), "later"]


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        ([], {"SVCUID": "wrong"}, "cannot log in to the nucleus"),
        (["-c", "GG_CONFIG", "other", "Key"], {}, "GG_CONFIG other Key: cannot be read: ResourceNotFound"),
    ],
)
def test_a_start_that_cannot_work_names_its_cause(tmp_path, flags, env, cause):
    with Nucleus(deployed(route("r"))) as nucleus:
        env = plain_environment() | nucleus.env | env
        command = [*HEADRACE, "processor", *flags]
        run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


def test_what_iot_core_always_fails_holds_up_nothing_behind_it(tmp_path):
    deep = "cloud/1/2/3/4/5/6/7/8"
    routes = northbound("bad"), northbound("good"), northbound("deep", topic=deep)
    write(tmp_path / "config.json", deployed(*routes))
    with Nucleus() as nucleus:
        nucleus.errors = dict.fromkeys(["cloud/bad", deep], "ServiceError")
        with Attached(tmp_path, "--platform", "GREENGRASS", "-c", "FILE", env=nucleus.env) as processor:
            subscribed(nucleus, "in/bad/#", "in/good/#", "in/deep/#")
            send(nucleus, "in/bad", 0)
            wait_until(lambda: nucleus.failed)
            send(nucleus, "in/good", 1, 2)
            processor.wait_for_log("a message on 'cloud/bad' went to .*ServiceError")
            arrives(nucleus.iot_core, "cloud/good", [1, 1, 2])  # the probe is sent again in its turn
            send(nucleus, "in/deep", 3)  # past IoT Core's limit, so it needs no probe
            wait_until(lambda: nucleus.failed.count(deep) == 3)
            send(nucleus, "in/good", 4)
            arrives(nucleus.iot_core, "cloud/good", [1, 1, 2, 4])
            assert nucleus.failed.count(deep) == 3
