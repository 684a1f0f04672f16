"""Which namespaces the config uses, and the twins' half of making and deleting one."""

from collections.abc import Iterable

from headrace.config.schema import Config
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.facade import Twins
from headrace.twins.tenant_deletion import delete_tenant


def configured_namespaces(config: Config) -> set[str]:
    site = config.site()
    of_twins = [
        site.expand(each.twin.namespace) for each in config.routes if each.twin and each.twin.namespace
    ]
    return {
        DEFAULT_NAMESPACE,
        *config.broker.named_namespaces(),
        *(each.namespace for each in config.listeners().values()),
        *(each.namespace for each in config.routes),
        *(each.namespace for each in config.streams),
        *(each.namespace for each in config.bridges),
        *(name for name in of_twins if "{" not in name),
    }


class LocalTenants:
    def __init__(self, twins: Twins) -> None:
        self._twins = twins

    def names(self) -> Iterable[str]:
        return self._twins.tenants

    async def add(self, name: str) -> None:
        self._twins.tenants.add(name)

    async def delete(self, name: str) -> None:
        self._twins.tenants.forget_deletions_before(self._twins.stream_offsets.first_offset)
        await delete_tenant(self._twins, name)
