"""Tells apart the controllers that report the same signal of one device.

Unless the route names a `primary`, the first one seen writes the default series, and the others get a
`datasetId`. So a site with one controller never sees a dataset, and no series is renamed when a second
controller appears.
"""

import logging
from typing import Final
from urllib.parse import quote

from headrace.routes.items.item import Item
from headrace.routes.items.values import as_text
from headrace.routes.persistence.state import KeyedState, default_keys_max

_log: Final = logging.getLogger(__name__)

_SERIES_AT_LEAST: Final = 4_000_000
_CONTROLLERS_MAX: Final = 1000
_NAME_CHARS_MAX: Final = 400
_SERIES_CHARS_MAX: Final = 4096
_MAIN: Final = "main"
_REPLAY: Final = "replay"
_TWO_CONTROLLERS: Final = (
    "%r has two controllers: %r came first and has the plain series, and %r has a dataset; "
    "`primary` chooses (said once for each route)"
)


class Controllers:
    def __init__(self) -> None:
        self._primary: list[str] = []
        self._has_warned = False
        self._last_alone: list[str] = []  # series share this list, which keeps it in the CPU cache
        # For each device and signal, its controllers as `component:instance`, in the order first heard.
        self.table: KeyedState[list[str]] = KeyedState(
            "controllers", default_keys_max(_SERIES_AT_LEAST), None, None, None
        )

    def set_primary(self, names: list[str]) -> None:
        """Each is an instance, or `component:instance`."""
        self._primary = [name if ":" in name else f":{name}" for name in names]

    def other(self, item: Item) -> str:
        """The name of the message's controller, or "" if its readings belong to the plain series."""
        name = _controller(item) if item.controller is None else item.controller
        if not name or (item.provenance is not None and item.provenance.merged):
            return ""
        key = item.series or series_of(item)
        if len(key) > _SERIES_CHARS_MAX:
            return ""
        known = self.table.get(key)
        if known is None:
            known = self._last_alone if self._last_alone == [name] else [name]
            self._last_alone = known
            self.table.put(key, known)
        plain = self._first_primary(known) if self._primary else known[0]
        if name == plain:
            return ""
        for each in known:
            if _is_same(each, name):
                return "" if each == plain else each
        if len(known) >= _CONTROLLERS_MAX:
            return name
        self.table.put(key, [*known, name])
        if not self._primary and not self._has_warned:
            self._has_warned = True
            _log.warning(_TWO_CONTROLLERS, key, plain, name)
        return "" if not plain and self._first_primary([name]) else name

    def learn_from(self, other: "Controllers") -> None:
        """Copies another route's choices, so that a new or renamed route keeps the same default series."""
        for key, known in other.table.items():
            if self.table.get(key) is None:
                self.table.adopt(key, known)

    def _first_primary(self, known: list[str]) -> str:
        return next((each for each in known if any(_is_same(each, one) for one in self._primary)), "")

    def dataset_id(self, item: Item) -> str:
        name = self.other(item)
        return f"urn:ngsi-ld:Dataset:{quote(name.lstrip(':'), safe=':')}" if name else ""


def series_of(item: Item) -> str:
    """The device, or else the topic, and the signal."""
    device = item.device()
    signal = as_text(item.signal_id())
    if signal == (item.topic if device is None else device) and signal and "window" in item.body:
        item.series = signal  # a window over messages without a signal has their key as its signal
    elif device is not None:
        item.series = f"{device}/{signal}" if signal else device
    else:
        item.series = f"{item.topic}#{signal}" if signal else item.topic  # no topic holds a #
    return item.series


def _controller(item: Item) -> str:
    """The controller's name, or "" if the message names none."""
    device, item.controller = item.device(), ""
    if device is None:
        return ""
    identity = item.envelope["identity"]
    component, instance = identity.get("component"), identity.get("instance")
    if not instance:
        levels = item.topic.split("/", 5)
        is_named = len(levels) > 4 and levels[0] == "ecv1" and levels[4] == "data" and levels[1] == device
        instance = levels[3] if is_named else _MAIN
    if component and component != _REPLAY:
        item.controller = f"{component}:{instance}"[:_NAME_CHARS_MAX]
    elif instance != _MAIN:
        item.controller = f":{instance}"[:_NAME_CHARS_MAX]
    return item.controller


def _is_same(one: str, other: str) -> bool:
    """An empty component matches any, since a replay knows the instance but not the component."""
    if one.startswith(":") or other.startswith(":"):
        return one.partition(":")[2] == other.partition(":")[2]
    return one == other
