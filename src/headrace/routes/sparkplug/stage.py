"""Tracks each edge node's session, so that aliases can be resolved and its death marks its metrics stale."""

from typing import Any, Final, NamedTuple, TypedDict

from headrace.core.reading import CLOCK_TOLERANCE_US, STALE, rank
from headrace.routes.edgecommons import uns
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.edgecommons.site import new_header
from headrace.routes.items.item import ENVELOPE, Item, Unprocessable
from headrace.routes.persistence.state import KeyedState
from headrace.routes.sparkplug import metrics
from headrace.routes.sparkplug.metrics import Birth, SparkplugMetric
from headrace.routes.sparkplug.payload import parse, rebirth_request
from headrace.routes.stage import StageContext

METRICS_MAX: Final = 100_000  # of one node or device

_NAMESPACE: Final = "spBv1.0"
_COMPONENT: Final = "sparkplug"
_LEVELS: Final = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}
_SEQUENCE_LENGTH: Final = 256


class SparkplugSource(NamedTuple):
    """An edge node, or one of its devices."""

    group: str
    node: str
    device: str = ""

    @property
    def key(self) -> str:
        return "/".join(self)


class NodeSession(TypedDict, total=False):
    """What changes with every message of a node. Times are by the node's clock, except `asked_ms`."""

    number: Any
    seq: int
    ahead_ms: int  # how far its clock is ahead of ours
    newest_ms: int
    died_ms: int
    rank_ms: int  # a reading dated before this might not become the current value
    is_set_back: bool  # whether its clock was set back since an earlier session
    asked_ms: int


class SparkplugStage:
    def __init__(self, context: StageContext, rebirth: str, rebirth_interval_ms: int) -> None:
        self._context = context
        self._rebirth = rebirth
        self._rebirth_interval_ms = rebirth_interval_ms
        # A node reports by exception, so silence is no reason to forget it.
        self._sessions: KeyedState[NodeSession] = context.state(idle_min_ms=None)
        self._births: KeyedState[Birth] = context.state(idle_min_ms=None)
        self._devices: KeyedState[list[str]] = context.state(idle_min_ms=None)

    def process(self, item: Item, out: list[Item]) -> None:
        levels = item.topic.split("/")
        if levels[1:2] == ["STATE"] or levels[2:3] in (["NCMD"], ["DCMD"]):
            self._context.dropped(item, "not telemetry")
            return
        if (
            len(levels) < 4
            or levels[0] != _NAMESPACE
            or _LEVELS.get(levels[2]) != len(levels)
            or "" in levels
        ):
            raise Unprocessable("the topic is not spBv1.0/group/type/node[/device], with a type that fits")
        source, event = SparkplugSource(levels[1], *levels[3:]), levels[2][1:]
        node = SparkplugSource(source.group, source.node)
        payload = parse(item.payload or b"")
        session = self._sessions.get(node.key) or {}
        self._sessions.put(node.key, session)
        if source != node or event != "DEATH":  # a node's death payload has the time at which it connected
            self._follow(item, node, session, payload, is_first=source == node and event == "BIRTH")
        if event == "DEATH":
            self._death(item, source, session, payload, out)
            return
        found = (
            self._birth(item, source, payload)
            if event == "BIRTH"
            else self._data(item, source, session, payload)
        )
        if session.get("is_set_back") and payload.timestamp:
            found = [
                each._replace(time_ms=each.time_ms + item.received_ms - payload.timestamp) for each in found
            ]
        if event == "BIRTH":
            found = _after_death(found, session, item.received_ms + session.get("ahead_ms", 0))
        _note_times(session, [each.time_ms for each in found if not each.is_historical], item.received_ms)
        out.extend(_signal_updates(item, source, found))

    def _follow(
        self, item: Item, node: SparkplugSource, session: NodeSession, payload: Any, is_first: bool
    ) -> None:
        if is_first:
            session["number"] = metrics.session_number(payload)
            session["newest_ms"] = 0
        if payload.timestamp:
            # If its clock was set back, its new readings would rank below its old ones, so our clock dates
            # them.
            is_behind = payload.timestamp < session.get("rank_ms", 0) - CLOCK_TOLERANCE_US // 1000
            session["is_set_back"] = is_behind and (is_first or session.get("is_set_back", False))
            session["ahead_ms"] = 0 if session["is_set_back"] else payload.timestamp - item.received_ms
        if payload.HasField("seq"):
            is_next = is_first or payload.seq == (session.get("seq", -1) + 1) % _SEQUENCE_LENGTH
            if not is_next and self._rebirth == "onGap":
                self._ask_for_births(item, node, session)
            session["seq"] = payload.seq

    def _birth(self, item: Item, source: SparkplugSource, payload: Any) -> list[SparkplugMetric]:
        birth = Birth(aliases=metrics.aliases(payload.metrics), metrics={})
        found = list(metrics.readings(payload.metrics, birth, payload.timestamp or item.received_ms))
        self._remember(source, birth, found)
        return found

    def _data(
        self, item: Item, source: SparkplugSource, session: NodeSession, payload: Any
    ) -> list[SparkplugMetric]:
        birth = self._births.get(source.key)
        if birth is None:
            self._ask_for_births(item, source, session)
            birth = Birth(aliases={}, metrics={})
        try:
            found = list(metrics.readings(payload.metrics, birth, payload.timestamp or item.received_ms))
        except metrics.UnknownAlias:
            self._ask_for_births(item, source, session)
            raise
        if any(reading.name not in birth["metrics"] for reading in found):
            self._ask_for_births(item, source, session)
            self._remember(source, birth, found)
        return found

    def _remember(self, source: SparkplugSource, birth: Birth, found: list[SparkplugMetric]) -> None:
        known = birth["metrics"] | {reading.name: [reading.datatype, reading.unit] for reading in found}
        if len(known) > METRICS_MAX:
            raise Unprocessable(f"a node or device can have at most {METRICS_MAX} metrics")
        self._births.put(source.key, Birth(aliases=birth["aliases"], metrics=known))
        node_key = SparkplugSource(source.group, source.node).key
        devices = self._devices.get(node_key) or []
        if source.device and source.device not in devices:
            self._devices.put(node_key, [*devices, source.device])

    def _death(
        self, item: Item, source: SparkplugSource, session: NodeSession, payload: Any, out: list[Item]
    ) -> None:
        dead = [source]
        if not source.device:
            number, expected = metrics.session_number(payload), session.get("number")
            if number is not None and expected is not None and number != expected:
                self._context.dropped(item, "the death of an earlier session")
                return
            dead += [source._replace(device=device) for device in self._devices.get(source.key) or []]
            self._devices.remove(source.key)
        died_ms = max(item.received_ms + session.get("ahead_ms", 0), session.get("newest_ms", 0) + 1)
        session["died_ms"] = died_ms
        _note_times(session, [died_ms], item.received_ms)
        for each in dead:
            birth = self._births.get(each.key)
            if birth is not None:
                self._births.remove(each.key)  # the next session may give the aliases to other metrics
                stale = [
                    SparkplugMetric(name, datatype, unit, None, STALE, None, died_ms)
                    for name, (datatype, unit) in birth["metrics"].items()
                ]
                out.extend(_signal_updates(item, each, stale))

    def _ask_for_births(self, item: Item, source: SparkplugSource, session: NodeSession) -> None:
        asked_ms = session.get("asked_ms")
        is_due = asked_ms is None or abs(item.received_ms - asked_ms) >= self._rebirth_interval_ms
        if is_due and self._rebirth != "never":
            session["asked_ms"] = item.received_ms
            topic = f"{_NAMESPACE}/{source.group}/NCMD/{source.node}"
            self._context.route.publish(topic, rebirth_request(item.received_ms))


def _note_times(session: NodeSession, times_ms: list[int], received_ms: int) -> None:
    if times_ms:
        session["newest_ms"] = max(session.get("newest_ms", 0), *times_ms)
        rank_ms = rank(max(times_ms) * 1000, received_ms * 1000) // 1000
        session["rank_ms"] = max(session.get("rank_ms", 0), rank_ms)


def _after_death(found: list[SparkplugMetric], session: NodeSession, born_ms: int) -> list[SparkplugMetric]:
    """A birth may date a value by its last change.

    Such times are moved after the death that it must replace.
    """
    earliest_ms = min(session.get("died_ms", -1) + 1, max(born_ms, session.get("rank_ms", 0) + 1))
    return [
        one if one.is_historical else one._replace(time_ms=max(one.time_ms, earliest_ms)) for one in found
    ]


def _signal_updates(item: Item, source: SparkplugSource, found: list[SparkplugMetric]) -> list[Item]:
    tags = {part: name for part, name in source._asdict().items() if name}
    device = uns.sanitise(":".join(tags.values()))  # a device's own id is unique only within its node
    identity = {
        "hier": [{"level": "device", "value": device}],
        "path": device,
        "component": _COMPONENT,
        "instance": "main",
    }
    updates = []
    for reading in found:
        signal = {"id": reading.name, "name": reading.name.rpartition("/")[2]}
        sample = {"value": reading.value, "quality": reading.quality, "sourceTs": rfc3339(reading.time_ms)}
        if reading.unit:
            signal["unit"] = reading.unit
        if reading.quality_code is not None:
            sample["qualityRaw"] = reading.quality_code
        if reading.is_historical:
            sample["historical"] = True
        if reading.is_transient:
            sample["transient"] = True
        update = item.with_envelope(
            {
                "header": new_header("SouthboundSignalUpdate", "1.0", item.received_ms),
                "identity": identity,
                "tags": tags,
                "body": {"signal": signal, "samples": [sample]},
            }
        )
        update.encoding = ENVELOPE
        # JSON must not go back to a Sparkplug topic, as it would by a route's default.
        update.output_topic = f"{uns.ROOT}/{device}/{_COMPONENT}/main/data/{uns.sanitise(reading.name)}"
        updates.append(update)
    return updates
