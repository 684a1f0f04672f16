"""Health checks of registered sources, since one that no request needs could be down unnoticed."""

import asyncio
from collections.abc import Iterable
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

from headrace.core.clock import Clock
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.outbound import HttpClient, Unreachable
from headrace.twins.registry.registration import Registration

FRESH_MS: Final = 15_000
TIMEOUT_MS: Final = 5000
AT_ONCE_MAX: Final = 50


class Contact(NamedTuple):
    at_ms: int
    failure: str | None


class Probes:
    """A probe is no forwarded request, so it changes neither the counts nor the cooldown."""

    def __init__(self, forwarder: Forwarder, http: HttpClient, clock: Clock) -> None:
        self._forwarder = forwarder
        self._http = http
        self._clock = clock
        self._contacts: WeakKeyDictionary[Registration, Contact] = WeakKeyDictionary()
        self._running: dict[Registration, asyncio.Task[None]] = {}

    def last_contact(self, registration: Registration) -> Contact | None:
        """The later of the last request and the last probe."""
        health, probed = registration.health, self._contacts.get(registration)
        asked_ms = health.last_failure_ms if health.failure else health.last_success_ms
        if asked_ms is None or (probed is not None and probed.at_ms > asked_ms):
            return probed
        return Contact(asked_ms, health.failure)

    async def refresh(self, registrations: Iterable[Registration], wait_s: float) -> None:
        """Probes those that were not heard lately. A probe that outlasts `wait_s` goes on."""
        now_ms, awaited = self._clock.now_ms(), []
        for each in registrations:
            contact = self.last_contact(each)
            is_due = contact is None or now_ms - contact.at_ms > FRESH_MS
            if is_due and each not in self._running and len(self._running) < AT_ONCE_MAX:
                self._running[each] = asyncio.create_task(self._probe(each))
            if each in self._running:
                awaited.append(self._running[each])
        if awaited:
            await asyncio.wait(awaited, timeout=wait_s)

    async def _probe(self, registration: Registration) -> None:
        route = registration.route
        try:
            headers = self._forwarder.headers_for(registration.namespace, route, {})
            reply = await self._http.request(
                "GET", f"{route.url}/types?local=true", headers, None, TIMEOUT_MS, 0
            )
            # Not every source has this resource, and some take their login from each client's request.
            failure = f"it answered {reply.status}" if reply.status >= 500 and reply.status != 501 else None
        except Unreachable as error:
            failure = str(error)
        finally:
            del self._running[registration]
        self._contacts[registration] = Contact(self._clock.now_ms(), failure)
