"""The broker's namespaces, topology and limits."""

from collections import Counter
from typing import Annotated

from msgspec import Meta

from headrace.broker.routing.exchange import BUILT_IN_EXCHANGES
from headrace.broker.topology_config import BindingConfig, ExchangeConfig, PolicyConfig, QueueConfig
from headrace.core.settings import Settings


class BrokerConfig(Settings, frozen=True):
    namespaces: Annotated[
        tuple[str, ...], Meta(description="Namespaces (AMQP vhosts) besides the listeners' own.")
    ] = ()
    queues: Annotated[tuple[QueueConfig, ...], Meta(description="Queues and streams to declare.")] = ()
    exchanges: Annotated[tuple[ExchangeConfig, ...], Meta(description="Exchanges to declare.")] = ()
    bindings: Annotated[tuple[BindingConfig, ...], Meta(description="Bindings to make.")] = ()
    policies: Annotated[
        tuple[PolicyConfig, ...],
        Meta(
            max_length=10_000,
            description="Policies, which give arguments to the queues and exchanges whose names match.",
        ),
    ] = ()
    namespaces_max: Annotated[
        int, Meta(gt=0, description="Clients and routes make no namespace or tenant beyond this many.")
    ] = 1000
    message_bytes_max: Annotated[
        int, Meta(gt=0, le=512 << 20, description="The largest body that a message may have.")
    ] = 128 << 20
    queues_max: Annotated[int, Meta(gt=0, description="The most queues and streams in a namespace.")] = (
        1_000_000
    )
    exchanges_max: Annotated[int, Meta(gt=0, description="The most exchanges in a namespace.")] = 100_000
    bindings_max: Annotated[
        int, Meta(gt=0, description="The most bindings and MQTT subscriptions in a namespace.")
    ] = 2_000_000
    retained_max: Annotated[int, Meta(gt=0, description="The most retained messages in a namespace.")] = (
        1_000_000
    )
    retained_bytes_max: Annotated[
        int, Meta(gt=0, description="The most bytes of retained messages in a namespace.")
    ] = 1 << 30
    producers_max: Annotated[int, Meta(gt=0, description="The most producer ids in a namespace.")] = 1_000_000
    producers_per_user_max: Annotated[
        int, Meta(gt=0, description="The most producer ids of one user in a namespace.")
    ] = 250_000
    queue_series_max: Annotated[
        int,
        Meta(
            ge=0,
            le=100_000,
            description="How many of the deepest queues have series of their own in /metrics.",
        ),
    ] = 500
    producer_idle_days: Annotated[
        int, Meta(gt=0, description="A producer that is silent for this long is forgotten.")
    ] = 90

    def __post_init__(self) -> None:
        queues = Counter((each.namespace, each.name) for each in self.queues)
        exchanges = Counter((each.namespace, each.name) for each in self.exchanges)
        for key, counts in (("queues", queues), ("exchanges", exchanges)):
            for (_, name), count in counts.items():
                if count > 1:
                    raise ValueError(f"two {key} have the name {name!r}; rename one")
        for each in self.bindings:
            if each.queue and (each.namespace, each.queue) not in queues:
                raise ValueError(f"a binding names the queue {each.queue!r}; list it under `queues`")
            for name in filter(None, (each.exchange, each.to_exchange)):
                if name not in BUILT_IN_EXCHANGES and (each.namespace, name) not in exchanges:
                    raise ValueError(f"a binding names the exchange {name!r}; list it under `exchanges`")

    def named_namespaces(self) -> list[str]:
        parts: list[QueueConfig | ExchangeConfig | BindingConfig | PolicyConfig]
        parts = [*self.queues, *self.exchanges, *self.bindings, *self.policies]
        return list(dict.fromkeys([*self.namespaces, *(each.namespace for each in parts)]))
