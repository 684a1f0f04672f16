"""Mosquitto's ACL file, as permissions."""

import re
from typing import Final, NamedTuple

from headrace.access.patterns import filter_touches, shared_filter
from headrace.config.converting.conversion import Block, Conversion
from headrace.config.converting.mosquitto_files import ConfLine, lines_of
from headrace.wires.mqtt.topics import filter_fault

_BRIDGE_STATE: Final = "$SYS/broker/connection/+/state"  # all that Mosquitto lets a client write in $SYS
_ACCESS: Final = ("read", "write", "readwrite", "deny")
# What a permission would take for a wildcard or a placeholder.
_NOT_LITERAL: Final = re.compile(r"^\*$|\{\w+\}")


class AclEntry(NamedTuple):
    access: str
    topic: str
    place: str = ""


EVERYTHING: Final = [AclEntry("readwrite", "#"), AclEntry("readwrite", "$SYS/#")]


class Acl:
    def __init__(self, named_by: ConfLine | None, client_is_user: bool, conversion: Conversion) -> None:
        self.anonymous: list[AclEntry] = []
        self.by_user: dict[str, list[AclEntry]] = {}
        self.patterns = list(EVERYTHING) if named_by is None else []
        self._conversion = conversion
        self._client = "{user}" if client_is_user else "{client}"
        current = self.anonymous
        for line in lines_of(named_by.path(), named_by.folder, named_by) if named_by else ():
            if line.key not in ("user", "topic", "pattern") or not line.value:
                raise line.fault("expected `user NAME`, `topic [ACCESS] TOPIC` or `pattern [ACCESS] TOPIC`")
            if line.key == "user":
                current = self.by_user.setdefault(line.value, [])
            else:
                (current if line.key == "topic" else self.patterns).extend(self._entry(line))
        own = [each for entries in (self.anonymous, *self.by_user.values()) for each in entries]
        for denial in (each for each in self.patterns if each.access == "deny"):
            wide = re.sub(r"[^/]*\{\w+\}[^/]*", "+", denial.topic)
            if any(each.access != "deny" and filter_touches(wide, each.topic) for each in own):
                conversion.note(denial.place, "this denial now also beats `topic` lines that allow the same")

    def _entry(self, line: ConfLine) -> list[AclEntry]:
        words = line.value.split(None, 1)
        access, topic = words if len(words) == 2 else ("readwrite", line.value)
        if access not in _ACCESS:
            raise line.fault(f"{access[:40]!r} is none of {', '.join(_ACCESS)}")
        if fault := filter_fault(topic):
            raise line.fault(fault)
        levels = topic.split("/")
        if any(map(_NOT_LITERAL.search, levels)):
            outcome = "denies every topic at that level" if access == "deny" else "is left out"
            self._conversion.note(line.place, f"a permission cannot name * or braces, so this {outcome}")
            if access != "deny":
                return []
            topic = "/".join("+" if _NOT_LITERAL.search(each) else each for each in levels)
        if line.key == "pattern":
            topic = topic.replace("%u", "{user}").replace("%c", self._client)
        return [AclEntry(access, topic, line.place)]


def permissions(entries: list[AclEntry]) -> list[Block]:
    topics: dict[str, list[str]] = {access: [] for access in _ACCESS}
    for access, topic, _ in entries:
        if topic.split("/")[0] != "$SYS" or access in ("read", "deny"):
            topics[access].append(topic)
            continue
        if access == "readwrite":
            topics["read"].append(topic)
        if state := shared_filter(topic, _BRIDGE_STATE):
            topics["write"].append(state)
    made: list[Block] = []
    for access, names in topics.items():
        if names:
            verbs = [access] if access in ("read", "write") else ["read", "write"]
            made.append({"deny" if access == "deny" else "allow": verbs, "topics": names})
            if any(each[0] in "+#" for each in names):
                made[-1]["dollarTopics"] = False
    return made
