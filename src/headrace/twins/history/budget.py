"""The memory for heads, which all the shards in one process share."""

from headrace.twins.history.head import SIZE_MAX, Heads


class HeadBudget:
    def __init__(self) -> None:
        self.waiting = 0  # shards that wait for a step of their maintenance
        self._members: list[Heads] = []

    def add(self, heads: Heads) -> None:
        self._members.append(heads)
        self._share_out()

    def remove(self, heads: Heads) -> None:
        self._members.remove(heads)
        self._share_out()

    def used(self) -> float:
        """As a multiple of the budget. It passes 1 while heads wait for their flush."""
        return sum(head.size for each in self._members for head in (*each.frozen, each.active)) / SIZE_MAX

    def _share_out(self) -> None:
        for each in self._members:
            each.size_max = SIZE_MAX // len(self._members)
