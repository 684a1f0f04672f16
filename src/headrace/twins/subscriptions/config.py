"""The `notifications` block of the twins' settings."""

from typing import Annotated

from msgspec import Meta

from headrace.core.settings import Settings, duration_ms


class NotificationsConfig(Settings, frozen=True):
    """How subscribers are notified."""

    timeout: Annotated[
        str, Meta(description="How long an endpoint has to answer, unless its subscription says.")
    ] = "10s"
    retry_first: Annotated[str, Meta(description="The wait after one failure. It doubles each time.")] = "1s"
    retry_longest: Annotated[str, Meta(description="The longest wait between attempts.")] = "1m"
    batch_bytes_max: Annotated[
        int, Meta(gt=0, description="About how much entity data is gathered into one notification.")
    ] = 256 << 10
    backlog_bytes_max: Annotated[
        int,
        Meta(
            gt=0,
            description="The most bytes that may wait for one subscription. Past it, the oldest change is "
            "dropped.",
        ),
    ] = 64 << 20
    total_bytes_max: Annotated[
        int,
        Meta(
            gt=0,
            description="The most bytes that may wait for all subscriptions. Past it, the longest backlogs "
            "are cut.",
        ),
    ] = 256 << 20
    subscriptions_max: Annotated[
        int, Meta(gt=0, description="The most subscriptions in all tenants together.")
    ] = 100_000

    def __post_init__(self) -> None:
        for text in (self.timeout, self.retry_first, self.retry_longest):
            if duration_ms(text) == 0:
                raise ValueError("timeout, retryFirst and retryLongest must be above 0")
