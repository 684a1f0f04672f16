"""The twin mapping's `flatten`: a reading for each member of a nested object, named for use in `q`."""

import re
from typing import Any, Final

from headrace.core.reading import Reading, quality_with_value, worse
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.samples import MEMBERS_MAX, has_quality_member

DEPTH_MAX: Final = 16  # what is deeper stays one value
NAME_CHARS_MAX: Final = 1024

_NOT_IN_NAMES: Final = re.compile(r"\W+")


class Flattener:
    def __init__(self, takes_arrays: bool, left_out: set[str]) -> None:
        """`left_out` has the dotted paths of the members that give the time, the id and so on."""
        self._takes_arrays = takes_arrays
        self._left_out = left_out

    def flattened(self, readings: list[Reading], renames_all: bool) -> list[Reading]:
        """With `renames_all` the readings are one object's members, and else their own names stay."""
        for reading in readings:
            if self._is_nested(reading.value) or (renames_all and not reading.signal.isidentifier()):
                break
        else:
            return readings
        leaves: list[Reading] = []
        renamed: list[Reading] = []
        for reading in readings:
            start = len(leaves)
            self._add(reading, 0, leaves)
            if renames_all or self._is_nested(reading.value):
                renamed += leaves[start:]
        _rename(renamed, {leaf.signal for leaf in leaves})
        return leaves

    def _is_nested(self, value: Any) -> bool:
        return isinstance(value, dict) or (self._takes_arrays and isinstance(value, list))

    def _add(self, reading: Reading, depth: int, leaves: list[Reading]) -> None:
        value, quality = reading.value, reading.quality
        if len(reading.signal) > NAME_CHARS_MAX:
            raise Unprocessable(f"a flattened name has more than {NAME_CHARS_MAX} characters")
        if depth == DEPTH_MAX or not self._is_nested(value):
            if len(leaves) >= MEMBERS_MAX:
                raise Unprocessable(f"the body has more than {MEMBERS_MAX} members, once flattened")
            leaves.append(reading)
            return
        members = dict(value) if isinstance(value, dict) else {str(at): one for at, one in enumerate(value)}
        if has_quality_member(members):
            own = members.pop("quality")
            quality = own if quality is None else worse(own, quality)
        for name, member in members.items():
            path = f"{reading.signal}.{name}"
            if path not in self._left_out:
                self._add(_member_of(reading, path, member, quality), depth + 1, leaves)


def _rename(leaves: list[Reading], taken: set[str]) -> None:
    """If a path's short name is taken, the path is kept, and later gets a name with a digest."""
    names: dict[str, str] = {}
    for leaf in leaves:
        path = leaf.signal
        if path not in names:
            name = _NOT_IN_NAMES.sub("_", path)
            names[path] = path if name in taken else name
            taken.add(name)
        leaf.signal = names[path]


def _member_of(whole: Reading, path: str, value: Any, quality: str | None) -> Reading:
    member = Reading(path, value, whole.observed_us, quality_with_value(value, quality))
    member.unit, member.arrived_us, member.replaces = whole.unit, whole.arrived_us, whole.replaces
    member.history_only, member.current_only = whole.history_only, whole.current_only
    member.nanos = whole.nanos
    return member
