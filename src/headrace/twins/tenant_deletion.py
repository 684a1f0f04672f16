"""Deletes a tenant with all that is in it, over as many commits as that takes."""

from headrace.access.principal import Principal
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.facade import Twins
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.snapshots.contents import Contents


async def delete_tenant(twins: Twins, name: str) -> None:
    """If it is cut short, the tenant remains with what is left, and can be deleted again."""
    call, library = Call(name, CORE, Principal(""), local=True), twins.contexts.library
    with twins.tenants.closed(name):
        twins.snapshots.drop_tenant(name)
        for part in (twins.subscriptions, twins.registry_subscriptions, twins.registry):
            part.drop_namespace(name)  # first, so that nobody is notified of each entity
        await twins.subscriptions.shards.wait_until_applied()
        await twins.local.empty_tenant(call)
        await Contents(twins).erase(name)
        for entry in library.visible(name):
            if entry.namespace == name:
                library.remove(entry)
        await on_disk(twins.gate)
        twins.tenants.remove(name, await twins.stream_offsets.end())
