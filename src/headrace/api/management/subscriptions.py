"""NGSI-LD subscriptions and registrations, with their health and without their secrets."""

from typing import Annotated, Any

from msgspec import Meta

from headrace.api.management.framework import Api, Call, Input, Time, View, time_text
from headrace.api.management.paging import Listing, Page, page
from headrace.api.management.twins import twin_call
from headrace.twins.facade import Twins
from headrace.twins.model.entity import as_list
from headrace.twins.registry import registry
from headrace.twins.registry.registration import Registration
from headrace.twins.subscriptions import catalog
from headrace.twins.subscriptions.delivery import Delivery


class SubscriptionRow(View):
    """`failure` says why the last attempt failed, if it did."""

    id: str
    name: str | None
    status: str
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


class RegistrationRow(View):
    id: str
    endpoint: str
    mode: str
    types: list[str]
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


def add_subscriptions(api: Api, twins: Twins) -> None:
    def catalog_of(call: Call, subscription: str) -> catalog.Catalog:
        is_of_registry = twins.subscriptions.find(twin_call(call).namespace, subscription) is None
        return twins.registry_subscriptions if is_of_registry else twins.subscriptions

    def delivery_of(call: Call, subscription: str) -> Delivery:
        return catalog_of(call, subscription).get(twin_call(call), subscription)

    @api.route("GET", "/twins/subscriptions/{subscription}/dead-letters")
    async def list_dead_letters(call: Call, subscription: str, query: Leafing) -> DeadNotifications:
        """What the subscription's endpoint refused, oldest first. Only for its owner and administrators."""
        found = catalog_of(call, subscription)
        letters = await found.dead_letters(twin_call(call), subscription, query.offset, query.limit)
        total = len(delivery_of(call, subscription).outbox.dead_letters)
        return DeadNotifications([DeadNotification(**letter) for letter in letters], total)

    @api.route("POST", "/twins/subscriptions/{subscription}/redrive", needs="write")
    async def redrive_subscription(call: Call, subscription: str) -> DeadNotificationsTaken:
        """Send the subscription's dead letters again, behind what already waits."""
        call.audit_action = "subscription.redrive"
        return DeadNotificationsTaken(
            await delivery_of(call, subscription).take_dead_letters(send_again=True)
        )

    @api.route("POST", "/twins/subscriptions/{subscription}/purge", needs="write")
    async def purge_subscription(call: Call, subscription: str) -> DeadNotificationsTaken:
        """Drop the subscription's dead letters."""
        call.audit_action = "subscription.purge"
        return DeadNotificationsTaken(
            await delivery_of(call, subscription).take_dead_letters(send_again=False)
        )

    @api.route("GET", "/twins/subscriptions")
    async def list_subscriptions(call: Call, query: Listing) -> Page[SubscriptionRow]:
        """The subscriptions, each with its backlog and its last failure."""
        now_ms = twins.gate.clock.now_ms()
        rows = (_subscription(delivery, now_ms) for delivery in twins.subscriptions.visible(twin_call(call)))
        return page(rows, query, "id", "endpoint")

    @api.route("GET", "/twins/registrations")
    async def list_registrations(call: Call, query: Listing) -> Page[RegistrationRow]:
        """The context source registrations."""
        asking = twin_call(call)
        rows = (
            _registration(registration)
            for registration in twins.registry.in_namespace(asking.namespace)
            if asking.may("read", [name for offer in registration.offers for name in offer.types or ["*"]])
        )
        return page(rows, query, "id", "endpoint")


def _subscription(delivery: Delivery, now_ms: int) -> SubscriptionRow:
    subscription, tally = delivery.subscription, delivery.tally
    document = catalog.without_secrets(subscription)
    return SubscriptionRow(
        subscription.id,
        document.get("subscriptionName"),
        subscription.status(now_ms),
        _types(document.get("entities", ())),
        document["notification"]["endpoint"]["uri"],
        tally.sent,
        tally.failed,
        tally.dropped_backlog_full + tally.dropped_rejected,
        delivery.outbox.waiting,
        len(delivery.outbox.dead_letters),
        None if tally.last_success_ms is None else time_text(tally.last_success_ms),
        None if tally.last_failure_ms is None else time_text(tally.last_failure_ms),
        tally.failure,
        tally.last_failure,
        document,
    )


def _registration(registration: Registration) -> RegistrationRow:
    document = registry.without_secrets(registration) | registration.health.members()
    selectors = [each for part in document.get("information", ()) for each in part.get("entities", ())]
    mode = document.get("mode", "inclusive")
    return RegistrationRow(registration.id, document["endpoint"], mode, _types(selectors), document)


def _types(selectors: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for selector in selectors for name in as_list(selector.get("type", []))))
