"""The `twins` block of the config file."""

from typing import Annotated

from msgspec import Meta, field

from headrace.core.settings import Settings, duration_ms
from headrace.twins.history.config import HistoryConfig
from headrace.twins.log.config import FeedConfig
from headrace.twins.model.jsonld.config import ContextsConfig
from headrace.twins.registry.config import FederationConfig
from headrace.twins.subscriptions.config import NotificationsConfig


class TwinsConfig(Settings, frozen=True):
    """The NGSI-LD context broker."""

    strict: Annotated[
        bool,
        Meta(description="Refuse what the specification forbids, even where it has one plain meaning."),
    ] = False
    page_size: Annotated[int, Meta(gt=0, description="Results on a page, if the request names no limit.")] = (
        20
    )
    page_size_max: Annotated[int, Meta(gt=0, description="The largest limit that a request may name.")] = 1000
    batch_size_max: Annotated[int, Meta(gt=0, description="The most entities in one batch operation.")] = 1000
    query_timeout: Annotated[str, Meta(description="How long one query may run, not counting its waits.")] = (
        "10s"
    )
    columns_mib_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(
            description="Memory for the columns that queries read. Unset: 48, and 320 bytes for each entity."
        ),
    ] = None
    require_content_length: Annotated[
        bool, Meta(description="Refuse chunked request bodies with 411, as clause 6.3.4 asks.")
    ] = False
    snapshots_max: Annotated[int, Meta(ge=0, description="The most snapshots in one tenant.")] = 20
    snapshot_lifetime_max: Annotated[str, Meta(description="The longest that a snapshot is kept.")] = "30d"
    contexts: Annotated[ContextsConfig, Meta(description="JSON-LD @contexts.")] = field(
        default_factory=ContextsConfig
    )
    history: Annotated[HistoryConfig, Meta(description="The history of attributes.")] = field(
        default_factory=HistoryConfig
    )
    feed: Annotated[FeedConfig, Meta(description="The streams of changes.")] = field(
        default_factory=FeedConfig
    )
    notifications: Annotated[NotificationsConfig, Meta(description="How subscribers are notified.")] = field(
        default_factory=NotificationsConfig
    )
    federation: Annotated[FederationConfig, Meta(description="Context sources and other brokers.")] = field(
        default_factory=FederationConfig
    )
    public_url: Annotated[
        Annotated[str, Meta(pattern=r"^https?://[!-~]+$")] | None,
        Meta(
            description="The scheme and host at which other systems reach this server. Unset: its listener."
        ),
    ] = None

    @property
    def query_timeout_s(self) -> float:
        return duration_ms(self.query_timeout) / 1000

    def __post_init__(self) -> None:
        duration_ms(self.query_timeout)
        duration_ms(self.snapshot_lifetime_max)
        if self.page_size > self.page_size_max:
            raise ValueError("pageSize cannot be above pageSizeMax")
