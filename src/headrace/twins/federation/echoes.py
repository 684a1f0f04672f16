"""Recognises a change that reaches one subscription by several chains of registrations."""

import hashlib
from typing import Final

import msgspec

from headrace.twins.model.entity import Entity

REMEMBERED_MAX: Final = 10_000


class DuplicateDetector:
    def __init__(self) -> None:
        self._arrivals: dict[bytes, dict[str, int]] = {}  # how often each chain has brought each state

    def is_duplicate(self, namespace: str, subscription_id: str, chain: str, entity: Entity) -> bool:
        """Counts this arrival. Without its source's timestamp, a change is never taken for a duplicate."""
        if "modifiedAt" not in entity and "deletedAt" not in entity:
            return False
        state = msgspec.json.encode([namespace, subscription_id, entity], order="deterministic")
        key = hashlib.blake2b(state, digest_size=16).digest()
        counts = self._arrivals.setdefault(key, {})
        is_known = counts.get(chain, 0) < max(counts.values(), default=0)
        counts[chain] = counts.get(chain, 0) + 1
        if len(self._arrivals) > REMEMBERED_MAX:
            del self._arrivals[next(iter(self._arrivals))]
        return is_known
