"""Which slot of its function's frame each variable has."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Declared(NamedTuple):
    slot: int
    constant: bool


class LexicalScope:
    def __init__(self, names: Iterable[str]) -> None:
        self.slots = 0  # the highest so far; slot 0 holds the run
        self.used: set[int] = set()
        self._blocks: list[dict[str, Declared]] = [{}]
        for name in names:
            self.declare(name)

    def declare(self, name: str | None, constant: bool = False) -> int:
        self.slots += 1
        if name is not None:
            self._blocks[-1][name] = Declared(self.slots, constant)
        return self.slots

    def find(self, name: str) -> Declared | None:
        for block in reversed(self._blocks):
            if name in block:
                self.used.add(block[name].slot)
                return block[name]
        return None

    @contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append({})
        yield
        self._blocks.pop()
