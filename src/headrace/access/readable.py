"""The part of a topic filter that a user may read."""

from typing import NamedTuple

from headrace.access.patterns import filter_covers


class ReadableFilter(NamedTuple):
    """It is stored with a subscription, so that it holds while the user is offline and after a restart."""

    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()

    def admits(self, topic: str) -> bool:
        return _covered(topic, self.allowed) and not _covered(topic, self.denied)

    def includes(self, other: "ReadableFilter") -> bool:
        """Whether it admits all that `other` does. It returns False where that cannot be proved."""
        return all(_covered(each, self.allowed) for each in other.allowed) and all(
            _covered(each, other.denied) for each in self.denied
        )


def _covered(asked: str, patterns: tuple[str, ...]) -> bool:
    return any(filter_covers(each, asked) for each in patterns)
