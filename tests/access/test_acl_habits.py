"""What clients of Mosquitto and RabbitMQ do under an ACL."""

import itertools

import pika
import pytest

from headrace.access.patterns import shared_filter
from headrace.broker.routing.keys import filter_matches
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.users import amqp_as, http_as, mqtt_as, users

ROLES = {
    "north": [
        {"allow": ["read"], "topics": ["+/north/#", "plant/end"]},
        {"deny": ["read"], "topics": ["plant/north/safety"]},
    ],
    "south": [{"allow": ["read"], "topics": ["plant/south/#", "plant/end"]}],
    "edge": [{"allow": ["read", "write"], "topics": ["#"], "dollarTopics": False}],
    "caller": [{"allow": ["write"], "queues": ["rpc"], "exchanges": ["*"]}],
    "answerer": [
        {"allow": ["read"], "queues": ["rpc"], "management": ["metrics"]},
        {"allow": ["write"], "exchanges": ["amq.default"]},
        {"deny": ["write"], "queues": ["payroll"]},
    ],
}
TOPICS = ["plant/north/a", "plant/north/safety", "plant/south/a", "plant/office", "plant/end"]


def config(roles=ROLES):
    people = users(root="admin", device="client", north2="north", **{name: name for name in roles})
    listed = [{"name": name, "permissions": permissions} for name, permissions in roles.items()]
    return {"access": {"users": people, "roles": listed}, "broker": {"queueSeriesMax": 2}}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(config())


def publish_all(server):
    with mqtt_as(server, "root") as root:
        for topic in TOPICS:
            root.publish(topic)


def until_end(client):
    return list(
        itertools.takewhile(lambda topic: topic != "plant/end", (client.next().topic for _ in TOPICS))
    )


def test_the_shared_filter_matches_what_both_match():
    filters = ["/".join(each) for n in (1, 2, 3) for each in itertools.product("ab+#", repeat=n)]
    filters = [each for each in filters if "#" not in each[:-1]]
    topics = ["/".join(each) for n in (1, 2, 3, 4) for each in itertools.product("abc", repeat=n)]
    matches = {each: {topic for topic in topics if filter_matches(each, topic)} for each in filters}
    for one, other in itertools.product(filters, repeat=2):
        assert matches.get(shared_filter(one, other), set()) == matches[one] & matches[other], (one, other)


def test_a_wide_filter_gets_what_its_user_may_read_retained_or_live(server):
    with mqtt_as(server, "root") as root, mqtt_as(server, "north") as north:
        for topic in ("yard/north/a", "yard/south/a"):
            root.publish(topic, retain=True)
        assert north.subscribe("yard/#") == 0
        assert north.next().topic == "yard/north/a"
        assert (north.subscribe("plant/#"), north.subscribe("plant/south/#")) == (0, 0x87)
        publish_all(server)
        assert until_end(north) == ["plant/north/a"]


def test_members_of_a_group_share_only_with_those_who_may_read_the_same(server):
    with mqtt_as(server, "north") as one, mqtt_as(server, "north2") as two, mqtt_as(server, "south") as south:
        for member in (one, two, south):
            assert member.subscribe("$share/g/plant/#") == 0
        queues = http_as(server, "root", "GET", "/queues", system=True, search="$share/").json()["items"]
        assert sorted(each["consumers"] for each in queues) == [1, 2]
        two.subscribe("$share/g/plant/#")
        assert http_as(server, "root", "DELETE", "/sessions/north2").is_success
        publish_all(server)
        assert (until_end(one), until_end(south)) == (["plant/north/a"], ["plant/south/a"])


def test_an_offline_session_is_filtered_through_a_crash_and_follows_new_rights(server):
    def lasting(user):
        login = lambda client: client.username_pw_set(user, "pw")  # noqa: E731
        return paho_client(server.mqtt_port, f"lasting-{user}", login, clean_session=False)

    with lasting("north") as north, lasting("south") as south:
        north.listen("plant/#")
        south.listen("$share/offline/plant/#")
    server.crash_and_restart()
    publish_all(server)
    [session] = http_as(server, "root", "GET", "/sessions", search="lasting-north").json()["items"]
    assert session["queued"] == 2
    office = [{"allow": ["read"], "topics": ["plant/office"]}]
    assert server.reload(config(ROLES | {"north": ROLES["north"] + office, "south": ROLES["south"] + office}))
    with lasting("north") as north, lasting("south") as south:
        assert (until_end(north), until_end(south)) == (["plant/north/a"], ["plant/south/a"])
        south.listen("$share/offline/plant/#")
        south.listen("$share/offline/plant/#")  # by now its acknowledgements have emptied the queue
        publish_all(server)
        assert until_end(north) == ["plant/north/a", "plant/office"]
        assert until_end(south) == ["plant/south/a", "plant/office"]
    assert server.reload(config())


def test_sys_topics_tell_of_the_server_and_cannot_be_forged(server):
    with mqtt_as(server, "device") as device, mqtt_as(server, "edge") as edge:
        assert device.publish("$SYS/broker/version", retain=True) == 0x87
        assert edge.subscribe("$SYS/#") == 0x87
        device.subscribe("$SYS/broker/clients/connected")
        first = device.next()
        assert first.retain and int(first.payload) >= 2
        again = device.next()
        assert (again.topic, again.retain) == (first.topic, False)


def test_a_mosquitto_bridge_gets_in_with_no_right_to_its_state_topic(server, tmp_path):
    bridge = f"connection up\naddress 127.0.0.1:{server.mqtt_port}\nremote_username edge\nremote_password pw"
    with mqtt_as(server, "root") as root:
        root.subscribe("$SYS/broker/connection/#"), root.subscribe("edge/#")
        with Mosquitto(tmp_path, f"allow_anonymous true\n{bridge}\ntopic edge/# out 1") as edge:
            with paho_client(edge.port) as sensor:
                sensor.say("edge/a", b"1", retain=True)
            assert root.next().topic == "edge/a"


def test_replies_go_through_the_default_exchange_if_it_is_named(server):
    with amqp_as(server, "root") as root, amqp_as(server, "caller") as caller:
        for name in ("rpc", "payroll", "other"):
            root.queue_declare(name)
        replies = caller.queue_declare("", exclusive=True).method.queue
        caller.confirm_delivery()
        caller.basic_publish("", "rpc", b"?", pika.BasicProperties(reply_to=replies))
        with amqp_as(server, "answerer") as answerer:
            answerer.confirm_delivery()
            _, asked, _ = answerer.basic_get("rpc", auto_ack=True)
            answerer.basic_publish("", asked.reply_to, b"!")
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="may not write queue 'payroll'"):
                answerer.basic_publish("", "payroll", b"")
        assert caller.basic_get(replies, auto_ack=True)[2] == b"!"
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="may not write queue 'other'"):
            caller.basic_publish("", "other", b"")


def test_the_deepest_queues_have_series_for_those_who_may_read_them(server):
    with amqp_as(server, "root") as root:
        root.confirm_delivery()
        for name, count in (("shallow", 1), ("deep", 3), ('de"eper', 4)):
            root.queue_declare(name)
            for _ in range(count):
                root.basic_publish("", name, b"")

    def depths(user):
        lines = http_as(server, user, "GET", "/metrics").raise_for_status().text.splitlines()
        return [line for line in lines if line.startswith("headrace_queue_depth")]

    assert depths("root") == [
        'headrace_queue_depth{namespace="default",queue="de\\"eper"} 4.0',
        'headrace_queue_depth{namespace="default",queue="deep"} 3.0',
    ]
    assert depths("answerer") == []


def test_the_cut_over_brings_every_retained_message_of_a_default_mosquitto(start_server, tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_queued_messages 1000") as old:
        with paho_client(old.port) as client:
            sent = [client.publish(f"plant/{n}", b"1", 1, retain=True) for n in range(5000)]
            sent[-1].wait_for_publish(60)
        both_ways = {"in": [{"topic": "#"}], "out": [{"topic": "#"}]}
        server = start_server(
            {"bridges": [{"name": "old", "host": "127.0.0.1", "port": old.port, **both_ways}]}
        )
        wait_until(lambda: "headrace_retained_messages 5000.0" in http_as(server, "", "GET", "/metrics").text)
