"""NGSI-LD subscriptions and registrations, with their health and without their secrets."""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta

from headrace.api.management.framework import (
    Input,
    ManagementApi,
    ManagementCall,
    Time,
    View,
    shown,
    time_text,
)
from headrace.api.management.paging import Listing, Page, page
from headrace.api.management.twin_edits import Created, check_document, creating_tenant
from headrace.api.management.twins import twin_call
from headrace.twins.facade import Twins
from headrace.twins.federation.probes import TIMEOUT_MS, Contact, Probes
from headrace.twins.model.entity import as_list
from headrace.twins.registry import registry
from headrace.twins.registry.registration import Registration
from headrace.twins.subscriptions import catalog
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.status import DeliveryStatus
from headrace.twins.subscriptions.subscription import Subscription
from headrace.wires.http.errors import HttpError

_WAIT_S_MAX: Final = TIMEOUT_MS / 1000 + 1

Label = Annotated[str, Meta(description="Its name, or else its id.")]


class SubscriptionRow(View):
    """`failure` says why the last attempt failed, if it did. `state` is `status`, or else `failing`."""

    id: str
    name: str | None
    label: Label
    status: str
    state: str
    may_manage: bool
    types: list[str]
    endpoint: str
    sent: int
    failed: int
    dropped: int
    backlog: int
    dead_letters: int
    last_success: Time | None
    last_failure: Time | None
    failure: str | None
    last_failure_cause: str | None
    document: dict[str, Any]


class RegistrationListing(Listing):
    probe: Annotated[
        Annotated[float, Meta(ge=0, le=_WAIT_S_MAX)] | None,
        Meta(description="Ask the page's sources whether they are there, and wait up to so many seconds."),
    ] = None


class RegistrationRow(View):
    """`state` and `failure` tell of the last request or probe, which was at `lastContact`."""

    id: str
    label: Label
    endpoint: str
    mode: str
    types: list[str]
    state: Literal["answering", "failing", "untried"]
    failure: str | None
    last_contact: Time | None
    sent: int
    failed: int
    document: dict[str, Any]


class Leafing(Input):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0


class DeadNotification(View):
    """`at` is when the change was made, and `reason` what the endpoint answered."""

    at: Time
    reason: str
    data: Any


class DeadNotifications(View):
    items: list[DeadNotification]
    total: int


class DeadNotificationsTaken(View):
    count: int


def add_subscriptions(api: ManagementApi, twins: Twins) -> None:
    probes = Probes(twins.forwarder, twins.http, twins.gate.clock)

    def catalog_of(call: ManagementCall, subscription: str) -> catalog.Catalog:
        is_of_registry = twins.subscriptions.find(twin_call(call).namespace, subscription) is None
        return twins.registry_subscriptions if is_of_registry else twins.subscriptions

    def delivery_of(call: ManagementCall, subscription: str) -> SubscriptionDelivery:
        return catalog_of(call, subscription).get(twin_call(call), subscription)

    async def take_dead_letters(
        call: ManagementCall, subscription: str, send_again: bool
    ) -> DeadNotificationsTaken:
        found, delivery = catalog_of(call, subscription), delivery_of(call, subscription)
        return DeadNotificationsTaken(await found.take_dead_letters(delivery, send_again))

    async def set_active(call: ManagementCall, subscription: str, is_active: bool) -> None:
        call.audit_action = "subscription.resume" if is_active else "subscription.pause"
        await catalog_of(call, subscription).update(twin_call(call), subscription, {"isActive": is_active})

    @api.route("POST", "/twins/subscriptions", needs="write", status=201)
    async def create_subscription(call: ManagementCall, body: dict[str, Any]) -> Created:
        """Create a subscription from its NGSI-LD document, in the core @context."""
        check_document(call)
        asking = twin_call(call)
        asking.local = False
        with creating_tenant(twins, call):
            created = await twins.subscriptions.create(asking, {"type": "Subscription"} | body)
        call.audit_action, call.audit_target = "subscription.create", created
        return Created(created)

    @api.route("DELETE", "/twins/subscriptions/{subscription}", needs="write")
    async def delete_subscription(call: ManagementCall, subscription: str) -> None:
        """Delete a subscription, with what waits for it."""
        call.audit_action = "subscription.delete"
        await catalog_of(call, subscription).delete(twin_call(call), subscription)

    @api.route("POST", "/twins/subscriptions/{subscription}/pause", needs="write")
    async def pause_subscription(call: ManagementCall, subscription: str) -> None:
        """Stop notifying. What already waits is kept, and changes made during the pause are never sent."""
        await set_active(call, subscription, False)

    @api.route("POST", "/twins/subscriptions/{subscription}/resume", needs="write")
    async def resume_subscription(call: ManagementCall, subscription: str) -> None:
        """Notify again."""
        await set_active(call, subscription, True)

    @api.route("POST", "/twins/subscriptions/{subscription}/retry", needs="write")
    async def retry_subscription(call: ManagementCall, subscription: str) -> None:
        """Try a failing endpoint now, in place of waiting out the back-off."""
        call.audit_action = "subscription.retry"
        delivery = delivery_of(call, subscription)
        if (status := delivery.subscription.status(twins.gate.clock.now_ms())) != "active":
            raise HttpError(409, f"the subscription {shown(subscription)} is {status}, so it sends nothing")
        await catalog_of(call, subscription).retry(delivery)

    @api.route("GET", "/twins/subscriptions/{subscription}/dead-letters")
    async def list_dead_letters(call: ManagementCall, subscription: str, query: Leafing) -> DeadNotifications:
        """What the subscription's endpoint refused, oldest first. Only for its owner and administrators."""
        found, delivery = catalog_of(call, subscription), delivery_of(call, subscription)
        letters = await found.dead_letters(delivery, query.offset, query.limit)
        [status] = await found.statuses([delivery])
        return DeadNotifications([DeadNotification(**letter) for letter in letters], status.dead_letters)

    @api.route("POST", "/twins/subscriptions/{subscription}/redrive", needs="write")
    async def redrive_subscription(call: ManagementCall, subscription: str) -> DeadNotificationsTaken:
        """Send the subscription's dead letters again, behind what already waits."""
        call.audit_action = "subscription.redrive"
        return await take_dead_letters(call, subscription, send_again=True)

    @api.route("POST", "/twins/subscriptions/{subscription}/purge", needs="write")
    async def purge_subscription(call: ManagementCall, subscription: str) -> DeadNotificationsTaken:
        """Drop the subscription's dead letters."""
        call.audit_action = "subscription.purge"
        return await take_dead_letters(call, subscription, send_again=False)

    @api.route("GET", "/twins/subscriptions")
    async def list_subscriptions(call: ManagementCall, query: Listing) -> Page[SubscriptionRow]:
        """The subscriptions, each with its backlog and its last failure."""
        asking, now_ms = twin_call(call), twins.gate.clock.now_ms()
        owned, visible = set(twins.subscriptions.owned(asking)), twins.subscriptions.visible(asking)
        rows = [
            _subscription(each.subscription, status, now_ms, each in owned)
            for each, status in zip(visible, await twins.subscriptions.statuses(visible), strict=True)
        ]
        return page(
            rows, query, "id", "label", "endpoint", order=lambda row: (row.state != "failing", row.id)
        )

    @api.route("GET", "/twins/registrations")
    async def list_registrations(call: ManagementCall, query: RegistrationListing) -> Page[RegistrationRow]:
        """The context source registrations, each with why its source is failing, if it is."""
        asking = twin_call(call)
        readable = {
            registration.id: registration
            for registration in twins.registry.in_namespace(asking.namespace)
            if asking.may("read", [name for offer in registration.offers for name in offer.types or ["*"]])
        }

        def listed() -> Page[RegistrationRow]:
            rows = (_registration(each, probes.last_contact(each)) for each in readable.values())
            return page(rows, query, "id", "label", "endpoint")

        if query.probe is not None:
            await probes.refresh([readable[row.id] for row in listed().items], query.probe)
        return listed()


def _subscription(
    subscription: Subscription, delivery: DeliveryStatus, now_ms: int, may_manage: bool
) -> SubscriptionRow:
    status, stats = subscription.status(now_ms), delivery.stats
    document = catalog.without_secrets(subscription)
    return SubscriptionRow(
        subscription.id,
        document.get("subscriptionName"),
        document.get("subscriptionName") or subscription.id,
        status,
        "failing" if status == "active" and stats.failure is not None else status,
        may_manage,
        _types(document.get("entities", ())),
        document["notification"]["endpoint"]["uri"],
        stats.sent,
        stats.failed,
        stats.dropped_backlog_full + stats.dropped_rejected,
        delivery.backlog,
        delivery.dead_letters,
        None if stats.last_success_ms is None else time_text(stats.last_success_ms),
        None if stats.last_failure_ms is None else time_text(stats.last_failure_ms),
        stats.failure,
        stats.last_failure,
        document,
    )


def _registration(registration: Registration, contact: Contact | None) -> RegistrationRow:
    document = registry.without_secrets(registration) | registration.health.members()
    selectors = [each for part in document.get("information", ()) for each in part.get("entities", ())]
    return RegistrationRow(
        registration.id,
        document.get("registrationName") or registration.id,
        document["endpoint"],
        document.get("mode", "inclusive"),
        _types(selectors),
        "untried" if contact is None else "answering" if contact.failure is None else "failing",
        None if contact is None else contact.failure,
        None if contact is None else time_text(contact.at_ms),
        registration.health.sent,
        registration.health.failed,
        document,
    )


def _types(selectors: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for selector in selectors for name in as_list(selector.get("type", []))))
