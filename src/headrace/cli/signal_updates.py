"""Readings as an edgecommons adapter publishes them, in JSON."""

import hashlib
from datetime import UTC, datetime, timedelta

import msgspec

from headrace.routes import uns
from headrace.wires.mqtt.packets import Publish

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TOPIC_LEVEL_CHARS_MAX = 100


def timestamp(time_us: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_us)).isoformat().replace("+00:00", "Z")


def topic_prefix(device: str, component: str, instance: str) -> str:
    """Raises `ValueError` for a name that cannot be a level of the topic."""
    for name in (device, instance):
        if not name or uns.sanitise(name) != name or not name.isprintable():
            raise ValueError(f"{name!r} cannot be a level of a topic; leave out / \\ + # and ..")
    if instance in uns.CLASSES:
        raise ValueError(f"the instance cannot be called {instance!r}, which is a class of topics")
    return f"{uns.ROOT}/{device}/{component}/{instance}/data/"


class SignalUpdates:
    """The numbered messages of one producer, which is one instance of an adapter on one device."""

    def __init__(
        self, device: str, component: str, instance: str, producer_id: str, revision: str | None = None
    ) -> None:
        self._producer_id = producer_id
        self._revision = {} if revision is None else {"revision": revision}
        self._topic_prefix = topic_prefix(device, component, instance)
        hier = [{"level": "device", "value": device}]
        self._identity = {"hier": hier, "path": device, "component": component, "instance": instance}
        self._adapter = {"adapter": component, "instance": instance}
        seed = hashlib.sha256(producer_id.encode()).hexdigest()
        self._uuid_prefix = f"{seed[:8]}-{seed[8:12]}-8{seed[12:15]}-8{seed[15:18]}-"  # RFC 9562, version 8
        self._count = 0

    def skip(self) -> None:
        self._count += 1

    def next(self, signal: str, value: object, time: str, quality: str, replaces: bool = False) -> Publish:
        """The same producer gives its nth message the same uuid on every run."""
        self._count += 1
        sample = {"value": value, "quality": quality, "sourceTs": time}
        if self._revision:
            sample["replaces"] = replaces
        uuid = f"{self._uuid_prefix}{self._count:012x}"
        envelope = {
            "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "timestamp": time, "uuid": uuid},
            "identity": self._identity,
            "body": {
                "device": self._adapter,
                "signal": {"id": signal, "name": signal},
                "samples": [sample],
                **self._revision,
            },
        }
        level = uns.sanitise(signal[:_TOPIC_LEVEL_CHARS_MAX]) or "_"
        numbered = [("producer-id", self._producer_id), ("producer-seq", str(self._count))]
        return Publish(
            self._topic_prefix + level, msgspec.json.encode(envelope), 1, properties={"user": numbered}
        )
