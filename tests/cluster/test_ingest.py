"""MQTT publishes that go from a front straight to the routes, and those that the broker must see too."""

import json
import random
import signal
import socket
from contextlib import ExitStack, closing

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Ack, Connect, Publish, SimplePacket, Subscribe, TopicFilter
from tests.support.amqp import amqp_channel, drain, new_queue
from tests.support.cluster import Cluster
from tests.support.management import Manager
from tests.support.routes import route
from tests.support.server import wait_until

ROUTES = [route("copy"), route("other")]
ACCESS = {
    "allowAnonymous": True,
    "anonymousRoles": ["admin"],
    "users": [
        {"name": "guest", "password": "guest", "roles": ["admin"]},
        {"name": "meter", "password": "secret", "roles": ["meters"]},
    ],
    "roles": [
        {
            "name": "meters",
            "permissions": [
                {"allow": ["write"], "topics": ["in/copy/{user}/#"]},
                {"deny": ["write"], "topics": ["in/copy/+/secret"]},
            ],
        }
    ],
}

pytestmark = pytest.mark.timeout(400)


class Device:
    """A client that sends exactly what it is told to, in one write."""

    def __init__(self, node, client_id="", version=codes.V5, early=(), **hello):
        self.version = version
        self.socket = socket.create_connection(("127.0.0.1", node.mqtt_port), 60)
        self._decoder, self._read = PacketDecoder(version), []
        self.send(Connect(version, client_id, True, **hello), *early)
        assert self.next().code == codes.SUCCESS

    def send(self, *packets):
        self.socket.sendall(b"".join(encode(each, self.version) for each in packets))

    def next(self):
        """None once the connection is closed."""
        while not self._read:
            if not (data := self.socket.recv(1 << 20)):
                return None
            self._read += self._decoder.feed(data)
        return self._read.pop(0)

    def say(self, *publishes):
        self.send(*publishes)
        assert [self.next() for _ in publishes] == [Ack(codes.PUBACK, each.packet_id) for each in publishes]

    def listen(self, text):
        self.send(Subscribe(1, [TopicFilter(text, 0)]))
        assert self.next().codes == [0]

    def close(self):
        self.socket.close()


def reading(topic, number, qos=1, producer=None, **properties):
    if producer is not None:
        properties["user"] = [("producer-id", producer), ("producer-seq", str(number))]
    return Publish(topic, b"%d" % number, qos, False, properties, number + 1 if qos else 0)


def numbers(channel, queue, count):
    """What a queue has got by the time it has `count` messages."""
    found = []
    wait_until(lambda: found.extend(map(json.loads, drain(channel, queue))) or len(found) >= count, 60)
    return found


def bound_queue(channel, key, **arguments):
    channel.queue_bind(queue := new_queue(channel, **arguments), "amq.topic", key)
    return queue


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("ingest"), {"routes": ROUTES, "access": ACCESS}) as cluster:
        cluster.start("wires")
        cluster.start("wires,routes,twins")
        yield cluster


@pytest.fixture
def connect(cluster):
    with ExitStack() as stack:
        yield lambda node=1, *args, **options: stack.enter_context(
            closing(Device(cluster.nodes[node], *args, **options))
        )


@pytest.fixture
def channel(cluster):
    with amqp_channel(cluster.nodes[1].amqp_port) as channel:
        yield channel


def test_a_reading_that_only_a_route_wants_never_passes_the_brokers_journal(cluster, connect):
    def journal_bytes():
        return cluster.nats.stream(f"{cluster.name}_journal").state.bytes

    api, before = Manager(cluster.nodes[0]), journal_bytes()
    api.post("/routes/other/pause")
    body = json.dumps(random.Random(1).randbytes(5000).hex()).encode()
    connect(1, "bulk").say(*(Publish(f"in/other/{n}", body, 1, False, {}, n + 1) for n in range(100)))
    wait_until(lambda: api.get("/routes/other")["queueDepth"] == 100)
    assert journal_bytes() - before < 10 * len(body)
    wait_until(
        lambda: [row["details"]["published"] for row in api.items("/connections", search="bulk")] == [100]
    )
    api.post("/routes/other/resume")
    wait_until(lambda: api.get("/routes/other")["out"] == 100)


def test_a_publish_after_a_suback_reaches_that_subscriber_through_any_node(connect):
    subscriber, publisher = connect(0), connect(1)
    for number in range(20):
        subscriber.listen(f"in/copy/fresh/{number}")
        publisher.say(reading(f"in/copy/fresh/{number}", number))
        assert subscriber.next().payload == b"%d" % number
    hasty = connect(1, early=[Subscribe(1, [TopicFilter("in/copy/own", 0)]), reading("in/copy/own", 5, 0)])
    assert hasty.next().codes == [0] and hasty.next().payload == b"5"


@pytest.mark.parametrize("version", [codes.V311, codes.V5])
def test_publishes_that_go_different_ways_are_acknowledged_in_order(connect, channel, version):
    output, wanted = bound_queue(channel, "out.copy"), bound_queue(channel, "in.copy.wanted")
    topics = ["in/copy/a", "in/copy/b", "in/copy/wanted", "nobody", "$delayed/0/nobody", "in/copy/x/cmd/y"]
    sent = [reading(topic, n) for n, topic in enumerate(random.Random(version).choices(topics, k=120))]
    connect(1, "", version).say(*sent)
    routed = [each.packet_id - 1 for each in sent if each.topic.startswith("in/")]
    assert sorted(numbers(channel, output, len(routed))) == routed
    assert numbers(channel, wanted, 1) == [each.packet_id - 1 for each in sent if "wanted" in each.topic]


def test_a_full_queue_refuses_in_its_turn_and_a_producer_sends_that_again(connect, channel):
    output = bound_queue(channel, "out.copy")
    full = bound_queue(channel, "in.copy.full", max_length=1, overflow="reject-publish")
    sent = [reading(f"in/copy/{name}", n, producer="p") for n, name in enumerate(["full", "full", "free"])]
    device = connect()
    device.send(*sent)
    assert [device.next().code for _ in sent] == [codes.SUCCESS, codes.QUOTA_EXCEEDED, codes.SUCCESS]
    assert drain(channel, full) == [b"0"]
    device.say(*sent[1:], reading("in/copy/full", 0, producer="p"))
    assert drain(channel, full) == [b"1"]
    device.say(reading("in/copy/full", 3), reading("in/copy/free", 4))
    assert sorted(numbers(channel, output, 5)) == [0, 1, 2, 3, 4]
    old = connect(1, "", codes.V311)
    old.send(reading("in/copy/full", 5))
    assert old.next() is None
    channel.queue_delete(full)
    assert numbers(channel, output, 1) == [5]


def test_a_producers_resend_counts_once_through_any_node_and_after_a_reset_again(cluster, connect, channel):
    def send(node, *sequences):
        connect(node).say(*(reading(f"in/copy/{n % 5}", n, producer="gateway") for n in sequences))

    api, output = Manager(cluster.nodes[0]), bound_queue(channel, "out.copy")
    send(1, *range(20))
    send(0, *range(10, 30))
    wait_until(lambda: [each["sequence"] for each in api.items("/producers", search="gateway")] == [29])
    connect().say(reading("in/copy/elsewhere", 3, producer="gateway"))
    send(1, *range(25, 35))
    assert sorted(numbers(channel, output, 35)) == list(range(35))
    api.delete("/producers/gateway")
    send(0, *range(5))
    assert sorted(numbers(channel, output, 5)) == list(range(5))


def test_aliases_qos_2_and_a_payload_larger_than_nats_takes_arrive_whole(connect, channel):
    output, device = bound_queue(channel, "out.copy"), connect()
    device.say(reading("in/copy/aliased", 0, topic_alias=1))
    device.send(reading("", 1, 2, topic_alias=1))
    assert device.next() == Ack(codes.PUBREC, 2)
    large = json.dumps(random.Random(2).randbytes(1_500_000).hex()).encode()
    device.say(Publish("", large, 1, False, {"topic_alias": 1}, 3))
    device.send(Publish("in/copy/large", large, 2, False, {}, 4))
    assert sorted(numbers(channel, output, 4), key=str) == sorted([0, 1, *[json.loads(large)] * 2], key=str)


def test_a_user_may_publish_only_where_it_is_allowed(connect, channel):
    output, meter = bound_queue(channel, "out.copy"), connect(user="meter", password=b"secret")
    topics = ["in/copy/meter/a", "in/copy/other/a", "in/copy/meter/secret", "in/copy/meter/b"]
    meter.send(*(reading(topic, number) for number, topic in enumerate(topics)))
    assert [meter.next().code for _ in topics] == [0, codes.NOT_AUTHORIZED, codes.NOT_AUTHORIZED, 0]
    assert sorted(numbers(channel, output, 2)) == [0, 3]


def test_a_silent_client_leaves_its_will_and_one_that_says_goodbye_does_not(connect):
    watcher = connect(0)
    watcher.listen("gone/#")
    polite = connect(will=Publish("gone/polite", b""))
    polite.send(reading("in/other/last", 1, 0), SimplePacket(codes.DISCONNECT))
    polite.close()
    silent = connect(will=Publish("gone/silent", b""), keep_alive_s=1)
    silent.send(SimplePacket(codes.PINGREQ))
    assert [silent.next().kind, silent.next().code] == [codes.PINGRESP, codes.KEEP_ALIVE_TIMEOUT]
    assert watcher.next().topic == "gone/silent"


def test_devices_that_only_publish_outlast_the_brokers_node_and_count_once(cluster, connect):
    first, second = cluster.nodes
    with amqp_channel(second.amqp_port) as channel:
        output, wanted, wills = (bound_queue(channel, key) for key in ("out.copy", "in.copy.seen", "gone.*"))
    devices = [connect(will=Publish(f"gone/{name}", b'"%s"' % name.encode(), 1)) for name in ("a", "b")]
    subscriber, _stranded = connect(), connect(0, will=Publish("gone/stranded", b'"stranded"', 1))
    subscriber.listen("news")
    sent = 0

    def publish_around(fault):
        nonlocal sent
        batches = [
            [reading(topic, sent + offset + n) for n in range(100)]
            for offset, topic in ((0, "in/copy/seen"), (100, "in/copy/unseen"))
        ]
        for device, batch in zip(devices, batches, strict=True):
            device.send(*batch[:50])
        fault()
        for device, batch in zip(devices, batches, strict=True):
            device.send(*batch[50:])
            assert [device.next().packet_id for _ in batch] == [each.packet_id for each in batch]
        sent += 200

    publish_around(first.kill)
    assert subscriber.next() is None
    first.start()
    publish_around(lambda: second.signal_worker("wires", signal.SIGKILL))
    with amqp_channel(second.amqp_port) as channel:
        assert numbers(channel, wanted, 200) == [*range(100), *range(200, 300)]
        assert sorted(numbers(channel, output, 400)) == list(range(400))
        assert numbers(channel, wills, 1) == ["stranded"]
        devices[0].close()
        assert numbers(channel, wills, 1) == ["a"]

    owner = cluster.owner_of("broker", second)
    devices = [connect(int(owner is first)) for _ in range(2)]
    publish_around(owner.stop)
