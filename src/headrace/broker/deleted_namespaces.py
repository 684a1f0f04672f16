"""The names of deleted namespaces, so that a client of one is not taken for a client that names none."""

from typing import Final

from headrace.broker.persistence.journal_writer import Records

NAMES_MAX: Final = 10_000

_RECORD_KIND: Final = "deleted-namespace"


class DeletedNamespaces:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._times_ms = {name: int(value) for name, value in records.restored(_RECORD_KIND).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._times_ms

    def add(self, name: str, now_ms: int) -> None:
        self._times_ms[name] = now_ms
        self._records.put(_RECORD_KIND, name, b"%d" % now_ms)
        if len(self._times_ms) > NAMES_MAX:
            oldest = min(self._times_ms, key=self._times_ms.__getitem__)
            del self._times_ms[oldest]
            self._records.delete(_RECORD_KIND, oldest)
