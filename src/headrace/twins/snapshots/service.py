"""Creates, changes, expires and deletes snapshots.

A snapshot fills in the background, over many commits. One that a crash cut short ends as a failure,
and a deleted one is remembered until its last entity is gone.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final
from uuid import uuid4

from headrace.core.errors import Unavailable
from headrace.core.pause import Pause
from headrace.core.settings import duration_ms
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.model.errors import AlreadyExists, Conflict, NgsiError, ResourceNotFound
from headrace.twins.model.members import Members
from headrace.twins.model.names import checked_uri
from headrace.twins.model.times import format_instant, parse_duration_us, parse_instant
from headrace.twins.snapshots.contents import Contents, Job
from headrace.twins.snapshots.documents import (
    QUERY_LISTS,
    Snapshot,
    overall_status,
    read_settings,
    snapshot_filter,
)
from headrace.twins.snapshots.notification import notify
from headrace.twins.tenants import snapshot_namespace, tenant_of

if TYPE_CHECKING:
    from headrace.twins.facade import Twins

_KEPT: Final = "snapshot"
_DELETED: Final = "deleted snapshot"
_LIFETIME: Final = "P1D"
_EXPIRY_CHECK_MS: Final = 60_000


class _StoredSnapshot:
    def __init__(self, tenant: str, namespace: str, owner: str, snapshot: Snapshot) -> None:
        self.tenant = tenant
        self.namespace = namespace
        self.owner = owner
        self.snapshot = snapshot
        self.filling: asyncio.Task[None] | None = None
        self.holds: set[asyncio.Event] = set()  # each is set when its request or clone ends

    def hold(self) -> Callable[[], None]:
        """Keeps the snapshot from being erased until the returned function is called."""
        self.holds.add(hold := asyncio.Event())

        def release() -> None:
            self.holds.remove(hold)
            hold.set()

        return release


class Snapshots:
    def __init__(self, twins: "Twins") -> None:
        self._twins = twins
        self._contents = Contents(twins)
        self._tasks: set[asyncio.Task[None]] = set()
        self._entries = {
            (tenant, snapshot_id): _StoredSnapshot(tenant, **record)
            for tenant, snapshot_id, record in twins.documents.all(_KEPT)
        }

    def __len__(self) -> int:
        return len(self._entries)

    def start(self) -> None:
        for namespace, _, _ in list(self._twins.documents.all(_DELETED)):
            self._spawn(self._erase(namespace))
        for entry in self._entries.values():
            if entry.snapshot["snapshotStatus"] == "preparing":
                self._change(entry, {"snapshotStatus": "failure"})
        self._spawn(self._keep_expiring())

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def create(self, call: Call, document: dict[str, Any]) -> str:
        members = Members(document)
        members.require("type")
        settings = read_settings(members, with_queries=True)
        jobs = {
            name: [self._contents.job_for(call, query) for query in members.children(name)]
            for name in QUERY_LISTS
            if name in members
        }
        entry = self._add(call, document, settings)
        entry.filling = self._spawn(self._fill(entry, jobs))
        return str(entry.snapshot["id"])

    def clone(self, call: Call, snapshot_id: str, document: dict[str, Any]) -> str:
        original = self._entry(call, snapshot_id)
        settings = read_settings(Members(document), with_queries=False)
        if original.snapshot["snapshotStatus"] == "preparing":
            raise Conflict(f"{snapshot_id} is still being prepared")
        inherited = {name: value for name, value in original.snapshot.items() if name.startswith(QUERY_LISTS)}
        entry = self._add(call, document, inherited | settings)
        jobs = self._contents.cloning_jobs(call, original.namespace)
        entry.filling = self._spawn(self._fill_clone(entry, jobs))
        release = original.hold()
        entry.filling.add_done_callback(lambda _: release())
        return str(entry.snapshot["id"])

    def status(self, call: Call, snapshot_id: str) -> Snapshot:
        return self._entry(call, snapshot_id).snapshot

    def use(self, call: Call, snapshot_id: str) -> str:
        """The namespace that holds the snapshot's data."""
        entry = self._entry(call, checked_uri(snapshot_id, "NGSILD-Snapshot"))
        entry.snapshot["lastUsedAt"] = format_instant(self._twins.entities.now())
        return entry.namespace

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        """The call's snapshot is not erased meanwhile, so all that the call writes is erased with it."""
        entry = next((each for each in self._entries.values() if each.namespace == call.namespace), None)
        if entry is None:
            raise ResourceNotFound("the snapshot has just been deleted")
        release = entry.hold()
        try:
            yield
        finally:
            release()

    def update(self, call: Call, snapshot_id: str, document: dict[str, Any]) -> Snapshot:
        entry = self._entry(call, snapshot_id)
        self._change(entry, self._with_expiry(read_settings(Members(document), with_queries=False)))
        return entry.snapshot

    def delete(self, call: Call, snapshot_id: str) -> None:
        self._remove(self._entry(call, snapshot_id))

    def purge(self, call: Call, q: str) -> None:
        matches = snapshot_filter(q)
        for entry in list(self._entries.values()):
            if entry.tenant == call.tenant and _may_use(call, entry) and matches(entry.snapshot):
                self._remove(entry)

    def _entry(self, call: Call, snapshot_id: str) -> _StoredSnapshot:
        self._remove_expired()
        entry = self._entries.get((call.tenant, snapshot_id))
        if entry is None or not _may_use(call, entry):
            raise ResourceNotFound(f"there is no snapshot {snapshot_id}")
        return entry

    def _add(self, call: Call, document: dict[str, Any], settings: Snapshot) -> _StoredSnapshot:
        self._remove_expired()
        key = str(uuid4())
        snapshot_id = checked_uri(document.get("id", f"urn:ngsi-ld:Snapshot:{key}"), "id")
        if (call.tenant, snapshot_id) in self._entries:
            raise AlreadyExists(f"there already is a snapshot {snapshot_id}")
        if sum(tenant == call.tenant for tenant, _ in self._entries) >= self._twins.config.snapshots_max:
            raise Conflict(f"a tenant has at most {self._twins.config.snapshots_max} snapshots; delete one")
        now = format_instant(self._twins.entities.now())
        snapshot = {
            "id": snapshot_id,
            "type": "Snapshot",
            "snapshotPriority": 5,
            "snapshotStatus": "preparing",
        }
        snapshot |= {"createdAt": now, "modifiedAt": now, "lastUsedAt": now}
        snapshot |= self._with_expiry({"snapshotLifetime": _LIFETIME} | settings)
        entry = _StoredSnapshot(
            call.tenant, snapshot_namespace(call.tenant, key), call.principal.name, snapshot
        )
        self._entries[call.tenant, snapshot_id] = entry
        self._store(entry)
        return entry

    def _with_expiry(self, settings: Snapshot) -> Snapshot:
        if "snapshotLifetime" not in settings:
            return settings
        longest = duration_ms(self._twins.config.snapshot_lifetime_max) * 1000
        lifetime = min(parse_duration_us(settings["snapshotLifetime"], "snapshotLifetime"), longest)
        return settings | {"expiresAt": format_instant(self._twins.entities.now() + lifetime)}

    def _change(self, entry: _StoredSnapshot, members: Snapshot) -> None:
        entry.snapshot |= members | {"modifiedAt": format_instant(self._twins.entities.now())}
        self._store(entry)
        self._announce(entry)

    def _store(self, entry: _StoredSnapshot) -> None:
        record = {"namespace": entry.namespace, "owner": entry.owner, "snapshot": entry.snapshot}
        self._twins.documents.put(_KEPT, entry.tenant, entry.snapshot["id"], record)

    def _remove(self, entry: _StoredSnapshot) -> None:
        del self._entries[entry.tenant, entry.snapshot["id"]]
        if entry.filling is not None:
            entry.filling.cancel()
        self._twins.documents.delete(_KEPT, entry.tenant, entry.snapshot["id"])
        self._twins.documents.put(_DELETED, entry.namespace, "", {})
        self._spawn(self._erase(entry.namespace, list(entry.holds)))
        entry.snapshot["expiresAt"] = format_instant(self._twins.entities.now())  # 5.3.4: so it reads as gone
        self._announce(entry)

    async def filled_namespaces(self, tenant: str) -> list[str]:
        """The namespaces of the tenant's snapshots, deleted ones included. It waits for
        those that are filling.
        """
        while filling := [
            entry.filling
            for entry in self._entries.values()
            if entry.tenant == tenant and entry.filling is not None and not entry.filling.done()
        ]:
            await asyncio.wait(filling)
        deleted = [namespace for namespace, _, _ in self._twins.documents.all(_DELETED)]
        kept = [entry.namespace for entry in self._entries.values()]
        return [namespace for namespace in (*kept, *deleted) if tenant_of(namespace) == tenant]

    def drop_tenant(self, tenant: str) -> None:
        for entry in list(self._entries.values()):
            if entry.tenant == tenant:
                self._remove(entry)

    def _remove_expired(self) -> None:
        now = self._twins.entities.now()
        for entry in list(self._entries.values()):
            if parse_instant(entry.snapshot["expiresAt"]) <= now:
                self._remove(entry)

    async def _keep_expiring(self) -> None:
        while True:
            self._remove_expired()
            await Pause(self._twins.gate.clock).sleep(_EXPIRY_CHECK_MS)

    async def _fill(self, entry: _StoredSnapshot, jobs: dict[str, list[Job]]) -> None:
        details = {
            f"{name}Details": [await _outcome(job, entry) for job in listed] for name, listed in jobs.items()
        }
        status = overall_status([item for listed in details.values() for item in listed])
        self._change(entry, {**details, "snapshotStatus": status})

    async def _fill_clone(self, entry: _StoredSnapshot, jobs: list[Job]) -> None:
        failed = any([(await _outcome(job, entry))["resultStatus"] == "failure" for job in jobs])
        self._change(entry, {"snapshotStatus": "failure" if failed else "success"})

    async def _erase(self, namespace: str, holds: Collection[asyncio.Event] = ()) -> None:
        for hold in holds:
            await hold.wait()
        await self._contents.erase(namespace)
        self._twins.documents.delete(_DELETED, namespace, "")

    def _announce(self, entry: _StoredSnapshot) -> None:
        if "endpoint" in entry.snapshot and entry.snapshot["snapshotStatus"] != "preparing":
            self._spawn(self._notify(entry.tenant, dict(entry.snapshot)))

    async def _notify(self, tenant: str, snapshot: Snapshot) -> None:
        await on_disk(self._twins.gate)
        await notify(self._twins.http, tenant, snapshot, self._twins.entities.now())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _outcome(job: Job, entry: _StoredSnapshot) -> dict[str, Any]:
    """Clause 5.2.42."""
    try:
        return {"resultStatus": "success" if await job(entry.namespace) else "empty"}
    except NgsiError as error:
        return {"resultStatus": "failure", "problemDetails": error.problem()}
    except Unavailable as error:
        return {"resultStatus": "failure", "problemDetails": NgsiError(str(error)).problem()}


def _may_use(call: Call, entry: _StoredSnapshot) -> bool:
    return call.principal.unrestricted or call.principal.name == entry.owner
