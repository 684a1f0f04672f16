"""Checks the rows of entities as a store gives them back."""

from collections.abc import Iterable
from typing import Any

from headrace.storage.errors import StoreError
from headrace.twins.model.errors import DamagedRow
from headrace.twins.state.store import EntityRow


class _Damaged(StoreError, DamagedRow):
    pass


def checked_row(
    number: int, namespace: str, entity_id: str, ranks: bytes, body: bytes, checksum: int
) -> EntityRow:
    row = EntityRow(number, namespace, entity_id, ranks, body)
    if row.checksum() != checksum:
        raise _Damaged(f"the store is damaged (the entity {entity_id!r} does not match its checksum)")
    return row


def count_damaged(rows: Iterable[Any]) -> int:
    """Each has the arguments of `checked_row`."""
    return sum(EntityRow(*members).checksum() != checksum for *members, checksum in rows)
