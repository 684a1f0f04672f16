"""Keeps a publisher from speaking for a device whose topics it may not write.

A payload names a device in its envelope's identity, or in the members that `twin.id` is made of. Both
are checked before any stage can mix the message into that device's state.
"""

from typing import Final

from headrace.access.sender import WriteScope
from headrace.routes.edgecommons.uns import sanitise
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import KeyTemplate

_REMEMBERED_MAX: Final = 100_000
_REMEMBERED_CHARS_MAX: Final = 512


class DeviceCheck:
    def __init__(self, with_site: bool, twin_id: str | None) -> None:
        template = KeyTemplate(twin_id or "")
        by_payload = any(path.steps and not path.text.startswith("topic") for path in template.paths)
        self._twin_id = template if by_payload else None
        self.reads_twin_id = by_payload
        self._with_site = with_site
        # A cache: the last scope that was allowed each device and topic.
        self._allowed: dict[tuple[str, str], WriteScope] = {}

    def check_published(self, item: Item) -> None:
        """Raises `Unprocessable`."""
        sender = item.sender
        if sender is None or sender.scope is None:
            return
        device = item.device()
        if device and not self._may_name(sender.scope, device, item.topic):
            raise Unprocessable(_refusal(sender.user, device))
        self.check_twin_id(item)

    def check_twin_id(self, item: Item) -> None:
        """Some part of the id must be a device of the sender's, as in `{topic[1]}:{body.sensor}`."""
        sender = item.sender
        if self._twin_id is None or sender is None or sender.scope is None:
            return
        values = self._twin_id.values(item)
        if "" in values:  # a later stage may add it
            return
        for value in values:
            if self._may_name(sender.scope, value, item.topic):
                return
        if sender.scope.is_device_topic(item.topic, self._with_site) and not any(
            self._may_name(sender.scope, part, item.topic) for part in _inner_names(values)
        ):
            raise Unprocessable(_refusal(sender.user, ":".join(values)))

    def _may_name(self, scope: WriteScope, device: str, topic: str) -> bool:
        if device in scope.own_names and not scope.denied_devices:  # nearly every message of a fleet
            return True
        key = (device, topic)
        if self._allowed.get(key) is scope:
            return True
        if not scope.may_speak_for(sanitise(device), topic, self._with_site):
            return False
        if len(self._allowed) >= _REMEMBERED_MAX:
            self._allowed.clear()
        if len(device) + len(topic) <= _REMEMBERED_CHARS_MAX:
            self._allowed[key] = scope
        return True


def _inner_names(values: list[str]) -> list[str]:
    """The device names inside a whole id, `urn:ngsi-ld:Type:name`, or a Sparkplug `group:node:device`."""
    names: list[str] = []
    for value in values:
        parts = value.split(":", 8)
        names += parts[3:4] if value.startswith("urn:ngsi-ld:") else parts[1:2]
    return names


def _refusal(user: str, device: str) -> str:
    return (
        f"user {user!r} may not speak for the device {device[:100]!r}: "
        "it needs `write` on that device's topics, or on its name under `devices`"
    )
