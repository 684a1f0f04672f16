"""Readings as an edgecommons adapter publishes them, in JSON."""

import hashlib
from datetime import UTC, datetime, timedelta

import msgspec

from headrace.routes import uns

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TOPIC_LEVEL_CHARS_MAX = 100


def timestamp(time_us: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_us)).isoformat().replace("+00:00", "Z")


class SignalUpdates:
    """The messages of one instance of an adapter on one device."""

    def __init__(self, device: str, component: str, instance: str, producer_id: str) -> None:
        """Raises `ValueError` for a name that cannot be a level of the topic."""
        for name in (device, instance):
            if not name or uns.sanitise(name) != name or not name.isprintable():
                raise ValueError(f"{name!r} cannot be a level of a topic; leave out / \\ + # and ..")
        if instance in uns.CLASSES:
            raise ValueError(f"the instance cannot be called {instance!r}, which is a class of topics")
        self.topic_prefix = f"{uns.ROOT}/{device}/{component}/{instance}/data/"
        hier = [{"level": "device", "value": device}]
        self._identity = {"hier": hier, "path": device, "component": component, "instance": instance}
        self._adapter = {"adapter": component, "instance": instance}
        seed = hashlib.sha256(producer_id.encode()).hexdigest()
        self._uuid_prefix = f"{seed[:8]}-{seed[8:12]}-8{seed[12:15]}-8{seed[15:18]}-"  # RFC 9562, version 8
        self._count = 0

    def next(self, signal: str, value: object, time: str, quality: str = "GOOD") -> tuple[str, bytes]:
        """A topic and a payload. The same producer gives its nth message the same uuid on every run."""
        self._count += 1
        uuid = f"{self._uuid_prefix}{self._count:012x}"
        envelope = {
            "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "timestamp": time, "uuid": uuid},
            "identity": self._identity,
            "body": {
                "device": self._adapter,
                "signal": {"id": signal, "name": signal},
                "samples": [{"value": value, "quality": quality, "sourceTs": time}],
            },
        }
        level = uns.sanitise(signal[:_TOPIC_LEVEL_CHARS_MAX]) or "_"
        return self.topic_prefix + level, msgspec.json.encode(envelope)
