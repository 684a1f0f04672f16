"""What `lookup` stages read in a cluster. A partition asks once, and a shard sends each later change.

A partition believes its copies only while its channel is open, since otherwise it could miss a change.
"""

import hashlib
import itertools
from collections import OrderedDict
from functools import partial
from typing import Any, Final

import msgspec

from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.gate import Action, Gate
from headrace.routes.items.item import Unprocessable
from headrace.routes.lookup.local import LocalTwinReads
from headrace.routes.lookup.reads import Selectors
from headrace.twins.log.changes import Change
from headrace.twins.model.errors import DamagedRow
from headrace.twins.write.entities import Entities

SERVICE: Final = "lookups"
COPIES_BYTES_MAX: Final = 64 << 20  # in each partition, of all other shards together

_COPY_OVERHEAD_BYTES: Final = 500
_ANSWERS_PER_STEP: Final = 32
_encode: Final = msgspec.json.Encoder().encode  # MessagePack has no integers beyond 64 bits
_decode: Final = msgspec.json.Decoder().decode

_Question = tuple[str, str, Selectors]  # a namespace, an id, and what is wanted of that twin


class _TwinCopy:
    __slots__ = ("answer", "number", "question", "size")

    def __init__(self, number: int, question: _Question) -> None:
        self.number = number
        self.question = question
        self.answer: list[Any] | str | None = None  # the values, or why they cannot be read
        self.size = 0


class RemoteTwinReads:
    """A partition's side, for one other shard."""

    def __init__(self, bytes_max: int) -> None:
        self._bytes_max = bytes_max
        self._channel: Channel | None = None
        self._copies: OrderedDict[_Question, _TwinCopy] = OrderedDict()  # the longest unused first
        self._by_number: dict[int, _TwinCopy] = {}
        self._bytes = 0
        self._numbers = itertools.count()
        self._callbacks: dict[Action, None] = {}

    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        question = (namespace, entity_id, selectors)
        copy = self._copies.get(question) or self._ask(question)
        self._copies.move_to_end(question)
        if copy.answer is None or self._channel is None or self._channel.closed:
            self._callbacks[on_loaded] = None
            return None
        if isinstance(copy.answer, str):
            raise Unprocessable(copy.answer)
        return copy.answer

    def connect(self, channel: Channel) -> None:
        self._channel = channel
        channel.on_frames = self._answered
        self._copies, self._by_number, self._bytes = OrderedDict(), {}, 0
        self._wake()

    def _ask(self, question: _Question) -> _TwinCopy:
        while self._bytes > self._bytes_max:
            _, oldest = self._copies.popitem(last=False)
            del self._by_number[oldest.number]
            self._bytes -= oldest.size
            self._send([oldest.number])
        copy = self._copies[question] = _TwinCopy(next(self._numbers), question)
        self._by_number[copy.number] = copy
        self._send([copy.number, *question])
        return copy

    def _send(self, frame: Frame) -> None:
        if self._channel is not None:
            self._channel.send(frame)

    def _answered(self, frames: list[Frame]) -> None:
        for number, encoded in frames:
            if (copy := self._by_number.get(number)) is not None:
                size = _COPY_OVERHEAD_BYTES + len(encoded)
                self._bytes += size - copy.size
                copy.answer, copy.size = _decode(encoded), size
        self._wake()

    def _wake(self) -> None:
        callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks:
            callback()


class _Watch:
    __slots__ = ("channel", "digest", "number", "selectors", "twin")

    def __init__(self, channel: Channel, number: int, twin: tuple[str, str], selectors: Selectors) -> None:
        self.channel = channel
        self.number = number
        self.twin = twin
        self.selectors = selectors
        self.digest = b""  # of the last answer


class LookupService:
    """A shard's side. It sends an answer only once the values in it are committed."""

    def __init__(self, entities: Entities, gate: Gate) -> None:
        self.reads = LocalTwinReads(entities, gate)
        self._gate = gate
        self._watches: dict[tuple[str, str], dict[_Watch, None]] = {}
        self._due: OrderedDict[_Watch, None] = OrderedDict()
        self._loading: list[_Watch] = []
        self._is_answering = False
        entities.listeners.append(self._changed)

    def accept(self, channel: Channel) -> None:
        watches: dict[int, _Watch] = {}

        def take(frames: list[Frame]) -> None:
            for number, *question in frames:
                if question:
                    watches[number] = self._watch(channel, number, *question)
                elif number in watches:
                    self._forget(watches.pop(number))

        def forget_some() -> None:
            for _ in range(min(len(watches), 8 * _ANSWERS_PER_STEP)):
                self._forget(watches.popitem()[1])
            if watches:
                self._gate.slices.add(forget_some)

        channel.on_frames = take
        channel.on_closed.append(forget_some)

    def _watch(self, channel: Channel, number: int, namespace: str, entity_id: str, wanted: Any) -> _Watch:
        selectors = tuple((name, member) for name, member in wanted)
        watch = _Watch(channel, number, (namespace, entity_id), selectors)
        self._watches.setdefault(watch.twin, {})[watch] = None
        self._answer_soon(watch)
        return watch

    def _forget(self, watch: _Watch) -> None:
        self._due.pop(watch, None)
        del self._watches[watch.twin][watch]
        if not self._watches[watch.twin]:
            del self._watches[watch.twin]

    def _changed(self, change: Change) -> None:
        watches = self._watches.get((change.namespace, change.id))
        if watches is None:
            return
        names = {item.name for item in change.instances if item.is_current}
        for watch in watches:
            if change.members_changed or any(name in names for name, _ in watch.selectors):
                self._answer_soon(watch)

    def _answer_soon(self, watch: _Watch) -> None:
        self._due[watch] = None
        if not self._is_answering:
            self._is_answering = True
            self._gate.soon(self._answer_some)

    def _answer_some(self) -> None:
        for _ in range(min(len(self._due), _ANSWERS_PER_STEP)):
            self._answer(self._due.popitem(last=False)[0])
        self._is_answering = bool(self._due)
        if self._due:
            self._gate.slices.add(self._answer_some)

    def _answer(self, watch: _Watch) -> None:
        answer: list[Any] | str | None
        try:
            answer = self.reads.read(*watch.twin, watch.selectors, self._loaded)
        except DamagedRow as error:
            answer = str(error)
        if answer is None:
            self._loading.append(watch)
            return
        encoded = _encode(answer)
        digest = hashlib.blake2b(encoded, digest_size=16).digest()
        if digest != watch.digest:
            watch.digest = digest
            self._gate.hold(partial(watch.channel.send, [watch.number, encoded]))

    def _loaded(self) -> None:
        loading, self._loading = self._loading, []
        for watch in loading:
            self._answer_soon(watch)
