"""How a subscription's delivery is going, in one shard or in all of them together."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.twins.documents import Document
from headrace.twins.model.times import format_instant


@dataclass
class DeliveryStats:
    """Counts are of notifications, however many attempts each took."""

    sent: int = 0
    failed: int = 0
    dropped_backlog_full: int = 0
    dropped_rejected: int = 0  # its owner had lost the right to read it
    last_attempt_ms: int | None = None
    last_success_ms: int | None = None
    last_failure_ms: int | None = None
    failure: str | None = None  # why the last attempt failed, if it did
    failing_id: str | None = None
    last_failure: str | None = None  # stays after a success

    def members(self) -> Document:
        """5.2.14.2"""
        if self.last_attempt_ms is None:
            return {}
        members: Document = {"status": "ok" if self.failure is None else "failed", "timesSent": self.sent}
        if self.failed:
            members["timesFailed"] = self.failed
        moments = {
            "lastNotification": self.last_attempt_ms,
            "lastSuccess": self.last_success_ms,
            "lastFailure": self.last_failure_ms,
        }
        return members | {name: format_instant(ms * 1000) for name, ms in moments.items() if ms is not None}


@dataclass
class DeliveryStatus:
    stats: DeliveryStats
    backlog: int
    dead_letters: int


def merged(parts: Sequence[DeliveryStatus]) -> DeliveryStatus:
    """Combines the shards' statuses. It is failing if the latest attempt failed, or any shard is retrying."""
    if len(parts) == 1:
        return parts[0]
    each = sorted((part.stats for part in parts), key=lambda stats: stats.last_attempt_ms or 0, reverse=True)
    last_failed = max(each, key=lambda stats: stats.last_failure_ms or 0)
    total = DeliveryStats(
        sent=sum(stats.sent for stats in each),
        failed=sum(stats.failed for stats in each),
        dropped_backlog_full=sum(stats.dropped_backlog_full for stats in each),
        dropped_rejected=sum(stats.dropped_rejected for stats in each),
        last_attempt_ms=each[0].last_attempt_ms,
        last_success_ms=max(each, key=lambda stats: stats.last_success_ms or 0).last_success_ms,
        last_failure_ms=last_failed.last_failure_ms,
        failure=next((stats for stats in each if stats.failing_id is not None), each[0]).failure,
        last_failure=last_failed.last_failure,
    )
    return DeliveryStatus(
        total, sum(part.backlog for part in parts), sum(part.dead_letters for part in parts)
    )


@dataclass
class DeliveryHealth:
    """A summary of all the subscriptions that one shard delivers."""

    totals: dict[str, int]  # see `DeliveryContext.totals`
    backlog: int
    dead_letters: int
    failing: list[str]  # keys of subscriptions
    stalled: list[str]  # names of links
