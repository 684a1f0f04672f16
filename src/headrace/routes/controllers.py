"""Tells apart the controllers that report the same signal of one device.

The first that a route hears has the plain series, so a site with one controller never sees a dataset.
"""

from typing import Final
from urllib.parse import quote

from headrace.routes.item import Item
from headrace.routes.state import KeyedState
from headrace.routes.values import as_text

_SERIES_MAX: Final = 4_000_000
_CONTROLLERS_MAX: Final = 1000
_MAIN: Final = "main"
_REPLAY: Final = "replay"


class Controllers:
    def __init__(self) -> None:
        # For each device and signal, its controllers as `component:instance`, in the order first heard.
        self.table: KeyedState[list[str]] = KeyedState("controllers", _SERIES_MAX, None, None, None)

    def other(self, item: Item) -> str:
        """The name of the message's controller, or "" if its readings belong to the plain series."""
        device, provenance = item.device(), item.provenance
        if device is None or (provenance is not None and provenance.merged):
            return ""
        name = _controller(item)
        if not name:
            return ""
        key = f"{device}/{as_text(item.signal_id())}"
        known = self.table.get(key)
        if known is None:
            self.table.put(key, [name])
            return ""
        if known[0] == name:
            return ""
        for index, each in enumerate(known):
            if _is_same(each, name):
                return each if index else ""
        if len(known) < _CONTROLLERS_MAX:
            self.table.put(key, [*known, name])
        return name

    def dataset_id(self, item: Item) -> str:
        name = self.other(item)
        return f"urn:ngsi-ld:Dataset:{quote(name, safe=':')}" if name else ""


def _controller(item: Item) -> str:
    """It is "" for a message that speaks for no controller in particular."""
    if item.controller is None:
        identity = item.envelope["identity"]
        component, instance = as_text(identity.get("component")), as_text(identity.get("instance"))
        if not instance:
            levels = item.topic.split("/", 5)
            is_named = len(levels) > 4 and levels[0] == "ecv1" and levels[4] == "data"
            instance = levels[3] if is_named and levels[1] == item.device() else _MAIN
        if component == _REPLAY:
            component = ""
        item.controller = f"{component[:200]}:{instance[:200]}" if component or instance != _MAIN else ""
    return item.controller


def _is_same(one: str, other: str) -> bool:
    """A replay knows the instance that it stands in for, but not its component."""
    if one.startswith(":") or other.startswith(":"):
        return one.partition(":")[2] == other.partition(":")[2]
    return one == other
