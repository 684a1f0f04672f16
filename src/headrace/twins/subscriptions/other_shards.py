"""What a catalog asks of the other shards, each of which matches and delivers its own entities' changes.

This base class is the single server's, which has no other shards. A cluster's may raise `Unavailable`.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from headrace.twins.calls import Write
from headrace.twins.documents import Document
from headrace.twins.subscriptions.links import LinkReader
from headrace.twins.subscriptions.status import DeliveryHealth, DeliveryStatus
from headrace.twins.subscriptions.subscription import Subscription


class OtherShards:
    def links(self, own: LinkReader) -> LinkReader:
        """A reader of every shard's entities, given that of this one's."""
        return own

    def subscription_changed(self, before: Subscription | None, after: Subscription | None) -> None:
        """Called within the commit that stores the subscription."""

    def batch(self, writes: list[Write]) -> AbstractContextManager[None]:
        """Around a batch request, so that each subscriber hears of it in one notification."""
        return nullcontext()

    async def wait_until_reachable(self) -> None:
        """Waits until every shard is reachable. It is called before a subscription changes."""

    async def wait_until_applied(self) -> None:
        """Waits until every shard has applied the changes to subscriptions so far."""

    async def statuses(self, keys: list[str]) -> list[dict[str, DeliveryStatus]]:
        """For each shard, by key. A shard leaves out the subscriptions that it has never notified."""
        return []

    async def health(self) -> list[DeliveryHealth]:
        """The health of each shard that is reachable."""
        return []

    async def retry(self, key: str) -> None:
        """End any back-off."""

    async def dead_letter_times(self, key: str, count: int) -> list[list[int]]:
        """For each shard, when the changes in its first `count` dead letters were made."""
        return []

    async def dead_letters(self, key: str, spans: list[tuple[int, int]]) -> list[list[Document]]:
        """Each shard's dead letters in its span, which is a start and a count."""
        return []

    async def take_dead_letters(self, key: str, send_again: bool) -> int:
        return 0

    async def redact(self, tenant: str, ids: Collection[str] | None) -> int:
        return 0
