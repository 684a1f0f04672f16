"""Resources that this broker keeps at others: forwarded subscriptions, and registrations at a parent.

A job is stored with the change that calls for it, and tried until it is done. A later job for the
same resource replaces it. Each broker has its own task, so a dead one delays no other.
"""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Final

import msgspec

from headrace.core.gate import Gate
from headrace.core.pause import Pause
from headrace.core.retry import BackOff
from headrace.core.stalls import BusyLink
from headrace.core.waiting import on_disk
from headrace.twins.documents import Document, Documents
from headrace.twins.federation.forwarder import segment
from headrace.twins.model.members import without_password
from headrace.twins.outbound import HttpClient, Rejected, Unreachable

_log = logging.getLogger(__name__)

_DOCUMENT_KIND: Final = "errand"
_BACK_OFF: Final = BackOff(500, 60_000)
# These refuse the resource itself. Any other status, such as a proxy's 404, is an outage.
_FINAL_STATUSES: Final = (400, 409, 410, 413, 415, 422, 501)


@dataclass
class RemoteSyncJob:
    collection_url: str
    resource_id: str
    headers: dict[str, str]
    body: Document | None  # None deletes the resource
    replaces: bool = False  # a PATCH would not do: delete it and create it again
    attempts_left: int | None = None

    @property
    def key(self) -> str:
        return f"{self.collection_url} {self.resource_id}"


class RemoteSyncJobs:
    def __init__(self, documents: Documents, http: HttpClient, gate: Gate, timeout_ms: int) -> None:
        self._documents = documents
        self._http = http
        self._gate = gate
        self._timeout_ms = timeout_ms
        self._waiting: dict[str, dict[str, RemoteSyncJob]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._finished: Counter[str] = Counter()
        self._causes: dict[str, str] = {}
        for _, _, fields in documents.all(_DOCUMENT_KIND):
            self._enqueue(RemoteSyncJob(**fields))

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, job: RemoteSyncJob) -> None:
        earlier = self._waiting.get(job.collection_url, {}).get(job.key)
        job.replaces |= earlier is not None and (earlier.replaces or earlier.body is None)
        self._documents.put(_DOCUMENT_KIND, "", job.key, vars(job))
        self._enqueue(job)

    def cancel(self, collection_url: str, resource_id: str) -> None:
        job = RemoteSyncJob(collection_url, resource_id, {}, None)
        if self._waiting.get(collection_url, {}).pop(job.key, None):
            self._documents.delete(_DOCUMENT_KIND, "", job.key)

    def busy(self) -> list[BusyLink]:
        return [
            BusyLink(without_password(url), self._finished[url], self._causes.get(url)) for url in self._tasks
        ]

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _enqueue(self, job: RemoteSyncJob) -> None:
        url = job.collection_url
        self._waiting.setdefault(url, {})[job.key] = job
        if url not in self._tasks:
            self._tasks[url] = asyncio.create_task(self._run(url))

    async def _run(self, url: str) -> None:
        waiting, pause, failures = self._waiting[url], Pause(self._gate.clock), 0
        while waiting:
            job = next(iter(waiting.values()))
            await on_disk(self._gate)
            is_over = await self._attempt(job, failures)
            if waiting.get(job.key) is job:
                del waiting[job.key]
                if is_over:
                    self._documents.delete(_DOCUMENT_KIND, "", job.key)
                else:  # to the back, in case it is this one job that the other side fails on
                    waiting[job.key] = job
            self._finished[url] += is_over
            failures = 0 if is_over else failures + 1
            if failures:
                await pause.sleep(_BACK_OFF.wait_ms(failures))
        del self._waiting[url], self._tasks[url], self._finished[url]
        self._causes.pop(url, None)

    async def _attempt(self, job: RemoteSyncJob, failures: int) -> bool:
        try:
            await self._perform(job)
        except (Unreachable, Rejected) as error:
            self._causes[job.collection_url] = str(error)
            if job.attempts_left is not None:
                job.attempts_left -= 1
            is_over = isinstance(error, Rejected) or job.attempts_left == 0
            if is_over or not failures:
                place = without_password(job.collection_url)
                _log.warning(
                    "%s at %s: %s; %s",
                    job.resource_id,
                    place,
                    error,
                    "giving up" if is_over else "retrying",
                )
            return is_over
        return True

    async def _perform(self, job: RemoteSyncJob) -> None:
        url, body = f"{job.collection_url}/{segment(job.resource_id)}", job.body
        if body is None or job.replaces:
            await self._request(job, "DELETE", url, None, 404)
        # 508: the other side is where this resource came from.
        if body is not None and await self._request(job, "POST", job.collection_url, body, 409, 508) == 409:
            await self._request(job, "PATCH", url, {k: v for k, v in body.items() if k != "id"})

    async def _request(
        self, job: RemoteSyncJob, method: str, url: str, body: Document | None, *expected: int
    ) -> int:
        headers, payload = job.headers, None
        if body is not None:
            headers = headers | {
                "Content-Type": "application/ld+json" if "@context" in body else "application/json"
            }
            payload = msgspec.json.encode(body)
        status = (await self._http.request(method, url, headers, payload, self._timeout_ms, 0)).status
        if not 200 <= status < 300 and status not in expected:
            raise (Rejected if status in _FINAL_STATUSES else Unreachable)(f"{method} was answered {status}")
        return status
