"""The Unified Namespace: `ecv1[/site]/device/component[/instance]/class[/channel...]`."""

import re
from typing import Final

ROOT: Final = "ecv1"
RESERVED_CLASSES: Final = frozenset({"state", "metric", "cfg", "log"})
CLASSES: Final = RESERVED_CLASSES | {"data", "evt", "cmd", "app"}

_FORBIDDEN: Final = re.compile(r"[/\\+#\x00-\x1f\x7f-\x9f]")
_LEAF_CLASSES: Final = ("state", "cfg")
_LEVELS_MAX: Final = 8
_BYTES_MAX: Final = 256


def sanitise(value: str) -> str:
    """Make any text fit for one level of a topic."""
    return _FORBIDDEN.sub("_", value).replace("..", "_")


def reserved_class(topic: str, with_site: bool) -> str | None:
    """The class of `topic`, if it is one that only a component's own announcements may use."""
    if not topic.startswith("ecv1/"):
        return None
    levels = topic.split("/")
    position = _class_position(levels, with_site)
    return levels[position] if position and levels[position] in RESERVED_CLASSES else None


def grammar_fault(topic: str, with_site: bool) -> str | None:
    """The first rule of the grammar that a concrete topic breaks."""
    if "+" in topic or "#" in topic:
        return "WILDCARD_IN_TOPIC"
    levels = topic.split("/")
    for level in levels:
        if not level:
            return "EMPTY_TOKEN"
        if _FORBIDDEN.search(level):
            return "BAD_CHAR"
        if ".." in level:
            return "TRAVERSAL"
    if levels[0] != ROOT:
        return "BAD_ROOT"
    if len(levels) > _LEVELS_MAX:
        return "DEPTH_EXCEEDED"
    if len(topic.encode()) > _BYTES_MAX:
        return "LENGTH_EXCEEDED"
    position = _class_position(levels, with_site)
    if not position:
        return "BAD_CLASS"
    has_channel = len(levels) > position + 1
    if levels[position] in _LEAF_CLASSES:
        return "CHANNEL_ON_LEAF" if has_channel else None
    return None if has_channel else "CHANNEL_REQUIRED"


def _class_position(levels: list[str], with_site: bool) -> int:
    """The class follows the component, or the instance if there is one. 0 when there is no class."""
    after_component = 4 if with_site else 3
    for position in (after_component, after_component + 1):
        if position < len(levels) and levels[position] in CLASSES:
            return position
    return 0
