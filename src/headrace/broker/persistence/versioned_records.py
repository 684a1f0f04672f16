"""Documents that users edit, such as routes, each with its earlier versions.

They are among the broker's records, so they go wherever those do: into backups, exports and a cluster's
replicas. A deletion is a version too, so a number is not used twice for as long as the name is remembered.
"""

from collections.abc import Iterator
from typing import Any, Final

import msgspec

from headrace.broker.errors import LimitReached
from headrace.broker.persistence.journal_writer import Records

NAMES_MAX: Final = 1000
VERSIONS_MAX: Final = 50
_BYTES_MAX: Final = 64 << 20


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    number: int
    time_ms: int
    user: str
    note: str
    encoded: bytes  # the document as JSON; empty for a deletion
    address: str = ""  # what a source's host resolved to
    author: tuple[str, ...] = ()  # the ticket of the user who saved it

    @property
    def is_deletion(self) -> bool:
        return not self.encoded

    def document(self) -> dict[str, Any]:
        return msgspec.json.decode(self.encoded, type=dict[str, Any])


class VersionedRecords:
    def __init__(self, records: Records, kind: str) -> None:
        self._records = records
        self._kind = kind
        self._histories: dict[tuple[str, str], list[Version]] = {}
        stored = (msgspec.msgpack.decode(each, type=Version) for each in records.restored(kind).values())
        for version in sorted(stored, key=lambda each: each.number):
            self._histories.setdefault((version.namespace, version.name), []).append(version)

    def history(self, namespace: str, name: str) -> list[Version]:
        """Oldest first."""
        return self._histories.get((namespace, name), [])

    def current(self, namespace: str, name: str) -> Version | None:
        history = self.history(namespace, name)
        return history[-1] if history and not history[-1].is_deletion else None

    def all_current(self) -> Iterator[Version]:
        return (history[-1] for _, history in sorted(self._histories.items()) if not history[-1].is_deletion)

    def require_room(self, version: Version) -> None:
        """Raises `LimitReached`. Only current versions count, since earlier ones are deleted to make room."""
        own = (version.namespace, version.name)
        others = [each for each in self.all_current() if (each.namespace, each.name) != own]
        if len(others) >= NAMES_MAX:
            raise LimitReached(f"{NAMES_MAX:,} are stored, which is the limit; delete one")
        if sum(len(each.encoded) for each in (*others, version)) > _BYTES_MAX:
            raise LimitReached(f"those that are stored may take {_BYTES_MAX >> 20} MiB; delete some")

    def add(self, version: Version) -> None:
        history = self._histories.setdefault((version.namespace, version.name), [])
        history.append(version)
        self._records.put(self._kind, _key(version), msgspec.msgpack.encode(version))
        if len(history) > VERSIONS_MAX:
            self._forget(history[0])
        self._make_room()

    def forget_namespace(self, namespace: str) -> None:
        for key in [key for key in self._histories if key[0] == namespace]:
            self._forget_all(self._histories[key])

    def _make_room(self) -> None:
        deleted = [history for history in self._histories.values() if history[-1].is_deletion]
        if len(deleted) > NAMES_MAX:
            self._forget_all(min(deleted, key=lambda history: history[-1].time_ms))
        excess = sum(len(each.encoded) for kept in self._histories.values() for each in kept) - _BYTES_MAX
        if excess > 0:
            earlier = (each for history in self._histories.values() for each in history[:-1])
            for version in sorted(earlier, key=lambda each: each.time_ms):
                if excess > 0:
                    excess -= len(version.encoded)
                    self._forget(version)

    def _forget_all(self, history: list[Version]) -> None:
        for version in list(history):
            self._forget(version)

    def _forget(self, version: Version) -> None:
        history = self._histories[version.namespace, version.name]
        history.remove(version)
        self._records.delete(self._kind, _key(version))
        if not history:
            del self._histories[version.namespace, version.name]


def _key(version: Version) -> str:
    return f"{version.namespace}/{version.name}/{version.number}"  # a name has no slash
