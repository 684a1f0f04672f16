"""Shares the broker's one publish hook among taps. With no tap open, the hook is unset."""

from collections.abc import Callable

from headrace.broker.message import Message
from headrace.broker.runtime import Runtime

PublishTap = Callable[[str, Message], None]


class PublishTaps:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._all: list[PublishTap] = []

    def add(self, tap: PublishTap) -> None:
        self._all.append(tap)
        self._runtime.tracer = self._show
        for listener in self._runtime.on_tracer:
            listener()

    def remove(self, tap: PublishTap) -> None:
        self._all.remove(tap)
        if not self._all:
            self._runtime.tracer = None

    def _show(self, namespace: str, message: Message) -> None:
        for tap in self._all:
            tap(namespace, message)
