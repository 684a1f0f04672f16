"""The `twins.feed` block of the config file."""

from typing import Annotated

from msgspec import Meta

from headrace.core.settings import Settings, duration_ms


class FeedConfig(Settings, frozen=True):
    retention: Annotated[str, Meta(description="How long the change streams can be replayed.")] = "24h"
    bytes_max: Annotated[
        int, Meta(ge=0, description="The oldest changes are dropped once all of them take more than this.")
    ] = 128 << 20

    def __post_init__(self) -> None:
        duration_ms(self.retention)
