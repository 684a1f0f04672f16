"""The Kafka sink, over TCP against librdkafka's mock cluster."""

import ctypes
import json
import time
from pathlib import Path

import pika
import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.server import wait_until
from tests.support.sinks import EXACT, amqp, append, as_bytes, config, dead_letters, publish, update

confluent_kafka = pytest.importorskip("confluent_kafka")

PRODUCE_REQUEST, INVALID_RECORD, NOT_AUTHORIZED, INVALID_TIMESTAMP = 0, 87, 29, 32


class MockCluster:
    """The Python binding does not offer the mock's controls, so this calls the library that it ships."""

    def __init__(self):
        bundled = list(Path(confluent_kafka.__file__).parent.parent.glob("confluent_kafka.libs/librdkafka*"))
        if not bundled:
            pytest.skip("confluent-kafka was installed without its own librdkafka")
        self._library = ctypes.CDLL(str(bundled[0]))
        self._handle = self._call("new", 0, None, ctypes.create_string_buffer(512), ctypes.c_size_t(512))
        self._cluster = self._call("mock_cluster_new", self._handle, 1)
        self.address = ctypes.string_at(self._call("mock_cluster_bootstraps", self._cluster)).decode()
        assert self.address.startswith("127.0.0.1:")
        self._call("mock_topic_create", self._cluster, b"readings", 1, 1)
        settings = {"bootstrap.servers": self.address, "group.id": "test", "fetch.wait.max.ms": 50}
        self._consumer = confluent_kafka.Consumer(settings | {"enable.auto.commit": False, "log_level": 0})
        self._consumer.assign([confluent_kafka.TopicPartition("readings", 0, 0)])
        self._records = []

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def sink(self, **settings):
        return {"type": "kafka", "bootstrapServers": self.address, "topic": "readings", **settings}

    def set_up(self, is_up):
        self._call("mock_broker_set_up" if is_up else "mock_broker_set_down", self._cluster, 1)

    def answer_produces(self, *codes):
        array = (ctypes.c_int * len(codes))(*codes)
        self._call(
            "mock_push_request_errors_array",
            self._cluster,
            PRODUCE_REQUEST,
            ctypes.c_size_t(len(codes)),
            array,
        )

    def records(self, count):
        def enough():
            self._records += [record for record in self._consumer.consume(1000, 0.05) if not record.error()]
            return len(self._records) >= count

        wait_until(enough, 30, f"{count} Kafka records")
        return self._records

    def values(self, count):
        return [json.loads(record.value())["body"]["samples"][0]["value"] for record in self.records(count)]

    def values_up_to(self, last):
        return wait_until(lambda: last in (values := self.values(1)) and values, 60, f"the value {last}")

    def mark(self):
        """Adds the value "mark" behind all that has arrived."""
        producer = confluent_kafka.Producer({"bootstrap.servers": self.address, "log_level": 0})
        producer.produce("readings", as_bytes(update("mark")))
        assert producer.flush(30) == 0

    def close(self):
        self._consumer.close()
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._handle)


@pytest.fixture
def kafka():
    cluster = MockCluster()
    yield cluster
    cluster.close()


def test_json_records_have_the_sink_projection_a_key_and_an_id(kafka, start_server):
    server = start_server(config(kafka.sink()))
    publish(server, codec.encode(update(EXACT)), update(EXACT), {"temperature": 21.5})
    from_protobuf, from_json, plain = kafka.records(3)
    for record in (from_protobuf, from_json):
        document = json.loads(record.value())
        sample = document["body"]["samples"][0]
        assert (sample["value"], sample["source_ts"]) == (EXACT, "2024-03-14T08:00:00Z")
        assert document["sink_metadata"] == {name: value.decode() for name, value in record.headers()}
        assert record.key() == b"pump-1/flow"
    assert plain.value() == b'{"temperature": 21.5}'
    assert dict(plain.headers())["headrace.id"].startswith(b"out:2:")


def test_protobuf_records_are_envelopes_whatever_came_in(kafka, start_server):
    server = start_server(config(kafka.sink(payloadFormat="protobuf"), batch={"compression": "zstd"}))
    publish(server, codec.encode(update(EXACT)), update(EXACT), {"n": EXACT})
    from_protobuf, from_json, plain = kafka.records(3)
    assert from_protobuf.value() == from_json.value() == codec.encode(update(EXACT))
    assert codec.decode(plain.value())[0]["body"] == {"n": EXACT}


def test_an_outage_and_a_crash_keep_the_order_and_a_drained_buffer_resends_nothing(kafka, start_server):
    properties = {"message.timeout.ms": "500", "reconnect.backoff.max.ms": "100"}
    server = start_server(config(kafka.sink(properties=properties), delivery={"backoffMaxMs": 100}))
    kafka.set_up(False)
    publish(server, *map(update, range(20)))
    wait_until(lambda: "sink out is failing" in server.log())
    publish(server.crash_and_restart(), *map(update, range(20, 40)))
    wait_until(lambda: server.log().count("sink out is failing") == 2)
    kafka.set_up(True)
    kafka.values_up_to(39)
    server.stop()
    server.write_config(config(kafka.sink()))
    kafka.mark()
    publish(server.start(), update(40))
    *earlier, mark, last = kafka.values_up_to(40)
    # An attempt that timed out may have arrived all the same, so the outage can cause repeats.
    assert list(dict.fromkeys(earlier)) == list(range(40))
    assert (mark, last) == ("mark", 40)


def test_only_the_faulty_records_of_a_batch_are_set_aside(kafka, start_server):
    sink = kafka.sink(properties={"message.max.bytes": "10000", "linger.ms": "200"})
    server = start_server(config(sink, batch={"maxRecords": 4, "maxLatencyMs": 60_000}))
    kafka.answer_produces(INVALID_RECORD, 0, INVALID_RECORD)  # the batch; then 1 alone; then 2 alone
    too_large = update("x" * 20_000)
    publish(server, update(1), update(2), too_large, update(3))
    assert [payload for _, payload in dead_letters(server, 2)] == [as_bytes(update(2)), as_bytes(too_large)]
    assert kafka.values(2) == [1, 3]


def test_a_refusal_that_is_no_records_fault_is_retried(kafka, start_server):
    server = start_server(config(kafka.sink()))
    kafka.answer_produces(NOT_AUTHORIZED)
    publish(server, update(1))
    assert kafka.values(1) == [1]
    assert "authorization failed" in server.log()


def test_a_stop_does_not_wait_for_a_cluster_that_is_down(kafka, start_server):
    server = start_server(config(kafka.sink(properties={"message.timeout.ms": "0"})))
    kafka.set_up(False)
    publish(server, update(1))
    server.stop()
    kafka.set_up(True)
    server.start()
    assert kafka.values(1) == [1]


def test_a_records_time_is_never_in_the_future_nor_so_old_that_it_expires(kafka, start_server):
    server = start_server({"streams": [{"name": "out", "source": "log", "sink": kafka.sink()}]})
    append(server, "log")
    now_ms = time.time_ns() // 1_000_000
    times = [now_ms + 86_400_000, now_ms - 30 * 86_400_000, now_ms - 60_000]
    with amqp(server) as connection:
        for time_ms in times:
            properties = pika.BasicProperties(headers={"x-recv-ms": time_ms})
            connection.channel().basic_publish("", "log", b"{}", properties)
    records = kafka.records(3)
    future, old, recent = (record.timestamp()[1] for record in records)
    assert now_ms <= future <= old <= time.time() * 1000
    assert recent == times[2]
    assert [int(dict(each.headers())["headrace.id"].rpartition(b":")[2]) for each in records] == times


def test_a_refused_record_time_is_an_outage_and_raises_the_alarm(kafka, start_server):
    kafka.answer_produces(*[INVALID_TIMESTAMP] * 30)
    settings = config(kafka.sink(), delivery={"backoffMaxMs": 100})
    server = start_server(settings | {"limits": {"linkStallAfter": "500ms"}})
    publish(server, update(1))
    assert kafka.values(1) == [1]
    assert "sink out is stalled" in server.log()
