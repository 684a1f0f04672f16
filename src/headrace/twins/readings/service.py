"""What routes call to write twins. Everything here is synchronous, and part of the current commit."""

import asyncio
from typing import Any, Final

import msgspec

from headrace.twins import edits
from headrace.twins.attribute_values import MEMBER_NULLS
from headrace.twins.entities import ENTITIES_PER_COMMIT
from headrace.twins.errors import NgsiError, quoted
from headrace.twins.expansion import expand_entity
from headrace.twins.jsonld.context import CORE
from headrace.twins.readings.checks import ReadingError, check_entity
from headrace.twins.readings.live import Live, Series
from headrace.twins.readings.names import attribute_name
from headrace.twins.records import Source

_HANDLES_CACHED_MAX: Final = 131_072
_SETTLED_PER_TURN: Final = ENTITIES_PER_COMMIT // 4
_NO_EXTRAS: Final = b"{}"


class Readings:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._handles: dict[tuple[str, str, str, str, bytes], Series] = {}

    def watchers_changed(self) -> None:
        """Readings are announced only for an entity that `Entities.is_watched`, whose answers are kept."""
        self._live.generation += 1

    def series(
        self,
        namespace: str,
        entity_id: str,
        entity_type: str,
        attribute: str,
        extras: dict[str, Any] | None = None,
    ) -> Series:
        """A handle that stays valid. `extras` are `unitCode`, `datasetId`, and any sub-Properties."""
        key = namespace, entity_id, entity_type, attribute, _json(extras) if extras else _NO_EXTRAS
        series = self._handles.get(key)
        if series is None:
            check_entity({"id": entity_id, "type": entity_type})
            if len(self._handles) >= _HANDLES_CACHED_MAX:
                self._handles.clear()
            series = self._handles[key] = Series(self._live, Source(*key))
        return series

    def signal(
        self,
        namespace: str,
        entity_id: str,
        entity_type: str,
        signal_id: str,
        extras: dict[str, Any] | None = None,
    ) -> Series:
        """As `series`, for any signal id. One that had to be renamed is kept as `signalId`."""
        name = attribute_name(signal_id)
        if name != signal_id:
            extras = {**(extras or {}), "signalId": signal_id}
        return self.series(namespace, entity_id, entity_type, name, extras)

    def upsert(self, namespace: str, document: dict[str, Any]) -> None:
        """Create an entity, or append to it. The document is NGSI-LD under the core @context."""
        entities = self._live.entities
        try:
            fragment = expand_entity(msgspec.json.decode(_json(document)), CORE, MEMBER_NULLS)
            before, at = entities.get(namespace, fragment["id"]), entities.now()
            after = edits.created(fragment, at) if before is None else edits.appended(before, fragment, at)[0]
        except NgsiError as error:
            raise ReadingError(error.detail) from None
        entities.write(namespace, "createEntity" if before is None else "appendAttrs", before, after, at)

    def settle(self, namespace: str, entity_id: str) -> None:
        unsettled = self._live.unsettled
        twin = unsettled.get((namespace, entity_id)) if unsettled else None
        if twin is not None:
            self._live.settle(twin)

    async def catch_up(self, namespace: str) -> None:
        """Settle all that was added so far, and let the wires run in between."""
        keys = [key for key in self._live.unsettled if key[0] == namespace]
        for count, key in enumerate(keys):
            if count and count % _SETTLED_PER_TURN == 0:
                await asyncio.sleep(0)
            self.settle(*key)


def _json(document: dict[str, Any]) -> bytes:
    try:
        data = msgspec.json.encode(document)
        if msgspec.json.decode(data) == document:
            return data
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        pass
    raise ReadingError(f"the members {quoted(list(document))} hold something that is not plain JSON")
