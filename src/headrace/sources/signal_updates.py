"""Readings as an edgecommons adapter publishes them, in JSON."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from headrace.routes.edgecommons import uns

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TOPIC_LEVEL_CHARS_MAX = 100


def timestamp(time_us: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_us)).isoformat().replace("+00:00", "Z")


def check_names(device: str, instance: str) -> None:
    """Raises `ValueError` for a name that cannot be a level of the topic."""
    for name in (device, instance):
        if not name or uns.sanitise(name) != name or not name.isprintable():
            raise ValueError(f"{name!r} cannot be a level of a topic; leave out / \\ + # and ..")
    if instance in uns.CLASSES:
        raise ValueError(f"the instance cannot be called {instance!r}, which is a class of topics")


def topic_prefix(device: str, component: str, instance: str) -> str:
    check_names(device, instance)
    return f"{uns.ROOT}/{device}/{component}/{instance}/data/"


class SignalUpdates:
    """The messages of one instance of an adapter on one device."""

    def __init__(self, device: str, component: str, instance: str, seed: str) -> None:
        """With the same `seed`, the nth message has the same uuid on every run."""
        self.count = 0
        self._topic_prefix = topic_prefix(device, component, instance)
        hier = [{"level": "device", "value": device}]
        self._identity = {"hier": hier, "path": device, "component": component, "instance": instance}
        self._adapter = {"adapter": component, "instance": instance}
        digest = hashlib.sha256(seed.encode()).hexdigest()
        self._uuid_prefix = f"{digest[:8]}-{digest[8:12]}-8{digest[12:15]}-8{digest[15:18]}-"  # RFC 9562

    def next(
        self, signal: str, sample: dict[str, Any], unit: str | None = None, **members: object
    ) -> tuple[str, bytes]:
        """A topic and a payload. `members` join the body."""
        self.count += 1
        uuid, time = f"{self._uuid_prefix}{self.count:012x}", sample["sourceTs"]
        described = {"id": signal, "name": signal}
        if unit is not None:
            described["unit"] = unit
        envelope = {
            "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "timestamp": time, "uuid": uuid},
            "identity": self._identity,
            "body": {"device": self._adapter, "signal": described, "samples": [sample], **members},
        }
        level = uns.sanitise(signal[:_TOPIC_LEVEL_CHARS_MAX]) or "_"
        return self._topic_prefix + level, msgspec.json.encode(envelope)
