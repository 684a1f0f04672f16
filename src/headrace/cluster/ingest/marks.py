"""Idempotent producers at a front.

The broker has each producer's mark, and a connection asks for it once. The front reports later how far the
producer has come. Until then the partitions drop its repeats, by marks of their own.
"""

from typing import Final

from headrace.cluster.ingest import frames
from headrace.cluster.transport.channel import Channel
from headrace.core.gate import Action

_NONE: Final = -1


class ProducerMark:
    """One connection's view of one producer."""

    def __init__(self, token: int, name: tuple[str, str, str], on_known: Action) -> None:
        self.token = token
        self.name = name  # its namespace, user and id
        self.on_known = on_known
        self.is_known = False
        self.is_open = True
        self.at_broker = _NONE  # a sequence up to this one is a repeat
        self.newest = _NONE  # the highest that this connection has sent on since it asked
        self.generation = 0


class ProducerMarks:
    def __init__(self) -> None:
        self._channel: Channel | None = None
        self._by_token: dict[int, ProducerMark] = {}  # those that are open, or wait for an answer
        self._reached: dict[ProducerMark, tuple[int, int]] = {}  # a generation and a sequence
        self._last_token = 0

    def connect(self, channel: Channel) -> None:
        self._channel = channel
        for mark in self._by_token.values():
            if not mark.is_known:
                self.ask(mark)

    def open(self, name: tuple[str, str, str], on_known: Action) -> ProducerMark:
        self._last_token += 1
        mark = ProducerMark(self._last_token, name, on_known)
        self.ask(mark)
        return mark

    def close(self, mark: ProducerMark) -> None:
        mark.is_open = False
        if mark.is_known:
            self._by_token.pop(mark.token, None)

    def ask(self, mark: ProducerMark) -> None:
        mark.is_known, self._by_token[mark.token] = False, mark
        self.report()
        if self._channel is not None:
            self._channel.send([frames.FIND_MARK, mark.token, *mark.name])

    def told(self, token: int, at_broker: int, generation: int) -> None:
        mark = self._by_token.get(token)
        if mark is not None:
            mark.is_known, mark.at_broker, mark.newest, mark.generation = True, at_broker, _NONE, generation
            if not mark.is_open:
                self.close(mark)
            mark.on_known()

    def reach(self, mark: ProducerMark, generation: int, sequence: int) -> None:
        self._reached[mark] = (generation, sequence)

    def report(self) -> None:
        if self._reached and self._channel is not None and not self._channel.closed:
            reached, self._reached = self._reached, {}
            self._channel.send(
                [frames.REACHED, [(mark.token, *mark.name, *at) for mark, at in reached.items()]]
            )
