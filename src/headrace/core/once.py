"""A cached property without a lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """On Python 3.11, `cached_property` has one lock for all instances, so a thread could stall the loop."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
