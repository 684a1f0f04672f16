"""Adds a twin's attributes to each message, and keeps the messages in order.

A message whose twin is not cached waits, and so do all behind it. Waiting messages are stored as stage state,
so a commit need not wait for the twins.
"""

import sys
from collections import deque
from typing import Any, Final

from headrace.routes.items.item import ENVELOPE, PROTOBUF, Item, Unprocessable, item_from_row
from headrace.routes.items.keys import KeyTemplate
from headrace.routes.items.provenance import Provenance
from headrace.routes.items.values import as_text
from headrace.routes.lookup.reads import Selector, Selectors
from headrace.routes.persistence.state import KeyedState
from headrace.routes.stage import StageContext
from headrace.routes.targets.twin_mapping import Twin, TwinMapping
from headrace.twins.model.errors import DamagedRow, NgsiError
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.names import expand_name, is_uri
from headrace.twins.write.names import attribute_name

WAITING_MAX: Final = 1024  # with this many, the route takes no more from its queue

_SHOWN_CHARS_MAX: Final = 300


class CompiledField:
    def __init__(self, name: str, attribute: str, member: str, default: Any) -> None:
        """Raises `ValueError`."""
        self.name = name
        self.default = default
        self._member = member
        self._template = KeyTemplate(attribute)
        self.is_fixed = not self._template.paths
        try:
            self.fixed: Selector = (expand_name(attribute, CORE, name) if self.is_fixed else "", member)
            if member:
                expand_name(member, CORE, name)
        except NgsiError as error:
            raise ValueError(error.detail) from None
        if self.fixed[0].startswith("@"):
            raise ValueError(f"{name}: {attribute!r} is no attribute of a twin")

    def selector(self, item: Item) -> Selector:
        if self.is_fixed:
            return self.fixed
        signal = self._template.join(self._template.values(item))
        return CORE.expand(attribute_name(signal)), self._member


class LookupStage:
    def __init__(
        self,
        context: StageContext,
        mapping: TwinMapping,
        fields: list[CompiledField],
        into_body: bool,
        on_missing: str,
    ) -> None:
        self.waiting: deque[tuple[int, Item]] = deque()
        self._context = context
        self._route = context.route
        self._mapping = mapping
        self._fields = fields
        self._names = [field.name for field in fields]
        self._fixed = tuple(field.fixed for field in fields) if all(one.is_fixed for one in fields) else None
        self._into_body = into_body
        self._on_missing = on_missing
        self._stored: KeyedState[Item] = KeyedState(
            f"{context.fingerprint}.waiting",
            sys.maxsize,
            None,
            lambda item, _: item.as_row(),
            lambda row, _: item_from_row(row),
        )
        context.tables.append(self._stored)

    def process(self, item: Item, out: list[Item]) -> None:
        if self._into_body and not isinstance(item.body, dict):
            raise Unprocessable("`into: body` needs a body that is an object")
        twin, values = self._read(item)
        if values is None or self.waiting:
            number = self.waiting[-1][0] + 1 if self.waiting else 0
            self._stored.put(str(number), item)
            self.waiting.append((number, item))
        else:
            self._finish(item, twin, values, out)

    def restore(self) -> None:
        """Requeues the waiting messages. Call it after the stage's state has been loaded."""
        self.waiting = deque(sorted((int(number), item) for number, item in self._stored.items()))
        for _, item in self.waiting:
            try:
                self._read(item)  # so that their twins are fetched together
            except Unprocessable:
                continue

    def release(self, out: list[Item]) -> None:
        """Passes on the waiting messages whose twins have been loaded."""
        while self.waiting:
            number, item = self.waiting[0]
            try:
                twin, values = self._read(item)
                if values is None:
                    return
                self._finish(item, twin, values, out)
            except Unprocessable as error:
                self._context.refuse(item, str(error))
            self.waiting.popleft()
            self._stored.remove(str(number))

    def take_waiting(self) -> list[Item]:
        waiting, self.waiting = self.waiting, deque()
        for number, _ in waiting:
            self._stored.remove(str(number))
        return [item for _, item in waiting]

    def _read(self, item: Item) -> tuple[Twin | None, list[Any] | None]:
        """A message that names no twin is treated as one whose twin does not exist."""
        try:
            twin = self._mapping.twin(item)
        except Unprocessable:
            return None, []
        if not is_uri(twin.id):
            return twin, []
        selectors: Selectors = self._fixed or tuple([field.selector(item) for field in self._fields])
        route = self._route
        try:
            return twin, route.twin_reads.read(twin.namespace, twin.id, selectors, route.wake)
        except DamagedRow as error:
            raise Unprocessable(str(error)) from None

    def _finish(self, item: Item, twin: Twin | None, values: list[Any], out: list[Item]) -> None:
        found: dict[str, Any] = {}
        for index, field in enumerate(self._fields):
            value = values[index] if values else None
            if value is None:
                value = field.default
            if value is not None:
                found[field.name] = value
        if len(found) < len(self._names) and self._on_missing != "pass":
            if self._on_missing == "deadLetter":
                raise Unprocessable(self._lack(twin, values, found))
            self._context.dropped(item, "its twin lacks a value" if values else "it has no twin")
            return
        result = self._with_body(item, found) if self._into_body else self._with_tags(item, found)
        result.made_from, result.made_by = item, self._context.index
        out.append(result)
        if item.trace is not None:
            parts = [f"{as_text(found)[:_SHOWN_CHARS_MAX]} from {twin.id}"] if twin and values else []
            if not values or len(found) < len(self._names):
                parts.append(self._lack(twin, values, found))
            item.trace.step(self._route.place, "looked up", f"{self._context.place}: {'; '.join(parts)}")

    def _with_tags(self, item: Item, found: dict[str, Any]) -> Item:
        result = item.with_envelope({**item.envelope, "tags": self._merged(item.envelope.get("tags"), found)})
        if item.encoding != ENVELOPE and item.encoding != PROTOBUF:  # its payload is the body alone
            result.payload = item.payload
        return result

    def _with_body(self, item: Item, found: dict[str, Any]) -> Item:
        result = item.with_body(self._merged(item.body, found))
        provenance = result.provenance = Provenance() if item.provenance is None else item.provenance.copy()
        # looked-up values are not signals.
        provenance.naming_members = provenance.naming_members + self._names
        return result

    def _merged(self, members: Any, found: dict[str, Any]) -> dict[str, Any]:
        """The publisher's members of these names are dropped, so they cannot pose as the twin's."""
        if not isinstance(members, dict):
            return found
        merged = members | found
        if len(found) < len(self._names):
            for name in self._names:
                if name not in found:
                    merged.pop(name, None)
        return merged

    def _lack(self, twin: Twin | None, values: list[Any], found: dict[str, Any]) -> str:
        if twin is None:
            return "the message names no twin"
        if not values:
            return f"there is no twin {twin.id[:_SHOWN_CHARS_MAX]}"
        return f"{twin.id} has no value for {', '.join(name for name in self._names if name not in found)}"
