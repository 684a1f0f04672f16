"""Shares the broker's one hook on publishes. With nobody looking, the hook is unset."""

from collections.abc import Callable

from headrace.broker.message import Message
from headrace.broker.runtime import Runtime

Onlooker = Callable[[str, Message], None]


class Onlookers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._all: list[Onlooker] = []

    def add(self, onlooker: Onlooker) -> None:
        self._all.append(onlooker)
        self._runtime.tracer = self._show

    def remove(self, onlooker: Onlooker) -> None:
        self._all.remove(onlooker)
        if not self._all:
            self._runtime.tracer = None

    def _show(self, namespace: str, message: Message) -> None:
        for onlooker in self._all:
            onlooker(namespace, message)
