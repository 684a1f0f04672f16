"""A property that is worked out once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """On Python 3.11, `cached_property` has one lock for all instances, so a thread could stall the loop."""

    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out = work_out

    def __get__(self, instance: object, owner: type) -> T:
        value = vars(instance)[self._work_out.__name__] = self._work_out(instance)
        return value
