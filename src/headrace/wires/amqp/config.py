"""The `amqp` block of the config file."""

from typing import Annotated

from msgspec import Meta

from headrace.wires.listener import ListenerConfig


class AmqpConfig(ListenerConfig, frozen=True):
    """The AMQP 0-9-1 listener. The vhost `/` is its namespace."""

    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")] = (
        "127.0.0.1:5672"
    )
    frame_bytes_max: Annotated[
        int, Meta(ge=4096, le=16 << 20, description="The largest frame. A message's headers must fit in one.")
    ] = 131_072
    channels_max: Annotated[int, Meta(ge=1, le=65535, description="The most channels on one connection.")] = (
        2047
    )
    consumers_max: Annotated[int, Meta(ge=1, description="The most consumers on one connection.")] = 10_000
    unacked_max: Annotated[
        int,
        Meta(
            ge=1, description="The most unacknowledged deliveries on one connection, whatever the prefetch."
        ),
    ] = 65_535
    transaction_bytes_max: Annotated[
        int,
        Meta(ge=1024, description="The most bytes that the open transactions of one connection may hold."),
    ] = 256 << 20
    heartbeat_seconds: Annotated[
        int,
        Meta(
            ge=0, le=65535, description="The heartbeat that the server proposes. The client's choice is used."
        ),
    ] = 60
    connect_timeout_seconds: Annotated[
        int, Meta(ge=1, description="How long a new connection may take to log in and open a vhost.")
    ] = 10
