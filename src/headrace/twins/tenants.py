"""The tenants that exist (5.5.10). A tenant is a namespace, and creating something in it creates it."""

from collections.abc import Iterator
from typing import Final

from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.documents import Documents
from headrace.twins.errors import BadRequestData, NonexistentTenant, quoted

NAME_LENGTH_MAX: Final = 256


class Tenants:
    def __init__(self, documents: Documents) -> None:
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
