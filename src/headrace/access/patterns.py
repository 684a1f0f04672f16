"""Pattern matching for permissions.

An `allow` must cover all that is asked for; a `deny` need only overlap it.
"""

import re
from typing import Final

EVERY: Final = "*"

_PLACEHOLDER: Final = re.compile(r"\{(user|client)\}")
_UNUSABLE: Final = re.compile(r"[/+#*]|^$")


def filled(pattern: str, values: dict[str, str], is_topic: bool, is_denial: bool) -> str | None:
    """Fills in `{user}` and `{client}`.

    A value that is empty or holds a wildcard or a slash could widen the pattern. An `allow` is then void
    (None), and in a `deny` the rest of the pattern becomes a wildcard.
    """
    for found in _PLACEHOLDER.finditer(pattern):
        if _UNUSABLE.search(values[found[1]]):
            if not is_denial:
                return None
            before = pattern[: found.start()]
            pattern = before[: before.rfind("/") + 1] + "#" if is_topic else before + EVERY
            break
    return _PLACEHOLDER.sub(lambda found: values[found[1]], pattern)


def has_placeholder(pattern: str) -> bool:
    return _PLACEHOLDER.search(pattern) is not None


def personal_parts(topic_filter: str) -> list[str]:
    """Each placeholder of a filter, and each level that holds one."""
    levels = filter(has_placeholder, topic_filter.split("/"))
    return [*(found[0] for found in _PLACEHOLDER.finditer(topic_filter)), *levels]


def filter_covers(pattern: str, asked: str) -> bool:
    wanted, levels = pattern.split("/"), asked.split("/")
    for index, level in enumerate(wanted):
        if level == "#":
            return True
        if index == len(levels) or levels[index] == "#" or level not in ("+", levels[index]):
            return False
    return len(wanted) == len(levels)


def filter_touches(pattern: str, asked: str) -> bool:
    ours, theirs = pattern.split("/"), asked.split("/")
    for one, other in zip(ours, theirs, strict=False):
        if "#" in (one, other):
            return True
        if one != other and "+" not in (one, other):
            return False
    shorter = min(len(ours), len(theirs))
    return len(ours) == len(theirs) or max(ours, theirs, key=len)[shorter] == "#"  # `a/#` matches `a`


def name_covers(pattern: str, asked: str) -> bool:
    first, *rest = pattern.split(EVERY)
    if not rest:
        return pattern == asked
    if not asked.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:
        at = asked.find(piece, at)
        if at < 0:
            return False
        at += len(piece)
    return asked.endswith(rest[-1], at)


def name_touches(pattern: str, asked: str) -> bool:
    return asked == EVERY or name_covers(pattern, asked)


def shared_filter(pattern: str, asked: str) -> str | None:
    """The filter for the topics that match both, if there are any."""
    if not filter_touches(pattern, asked) or (pattern.startswith("$") and asked[0] in "+#"):  # MQTT-4.7.2-1
        return None
    ours, theirs = pattern.split("/"), asked.split("/")
    levels: list[str] = []
    for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if "#" in (one, other):
            return "/".join(levels + (theirs if one == "#" else ours)[index:])
        levels.append(other if one == "+" else one)
    return "/".join(levels) or None
