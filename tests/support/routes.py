"""For tests of routes: messages as adapters send them, a paho client, and routes with no server."""

import json
import queue
import uuid
from pathlib import Path

import msgspec
from paho.mqtt import client as paho

from headrace.routes.config import ProcessorConfig
from headrace.routes.dry_runs.simulation import Simulation
from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.outlets import BrokerOutlets
from headrace.routes.plan import Destinations
from headrace.routes.processor import Processor, RouteDependencies
from headrace.storage.sqlite.routes import SqliteRouteStorage
from tests.support.broker import Rig

LARGE_INTEGER = 2882429806056571124
START_MS = 1_700_000_040_000  # on a whole minute
PATIENCE_S = 20
DESTINATIONS = Destinations({("default", "archive"): "archive"}, False)


def envelope(name, body, device="pump-1", component="adapter", **header):
    identity = {"hier": [{"level": "device", "value": device}], "path": device, "component": component}
    return {
        "header": {
            "name": name,
            "version": "1.0",
            "timestamp": rfc3339(START_MS),
            "uuid": str(uuid.uuid4()),
            **header,
        },
        "identity": {**identity, "instance": "main"},
        "tags": {"site": "weir"},
        "body": body,
    }


def update(*values, signal="flow", quality="GOOD", at_ms=None, **who):
    """A signal update with one sample for each value."""
    time = {} if at_ms is None else {"sourceTs": rfc3339(at_ms)}
    samples = [{"value": value, "quality": quality, **time} for value in values]
    return envelope("SouthboundSignalUpdate", {"signal": {"id": signal}, "samples": samples}, **who)


def as_bytes(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload).encode()


def decoded(payload):
    return codec.decode(payload)[0] if codec.looks_like_envelope(payload) else json.loads(payload)


class Client:
    def __init__(self, port, *filters, device="headrace"):
        self.base = f"ecv1/{device}/telemetry-processor"
        self._messages, self._replies, self._subscribed = queue.Queue(), queue.Queue(), queue.Queue()
        self._reply_topic = f"edgecommons/reply-{uuid.uuid4()}"
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        self.paho.on_message = self._take
        self.paho.on_subscribe = lambda *_: self._subscribed.put(None)
        self.paho.connect("127.0.0.1", port)
        self.paho.loop_start()
        self.subscribe(self._reply_topic, *filters)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def subscribe(self, *filters):
        self.paho.subscribe([(each, 1) for each in filters])
        self._subscribed.get(timeout=PATIENCE_S)

    def publish(self, topic, *payloads, **options):
        for sent in [self.paho.publish(topic, as_bytes(each), 1, **options) for each in payloads]:
            sent.wait_for_publish(PATIENCE_S)
            assert sent.is_published()

    def message(self):
        return self._messages.get(timeout=PATIENCE_S)

    def receive(self):
        return decoded(self.message().payload)

    def received(self):
        """All that has come. A command's reply is behind whatever earlier publishes have caused."""
        self.command("ping")
        return [self._messages.get() for _ in range(self._messages.qsize())]

    def results(self):
        return [decoded(message.payload) for message in self.received()]

    def request(self, verb, body=None, route=None, name=None, kind=None):
        request = envelope(name or verb, body or {}, "desk", "console", reply_to=self._reply_topic)
        request["header"]["correlation_id"] = f"about-{verb}"
        self.publish("/".join(filter(None, [self.base, route, "cmd", verb])), codec.encode(request, kind))

    def reply(self):
        return decoded(self._replies.get(timeout=PATIENCE_S).payload)

    def command(self, verb, body=None, route=None):
        self.request(verb, body, route)
        answer = self.reply()["body"]
        return answer["result"] if answer["ok"] else answer["error"]

    def stats(self, route):
        return self.command("get-stats", route=route)["routes"][0]

    def _take(self, _client, _data, message):
        (self._replies if message.topic == self._reply_topic else self._messages).put(message)


def route(route_id, *pipeline, **settings):
    """From `in/<id>/#` to `out/<id>`."""
    local = {"target": "local", "publish": {"topic": f"out/{route_id}"}} if "target" not in settings else {}
    return {"id": route_id, "subscribe": [f"in/{route_id}/#"], "pipeline": pipeline, **local, **settings}


class Simulated(Simulation):
    """One route, named r."""

    def __init__(self, *pipeline, **settings):
        config = msgspec.convert({"routes": [route("r", *pipeline, **settings)]}, ProcessorConfig)
        super().__init__(config, config.routes, Path(), START_MS)

    def send(self, *payloads, topic="in/r"):
        for payload in payloads:
            self.publish(topic, as_bytes(payload))
        return self

    def take(self):
        outputs, self.outputs = self.outputs, []
        return outputs

    def bodies(self):
        payloads = [output["payload"] for output in self.take()]
        return [each["body"] if isinstance(each, dict) and "header" in each else each for each in payloads]


class RouteRig(Rig):
    """Routes on the real broker and store, with a manual clock. Output on `out/#` is kept in a queue."""

    def __init__(self, *routes, folder=Path(), settings=None, twin_reads=None, **options):
        self.twin_reads = twin_reads
        self.config = {"routes": routes, **(settings or {})}
        self.folder = folder
        super().__init__(**options)
        self.ns.bind(self.ns.topics, self.declare("out"), "out/#", is_filter=True)
        self.turn(options.get("commit_ms", 0))

    def send(self, topic, *payloads):
        for payload in payloads:
            self.publish(topic, as_bytes(payload), "amq.topic")

    def drain(self, name="out"):
        self.turn()
        messages = self.ns.sources[name].drain(1 << 30)
        self.turn()
        return messages

    def results(self):
        return [decoded(message.body) for message in self.drain()]

    def reload(self, *routes):
        self.config["routes"] = routes
        self.processor.prepare(msgspec.convert(self.config, ProcessorConfig), self.folder, DESTINATIONS)()
        self.turn()

    def restart(self, *routes, cleanly=False, down_ms=0):
        if cleanly:
            self.processor.stop()
            self.turn()
        self.config["routes"] = routes or self.config["routes"]
        self.crash(down_ms)

    def follow_alarm(self, transition):
        raise NotImplementedError

    def _boot(self, clock, db):
        super()._boot(clock, db)
        around = RouteDependencies(
            broker=self.broker,
            storage=SqliteRouteStorage(self.store),
            twins=None,
            outlets=BrokerOutlets(None, clock.now_ms),
            follow_alarm=self.follow_alarm,
            config_document=lambda: self.config,
            reload_config=None,
            twin_reads=self.twin_reads,
        )
        self.processor = Processor(
            msgspec.convert(self.config, ProcessorConfig), self.folder, DESTINATIONS, around
        )
        self.turn()
