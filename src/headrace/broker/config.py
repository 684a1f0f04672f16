"""The broker's limits."""

from typing import Annotated

from msgspec import Meta

from headrace.core.settings import Settings


class BrokerConfig(Settings, frozen=True):
    namespaces: Annotated[
        tuple[str, ...], Meta(description="Namespaces (AMQP vhosts) besides the listeners' own.")
    ] = ()
    namespaces_max: Annotated[
        int, Meta(gt=0, description="Clients and routes make no namespace or tenant beyond this many.")
    ] = 1000
    message_bytes_max: Annotated[int, Meta(gt=0, le=512 << 20, description="Largest body.")] = 128 << 20
    queues_max: Annotated[int, Meta(gt=0, description="Queues and streams in a namespace.")] = 1_000_000
    exchanges_max: Annotated[int, Meta(gt=0, description="Exchanges in a namespace.")] = 100_000
    bindings_max: Annotated[
        int, Meta(gt=0, description="Bindings and MQTT subscriptions in a namespace.")
    ] = 2_000_000
    retained_max: Annotated[int, Meta(gt=0, description="Retained messages in a namespace.")] = 1_000_000
    retained_bytes_max: Annotated[
        int, Meta(gt=0, description="Bytes of retained messages in a namespace.")
    ] = 1 << 30
    producers_max: Annotated[int, Meta(gt=0, description="Producer ids in a namespace.")] = 1_000_000
    producers_per_user_max: Annotated[int, Meta(gt=0, description="Of those, for one user.")] = 250_000
    queue_series_max: Annotated[
        int, Meta(ge=0, le=100_000, description="Queues with series of their own in /metrics: the deepest.")
    ] = 500
    producer_idle_days: Annotated[
        int, Meta(gt=0, description="A producer that is silent for this long is forgotten.")
    ] = 90
