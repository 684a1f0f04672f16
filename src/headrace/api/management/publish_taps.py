"""Shares the broker's one publish hook among taps. With no tap open, the hook is unset."""

from collections.abc import Callable

from headrace.broker.message import Message
from headrace.broker.runtime import Runtime

Onlooker = Callable[[str, Message], None]


class PublishTaps:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._all: list[Onlooker] = []

    def add(self, tap: Onlooker) -> None:
        self._all.append(tap)
        self._runtime.tracer = self._show

    def remove(self, tap: Onlooker) -> None:
        self._all.remove(tap)
        if not self._all:
            self._runtime.tracer = None

    def _show(self, namespace: str, message: Message) -> None:
        for tap in self._all:
            tap(namespace, message)
