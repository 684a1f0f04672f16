"""The `contexts` block of the twins' settings."""

from typing import Annotated

from msgspec import Meta, field

from headrace.core.settings import Settings, duration_ms


class ContextsConfig(Settings, frozen=True):
    """Where JSON-LD @contexts come from, and how long they are kept."""

    preload: Annotated[
        dict[str, str],
        Meta(description="For an @context's URL, a file to use instead, relative to the config file."),
    ] = field(default_factory=dict)
    timeout: Annotated[str, Meta(description="How long one download may take.")] = "10s"
    cache_for: Annotated[
        str, Meta(description="How long a download is used, unless its server says otherwise.")
    ] = "24h"
    document_bytes_max: Annotated[int, Meta(gt=0, description="The largest @context.")] = 4 << 20
    stored_bytes_max: Annotated[
        int,
        Meta(
            gt=0,
            description="The most bytes in all stored @contexts. The oldest downloads are dropped to make "
            "room.",
        ),
    ] = 32 << 20

    def __post_init__(self) -> None:
        duration_ms(self.timeout)
        duration_ms(self.cache_for)
