"""The windows that a key closed last, kept so that a late sample can correct one as a whole."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Final

from headrace.routes.persistence.state import KeyedState

_SPANS_MAX: Final = 16
_BEFORE_ALL_MS: Final = -(2**61)


class ClosedWindows:
    """A key's record has its kept windows, oldest first, and the ranges of start times of those dropped.

    A window whose start is in neither has never had a sample, so a back-fill can still open it.
    """

    def __init__(self, table: KeyedState[list[Any]], count_max: int) -> None:
        self._table = table
        self._count_max = count_max

    def begin(self, key: str, closed_start_ms: int) -> None:
        """Creates the key's record, in which windows that start by `closed_start_ms` count as dropped."""
        if self._table.get(key) is None:
            gone = [[_BEFORE_ALL_MS, closed_start_ms]] if closed_start_ms > _BEFORE_ALL_MS else []
            self._table.put(key, [[], gone])

    def keep(self, key: str, start_ms: int, accumulator: list[Any]) -> None:
        record = self._table.get(key)
        if record is None:
            return
        record[0].append([start_ms, accumulator])
        while len(record[0]) > self._count_max:
            record[1] = _with_start(record[1], record[0].pop(0)[0])
        self._table.put(key, record)

    def take(self, key: str, start_ms: int) -> list[Any] | None:
        record = self._table.get(key)
        if record is not None:
            for index, kept in enumerate(record[0]):
                if kept[0] == start_ms:
                    del record[0][index]
                    self._table.put(key, record)
                    accumulator: list[Any] = kept[1]
                    return accumulator
        return None

    def take_over(self, earlier: "ClosedWindows", convert: Callable[[list[Any]], list[Any]]) -> None:
        for key, (kept, gone) in earlier._table.items():
            self._table.adopt(
                key, [[[start_ms, convert(accumulator)] for start_ms, accumulator in kept], gone]
            )

    def starts_ms(self, key: str) -> list[int]:
        record = self._table.get(key)
        return [] if record is None else [kept[0] for kept in record[0]]

    def is_gone(self, key: str, start_ms: int) -> bool:
        record = self._table.get(key)
        if record is None or not any(span[0] <= start_ms <= span[1] for span in record[1]):
            return False
        return not any(kept[0] == start_ms for kept in record[0])


def _with_start(spans: list[list[int]], start_ms: int) -> list[list[int]]:
    """Adds a start.

    Beyond the limit the two closest ranges merge, so the longest gaps stay open to a back-fill.
    """
    if any(span[0] <= start_ms <= span[1] for span in spans):
        return spans
    spans = sorted([*spans, [start_ms, start_ms]])
    if len(spans) > _SPANS_MAX:
        gaps = [later[0] - earlier[1] for earlier, later in pairwise(spans)]
        index = gaps.index(min(gaps))
        spans[index : index + 2] = [[spans[index][0], spans[index + 1][1]]]
    return spans
