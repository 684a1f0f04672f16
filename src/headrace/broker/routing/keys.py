"""Topics and routing keys: two spellings of one address."""

from typing import Final

_SWAP: Final = str.maketrans("/.", "./")


def swap_separators(name: str) -> str:
    """Turns a topic into its routing key, or back. Slashes and dots are swapped, so no character is lost."""
    if "." not in name:
        return name.replace("/", ".")
    if "/" not in name:
        return name.replace(".", "/")
    return name.translate(_SWAP)


def wildcard_fault(text: str) -> str:
    """What is wrong with the wildcards of an MQTT filter, or "" if nothing is."""
    levels = text.split("/")
    for index, level in enumerate(levels):
        if "#" in level and (level != "#" or index < len(levels) - 1):  # MQTT-4.7.1-1
            return "# must be the whole of a filter's last level"
        if "+" in level and level != "+":  # MQTT-4.7.1-2
            return "+ must be the whole of a level"
    return ""


def filter_matches(topic_filter: str, topic: str) -> bool:
    """Whether one MQTT filter matches a topic. For many filters, use a `TopicTree`."""
    if topic.startswith("$") and topic_filter[:1] in ("+", "#"):  # MQTT-4.7.2-1
        return False
    wanted = topic_filter.split("/")
    levels = topic.split("/")
    for index, level in enumerate(wanted):
        if level == "#":
            return True
        if index == len(levels) or (level != "+" and level != levels[index]):
            return False
    return len(wanted) == len(levels)
