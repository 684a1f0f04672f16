"""The `stomp` block of the config file."""

from typing import Annotated

from msgspec import Meta

from headrace.wires.listener import ListenerConfig


class StompConfig(ListenerConfig, frozen=True):
    """The STOMP listener. Its limits also hold for STOMP over WebSocket."""

    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")] = (
        "127.0.0.1:61613"
    )
    header_bytes_max: Annotated[
        int,
        Meta(ge=1024, le=16 << 20, description="The most bytes in a frame's command and headers together."),
    ] = 65_536
    subscriptions_max: Annotated[int, Meta(ge=1, description="The most subscriptions on one connection.")] = (
        10_000
    )
    unacked_max: Annotated[
        int,
        Meta(
            ge=1, description="The most unacknowledged deliveries on one connection, whatever the prefetch."
        ),
    ] = 65_535
    queued_messages_max: Annotated[
        int,
        Meta(
            ge=1,
            description="The most messages that wait in a private queue. Past this the oldest is dropped.",
        ),
    ] = 1_000_000
    transaction_bytes_max: Annotated[
        int,
        Meta(ge=1024, description="The most bytes that the open transactions of one connection may hold."),
    ] = 256 << 20
    heartbeat_ms_min: Annotated[
        int, Meta(ge=10, description="A client that asks for more frequent heart-beats is given this.")
    ] = 100
    connect_timeout_seconds: Annotated[
        int, Meta(ge=1, description="How long a new connection may take to log in.")
    ] = 10
