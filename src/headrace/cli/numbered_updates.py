"""Signal updates with a producer's sequence numbers, so that a resend counts once."""

from headrace.sources.signal_updates import SignalUpdates
from headrace.wires.mqtt.packets import Publish


class NumberedUpdates:
    def __init__(
        self, device: str, component: str, instance: str, producer_id: str, revision: str | None = None
    ) -> None:
        self._producer_id = producer_id
        self._revision = {} if revision is None else {"revision": revision}
        self._updates = SignalUpdates(device, component, instance, producer_id)

    def skip(self) -> None:
        self._updates.count += 1

    def next(self, signal: str, value: object, time: str, quality: str, replaces: bool = False) -> Publish:
        sample = {"value": value, "quality": quality, "sourceTs": time}
        if replaces or self._revision:  # false still puts a repeated time into the revision's window
            sample["replaces"] = replaces
        topic, payload = self._updates.next(signal, sample, None, **self._revision)
        numbered = [("producer-id", self._producer_id), ("producer-seq", str(self._updates.count))]
        return Publish(topic, payload, 1, properties={"user": numbered})
