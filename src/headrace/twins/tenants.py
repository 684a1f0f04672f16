"""The tenants that exist (5.5.10). A tenant is a namespace, and creating something in it creates it.

On a server with users that takes a right, so only a request that has it, never a route, makes one.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from headrace.access.principal import Principal
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.documents import Documents
from headrace.twins.model.errors import BadRequestData, Conflict, Forbidden, NonexistentTenant, quoted

NAME_LENGTH_MAX: Final = 256
SNAPSHOT_MARK: Final = "\n"  # no tenant's name holds a line break

TENANT_KIND: Final = "tenant"
_DELETED_KIND: Final = "deleted-tenant"


class Tenants:
    def __init__(
        self,
        documents: Documents,
        count_max: int = 1000,
        is_declared: Callable[[str], bool] = lambda _: False,
        is_open: Callable[[], bool] = lambda: True,
    ) -> None:
        """`is_declared` says that the config names a namespace, and `is_open` that there are no users."""
        self._documents = documents
        self._count_max = count_max
        self._is_declared = is_declared
        self._is_open = is_open
        self._names = {DEFAULT_NAMESPACE}
        self.half_deleted: list[str] = []  # found at start-up, with a deletion that was cut short
        for name, _, tenant in list(documents.all(TENANT_KIND)):
            self._names.add(name)
            if tenant.get("closed") or tenant.get("halfDeleted"):
                self.half_deleted.append(name)
                documents.put(TENANT_KIND, name, "", {"halfDeleted": True})
        self._deleted_at: dict[str, int] = {
            name: at["offset"] for name, _, at in documents.all(_DELETED_KIND)
        }
        self._permitted: Counter[str] = Counter()  # the new names of requests that are under way
        self._closed: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def ensure(self, name: str) -> None:
        """Call it before anything is put there. Raises `Forbidden` or `Conflict`."""
        self.require_open(name)
        if name not in self._names and not is_snapshot(name):
            if name not in self._permitted:
                self._check_new(name, self._is_open())
            self.add(name)

    def require_open(self, name: str) -> None:
        if name in self._closed:
            raise being_deleted(name)

    def add(self, name: str) -> None:
        self._names.add(name)
        self._documents.put(TENANT_KIND, name, "", {})

    @contextmanager
    def making(self, name: str, principal: Principal) -> Iterator[None]:
        """Around a request that may make the tenant. Raises `Forbidden`."""
        self._check_new(name, principal.may("configure", name, "management", "namespaces"))
        with self.permitting(name):
            yield

    @contextmanager
    def permitting(self, name: str) -> Iterator[None]:
        """Around a request whose right to make the tenant has been checked."""
        self._permitted[name] += 1
        try:
            yield
        finally:
            self._permitted -= Counter([name])

    @contextmanager
    def closed(self, name: str) -> Iterator[None]:
        """Refuses all creation in the tenant meanwhile. The state is stored, since other shards read it."""
        self._closed.add(name)
        if name in self._names:
            self._documents.put(TENANT_KIND, name, "", {"closed": True})
        try:
            yield
        finally:
            self._closed.discard(name)
            if name in self._names:
                self._documents.put(TENANT_KIND, name, "", {"halfDeleted": True})

    def remove(self, name: str, journal_offset: int) -> None:
        self._names.discard(name)
        self._documents.delete(TENANT_KIND, name, "")
        self._deleted_at[name] = journal_offset
        self._documents.put(_DELETED_KIND, name, "", {"offset": journal_offset})

    def first_offset(self, name: str) -> int:
        """What the journal holds before this offset was an earlier tenant's of the same name."""
        return self._deleted_at.get(name, 0)

    def forget_deletions_before(self, journal_offset: int) -> None:
        for name in [name for name, offset in self._deleted_at.items() if offset <= journal_offset]:
            del self._deleted_at[name]
            self._documents.delete(_DELETED_KIND, name, "")

    def require(self, name: str) -> None:
        if name not in self._names:
            raise NonexistentTenant(f"nothing was ever created in the tenant {quoted(name)}")

    def _check_new(self, name: str, has_right: bool) -> None:
        if self._is_declared(name):
            return
        if not has_right:
            raise Forbidden(
                f"there is no namespace {quoted(name)}, and making one takes the management permission "
                "to configure namespaces; see `headrace namespaces add`"
            )
        if len({*self._names, *self._permitted} - {name}) >= self._count_max:
            raise Forbidden(f"there are {self._count_max} namespaces already; see broker.namespacesMax")


def being_deleted(name: str) -> Conflict:
    return Conflict(f"the namespace {quoted(name)} is being deleted")


def check_tenant_name(name: str) -> None:
    if not 0 < len(name) <= NAME_LENGTH_MAX or not name.isprintable():
        raise BadRequestData(f"NGSILD-Tenant must be 1 to {NAME_LENGTH_MAX} printable characters")


def snapshot_namespace(tenant: str, key: str) -> str:
    return f"{tenant}{SNAPSHOT_MARK}{key}"


def is_snapshot(namespace: str) -> bool:
    return SNAPSHOT_MARK in namespace


def tenant_of(namespace: str) -> str:
    return namespace.partition(SNAPSHOT_MARK)[0]
