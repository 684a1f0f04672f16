"""The Kinesis sink against moto, behind a relay that can fail requests or some of their entries."""

import base64
import json
import os
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.ports import reserve_port
from tests.support.server import wait_until
from tests.support.sinks import EXACT, as_bytes, config, dead_letters, publish, update

boto3 = pytest.importorskip("boto3")
moto_server = pytest.importorskip("moto.server")

REGION = "eu-west-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
THROTTLED = {"ErrorCode": "ProvisionedThroughputExceededException", "ErrorMessage": "Rate exceeded"}


def value_of(data):
    return json.loads(data)["body"]["samples"][0]["value"]


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        kinesis = self.server.kinesis
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if kinesis.is_down:
            return
        if "Credential=expired/" in self.headers["Authorization"]:
            self._answer(400, {"__type": "ExpiredTokenException", "message": "The token is expired"})
            return
        entries = request["Records"]
        passes = [not kinesis.throttles(base64.b64decode(entry["Data"])) for entry in entries]
        request["Records"] = [entry for entry, passed in zip(entries, passes, strict=True) if passed]
        headers = {name: self.headers[name] for name in ("X-Amz-Target", "Content-Type", "Authorization")}
        answer = httpx.post(kinesis.moto_url, content=json.dumps(request), headers=headers, trust_env=False)
        if kinesis.answers_to_lose:
            kinesis.answers_to_lose -= 1
            return
        results = iter(answer.json()["Records"])
        self._answer(200, {"Records": [next(results) if passed else THROTTLED for passed in passes]})

    def _answer(self, status, document):
        body = as_bytes(document)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Kinesis:
    def __init__(self, moto_url):
        self.moto_url = moto_url
        self.is_down = False
        self.answers_to_lose = 0
        self.throttled_once = set()
        self.name = uuid.uuid4().hex
        self._client = boto3.Session().client("kinesis", REGION, endpoint_url=moto_url)
        self._client.create_stream(StreamName=self.name, ShardCount=1)
        self.relay = ThreadingHTTPServer(("127.0.0.1", reserve_port()), Relay)
        self.relay.kinesis = self
        threading.Thread(target=self.relay.serve_forever, args=[0.05], daemon=True).start()

    def throttles(self, data):
        if not self.throttled_once or value_of(data) not in self.throttled_once:
            return False
        self.throttled_once.remove(value_of(data))
        return True

    def sink(self, **settings):
        url = f"http://127.0.0.1:{self.relay.server_port}"
        return {"type": "kinesis", "streamName": self.name, "region": REGION, "endpointUrl": url, **settings}

    def records(self, count):
        def enough():
            start = self._client.get_shard_iterator(
                StreamName=self.name, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON"
            )
            records = self._client.get_records(ShardIterator=start["ShardIterator"])["Records"]
            return records if len(records) >= count else None

        return wait_until(enough, 30, f"{count} Kinesis records")

    def values(self, count):
        return [value_of(record["Data"]) for record in self.records(count)]


@pytest.fixture(scope="module")
def moto_url():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():  # the servers that the tests start inherit these
            patch.setenv(name, value)
        moto = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        yield f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        moto.stop()


@pytest.fixture
def kinesis(moto_url):
    kinesis = Kinesis(moto_url)
    yield kinesis
    kinesis.relay.shutdown()
    kinesis.relay.server_close()


def whole_batch(records):
    return {"maxRecords": records, "maxLatencyMs": 60_000}


def test_a_resent_record_has_the_same_id(kinesis, start_server):
    server = start_server(config(kinesis.sink(), batch=whole_batch(2)))
    kinesis.answers_to_lose = 1
    publish(server, update(EXACT), 21.5)
    records = kinesis.records(4)
    documents = [json.loads(record["Data"]) for record in records]
    assert documents[:2] == documents[2:]
    assert len({document["sink_metadata"]["headrace.id"] for document in documents}) == 2
    assert (value_of(records[0]["Data"]), records[0]["PartitionKey"]) == (EXACT, "pump-1/flow")
    assert documents[1]["body"] == 21.5


def test_an_outage_loses_nothing_and_a_drained_buffer_resends_nothing(kinesis, start_server):
    server = start_server(config(kinesis.sink(payloadFormat="protobuf"), delivery={"backoffMaxMs": 100}))
    kinesis.is_down = True
    payloads = [codec.encode(update(EXACT + step)) for step in range(602)]  # more than one request takes
    publish(server, *payloads[:-1])
    wait_until(lambda: "sink out is failing" in server.log())
    kinesis.is_down = False
    kinesis.records(601)
    server.stop()
    publish(server.start(), payloads[-1])
    assert [record["Data"] for record in kinesis.records(602)] == payloads


@pytest.mark.parametrize(("strict", "expected"), [(False, [1, 3, 2, 4]), (True, [1, 2, 3, 4])])
def test_only_what_failed_is_sent_again_and_an_oversize_record_is_kept(
    kinesis, start_server, strict, expected
):
    server = start_server(config(kinesis.sink(strictOrder=strict), batch=whole_batch(5)))
    kinesis.throttled_once = {2, 4}
    publish(server, update(1), update(2), update("x" * 2**20), update(3), update(4))
    [(reason, payload)] = dead_letters(server, 1)
    assert "1 MiB" in reason and len(value_of(payload)) == 2**20
    assert kinesis.values(4) == expected


def test_records_that_use_up_their_retries_are_kept(kinesis, start_server):
    server = start_server(config(kinesis.sink(), delivery={"maxRetries": 2, "backoffMaxMs": 10}))
    kinesis.is_down = True
    publish(server, update(1))
    assert [value_of(payload) for _, payload in dead_letters(server, 1)] == [1]
    kinesis.is_down = False
    publish(server, update(2))
    assert kinesis.values(1) == [2]


def test_credentials_are_read_again_after_a_refusal(kinesis, start_server, tmp_path, monkeypatch):
    def write_key(key):
        file.write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = secret\n")

    file = tmp_path / "credentials"
    write_key("expired")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    server = start_server(config(kinesis.sink(), delivery={"backoffMaxMs": 500}))
    publish(server, update(1))
    wait_until(lambda: "ExpiredTokenException" in server.log(), 60)
    write_key("fresh")
    assert kinesis.values(1) == [1]
