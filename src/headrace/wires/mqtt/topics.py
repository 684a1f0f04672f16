"""What may be a topic name, and what a topic filter (MQTT 5.0, 4.7)."""

from typing import Final

from headrace.broker.routing.keys import wildcard_fault

LEVELS_MAX: Final = 200


def name_fault(topic: str) -> str:
    """Why nothing can be published to `topic`, or "" if it can."""
    if "+" in topic or "#" in topic:  # MQTT-3.3.2-2
        return "a topic name may not hold the wildcards + or #"
    return _size_fault(topic)


def filter_fault(text: str) -> str:
    """Why `text` is no topic filter, or "" if it is one."""
    return wildcard_fault(text) or _size_fault(text)


def _size_fault(text: str) -> str:
    if not text:  # MQTT-4.7.3-1
        return "a topic may not be empty"
    if len(text) >= LEVELS_MAX and text.count("/") >= LEVELS_MAX:
        return f"a topic may have at most {LEVELS_MAX} levels"
    return ""
