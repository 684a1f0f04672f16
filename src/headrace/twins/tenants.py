"""The tenants that exist (5.5.10). A tenant is a namespace, and creating something in it creates it."""

from collections.abc import Callable, Iterator
from typing import Final

from headrace.access.principal import Principal
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.documents import Documents
from headrace.twins.errors import BadRequestData, Forbidden, NonexistentTenant, quoted

NAME_LENGTH_MAX: Final = 256


class Tenants:
    def __init__(self, documents: Documents) -> None:
        self.count_max = 1000
        # Whether the config or the broker has a namespace of that name, which anyone may then fill.
        self.is_declared: Callable[[str], bool] = lambda _: False
        self._documents = documents
        self._names = {DEFAULT_NAMESPACE, *(namespace for namespace, _, _ in documents.all("tenant"))}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def ensure(self, name: str) -> None:
        if name not in self._names and not is_snapshot(name):
            self._names.add(name)
            self._documents.put("tenant", name, "", {})

    def require_usable(self, name: str, principal: Principal) -> None:
        """Raises `Forbidden` if it is new, and the principal may not make it or there is no room."""
        if name in self._names or self.is_declared(name):
            return
        if not principal.may("configure", name, "management", "namespaces"):
            raise Forbidden(
                f"there is no namespace {quoted(name)}, and making one takes the management permission "
                "to configure namespaces; see `headrace namespaces add`"
            )
        if len(self._names) >= self.count_max:
            raise Forbidden(f"there are {self.count_max} namespaces already; see broker.namespacesMax")

    def require(self, name: str) -> None:
        if name not in self._names:
            raise NonexistentTenant(f"nothing was ever created in the tenant {quoted(name)}")


def check_tenant_name(name: str) -> None:
    if not 0 < len(name) <= NAME_LENGTH_MAX or not name.isprintable():
        raise BadRequestData(f"NGSILD-Tenant must be 1 to {NAME_LENGTH_MAX} printable characters")


def snapshot_namespace(tenant: str, key: str) -> str:
    """No tenant's name holds a line break."""
    return f"{tenant}\n{key}"


def is_snapshot(namespace: str) -> bool:
    return "\n" in namespace


def tenant_of(namespace: str) -> str:
    return namespace.partition("\n")[0]
