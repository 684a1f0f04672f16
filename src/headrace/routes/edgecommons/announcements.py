"""What the processor says of itself on the bus: `state`, `cfg`, `metric` and `evt` messages."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec

from headrace.core.clock import Clock, Timer
from headrace.routes.config import Component, Destination
from headrace.routes.counters import Counters
from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.edgecommons.site import Site, new_header
from headrace.routes.edgecommons.system_measures import UNITS, SystemMeasures

EVENT_COOLDOWN_MS = 15_000
REPUBLISH_COOLDOWN_MS = 5000

Send = Callable[[Destination, str, bytes], None]

_log = logging.getLogger(__name__)
_metric_log = logging.getLogger("headrace.metrics")


class Announcer:
    def __init__(
        self,
        config: Component,
        site: Site,
        clock: Clock,
        send: Send,
        totals: Callable[[], Counters],
        shown_config: Callable[[], Any],
    ) -> None:
        self._config = config
        self._site = site
        self._clock = clock
        self._send = send
        self._totals = totals
        self._shown_config = shown_config
        self._started_ms = clock.monotonic_ms()
        self._system = SystemMeasures()
        self._reported = _pipeline_measures(Counters())
        self._last_sent_ms: dict[str, int] = {}
        self._timers: dict[Callable[[], None], Timer] = {}

    def start(self, config: Component, site: Site) -> None:
        """Begin, or begin again after a reload."""
        self._cancel_timers()
        self._config, self._site = config, site
        heartbeat, metrics = self._config.heartbeat, self._config.metrics
        self._send_config()
        if heartbeat.enabled:
            self._beat()
            self._repeat(self._beat, heartbeat.interval_secs)
        if metrics.target != "off":
            self._repeat(self._report_pipeline, metrics.interval_secs)

    def stop(self) -> None:
        self._cancel_timers()
        if self._config.heartbeat.enabled:
            self._announce(self._config.heartbeat.destination, "state", "state", {"status": "STOPPED"})

    def status(self) -> dict[str, Any]:
        return {"status": "RUNNING", "uptimeSecs": (self._clock.monotonic_ms() - self._started_ms) // 1000}

    def _send_config(self) -> None:
        if self._config.heartbeat.enabled or self._config.announce_config:
            self._announce("local", "cfg", "cfg", {"config": self._shown_config()})

    def republish(self, verb: str) -> None:
        """Answers the broadcast of an edgecommons console that has just joined the bus."""
        if verb == "republish-cfg" and self._cooled(verb, REPUBLISH_COOLDOWN_MS):
            self._send_config()
        elif verb == "republish-state" and self._cooled(verb, REPUBLISH_COOLDOWN_MS):
            self._send_state()

    def warn(self, kind: str, message: str | None, context: dict[str, str]) -> None:
        """Sends a health event, unless one of its kind was sent within the cool-down."""
        if self._cooled(kind, EVENT_COOLDOWN_MS):
            body = {"severity": "warning", "type": kind, "timestamp": rfc3339(self._clock.now_ms())}
            described = body if message is None else {**body, "message": message}
            self._announce("local", f"evt/warning/{kind}", "evt", {**described, "context": context})

    def envelope(self, name: str, body: Any, correlation_id: str | None = None) -> dict[str, Any]:
        header = new_header(name, "1.0", self._clock.now_ms(), correlation_id)
        envelope = {"header": header, "identity": self._site.identity(), "body": body}
        return {**envelope, "tags": self._site.tags} if self._site.tags else envelope

    def _beat(self) -> None:
        self._send_state()
        if self._config.metrics.target != "off" and self._config.heartbeat.measures:
            self._emit_metric("sys", self._system.read(self._config.heartbeat.measures))

    def _send_state(self) -> None:
        if self._config.heartbeat.enabled:
            self._announce(self._config.heartbeat.destination, "state", "state", self.status())

    def _report_pipeline(self) -> None:
        earlier, self._reported = self._reported, _pipeline_measures(self._totals())
        self._emit_metric("pipeline", {name: total - earlier[name] for name, total in self._reported.items()})

    def _emit_metric(self, category: str, measures: dict[str, float]) -> None:
        metrics = self._config.metrics
        declared = [
            {"Name": name, "Unit": UNITS.get(name, "Count"), "StorageResolution": 60} for name in measures
        ]
        directive = {
            "Namespace": metrics.namespace,
            "Dimensions": [["category", "component", "coreName"]],
            "Metrics": declared,
        }
        for core_name in [self._site.thing_name, *(["ALL"] if metrics.large_fleet_workaround else [])]:
            body = {
                "coreName": core_name,
                "category": category,
                "component": self._site.full_name,
                **{name: float(value) for name, value in measures.items()},
                "_aws": {"Timestamp": self._clock.now_ms(), "CloudWatchMetrics": [directive]},
            }
            if metrics.target == "log":
                _metric_log.info("%s", msgspec.json.encode(body).decode())
            else:
                self._announce(metrics.destination, f"metric/{category}", "Metric", body)

    def _announce(self, destination: Destination, channel: str, name: str, body: dict[str, Any]) -> None:
        try:
            payload = codec.encode(self.envelope(name, body))
        except codec.EnvelopeError as error:
            _log.warning("the %s message was not sent: %s", name, error)
        else:
            self._send(destination, f"{self._site.base_topic}/{channel}", payload)

    def _cooled(self, name: str, cooldown_ms: int) -> bool:
        now_ms = self._clock.monotonic_ms()
        if name in self._last_sent_ms and now_ms - self._last_sent_ms[name] < cooldown_ms:
            return False
        self._last_sent_ms[name] = now_ms
        return True

    def _repeat(self, action: Callable[[], None], interval_s: float) -> None:
        def run() -> None:
            self._repeat(action, interval_s)
            action()

        self._timers[action] = self._clock.call_later(round(interval_s * 1000), run)

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()


def _pipeline_measures(totals: Counters) -> dict[str, float]:
    return {
        "messagesIn": totals.taken,
        "messagesOut": totals.published + totals.stream_appends + totals.twin_writes,
        "messagesDropped": totals.overflowed,
        "streamAppends": totals.stream_appends,
        "publishFailures": totals.publish_failures,
    }
