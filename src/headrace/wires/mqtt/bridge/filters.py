"""From a bridge's rules to its subscriptions and topics."""

from headrace.access.patterns import filter_covers, filter_touches
from headrace.wires.mqtt.config import BridgeRule


def remote_subscriptions(rules: list[BridgeRule]) -> dict[str, int]:
    """Each filter to subscribe to, with its QoS.

    A broker may send a copy for each filter that matches, and nothing tells such copies from new
    messages. So filters that overlap become one that covers them, and the surplus is dropped here.
    """
    apart: list[tuple[str, str, int]] = []
    for rule in rules:
        text, qos = rule.remote_prefix + rule.topic, int(rule.qos)
        while other := next(
            (each for each in apart if each[0] == rule.group and overlaps(each[1], text)), None
        ):
            apart.remove(other)
            text, qos = "/".join(_cover(other[1].split("/"), text.split("/"))), max(qos, other[2])
        apart.append((rule.group, text, qos))
    return {f"$share/{group}/{text}" if group else text: qos for group, text, qos in apart}


def merged_into(wide: str, rules: list[BridgeRule]) -> list[str]:
    """The rules' own filters that one of `remote_subscriptions` stands for, unless it is shared."""
    filters = dict.fromkeys(rule.remote_prefix + rule.topic for rule in rules if not rule.group)
    return [text for text in filters if text != wide and covers(wide, text)]


def overlaps(one: str, other: str) -> bool:
    return one.startswith("$") == other.startswith("$") and filter_touches(one, other)  # MQTT-4.7.2-1


def covers(wide: str, narrow: str) -> bool:
    return overlaps(wide, narrow) and filter_covers(wide, narrow)


def swap_prefix(topic: str, old: str, new: str) -> str:
    """Since `a/#` also matches `a`, a topic may be its prefix without the last slash."""
    return new + topic[len(old) :] if len(topic) >= len(old) else new[:-1]


def _cover(one: list[str], other: list[str]) -> list[str]:
    levels: list[str] = []
    for a, b in zip(one, other, strict=False):
        if "#" in (a, b):
            return [*levels, "#"]
        levels.append(a if a == b else "+")
    return levels if len(one) == len(other) else [*levels, "#"]
