"""Declares the config's namespaces, queues, exchanges and bindings, and puts its policies in force."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from headrace.broker.broker import Broker
from headrace.broker.config import BrokerConfig
from headrace.broker.errors import BrokerError
from headrace.broker.routing.binding import Destination
from headrace.broker.routing.exchange import new_exchange
from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.server.parts import Parts

log = logging.getLogger(__name__)


@asynccontextmanager
async def running(parts: Parts, takes_over: bool = False) -> AsyncIterator[None]:
    """A node that `takes_over` serves despite a conflict, or its cluster would be left with no broker."""
    in_force = parts.config.broker.policies

    def prepare(loaded: Loaded) -> Callable[[], None]:
        _check(parts.broker, loaded.config.broker)
        return partial(follow, loaded.config.broker)

    def follow(config: BrokerConfig) -> None:
        nonlocal in_force
        if config.policies != in_force:
            in_force = config.policies
            parts.broker.runtime.policies.configure(in_force)
            for namespace in parts.broker.namespaces.values():
                namespace.apply_policies()
        _declare(parts.broker, config, parts.runs_here)

    if not takes_over:
        _check(parts.broker, parts.config.broker)
    follow(parts.config.broker)
    parts.reloaders.append(prepare)
    yield


def _check(broker: Broker, config: BrokerConfig) -> None:
    """What exists is never changed, since the applications that declared it would then be refused."""
    for index, queue in enumerate(config.queues):
        namespace = broker.namespaces.get(queue.namespace)
        if namespace is not None and queue.name in namespace.sources:
            try:
                difference = namespace.source(queue.name).options.difference(queue.options())
            except BrokerError as error:
                raise ConfigError(f"broker.queues[{index}]", str(error)) from None
            if difference:
                cause = f"{queue.name!r} exists, and differs in {difference}; delete it, or use a policy"
                raise ConfigError(f"broker.queues[{index}]", cause)
    for index, each in enumerate(config.exchanges):
        namespace = broker.namespaces.get(each.namespace)
        if namespace is not None and each.name in namespace.exchanges:
            wanted = new_exchange(each.name, each.type, each.arguments)
            wanted.auto_delete, wanted.internal = each.auto_delete, each.internal
            try:
                namespace.require_alike(wanted, namespace.exchanges[each.name])
            except BrokerError as error:
                raise ConfigError(f"broker.exchanges[{index}]", str(error)) from None


def _declare(broker: Broker, config: BrokerConfig, runs_here: Callable[[str], bool]) -> None:
    for name in config.named_namespaces():
        broker.namespace(name)
    own = set(filter(runs_here, config.named_namespaces()))
    for each in (each for each in config.exchanges if each.namespace in own):
        with _logging_refusal():
            broker.namespaces[each.namespace].declare_exchange(
                each.name, each.type, True, each.auto_delete, each.internal, each.arguments
            )
    for queue in (each for each in config.queues if each.namespace in own):
        with _logging_refusal():
            broker.namespaces[queue.namespace].declare(queue.name, queue.options())
    for binding in (each for each in config.bindings if each.namespace in own):
        with _logging_refusal():
            namespace = broker.namespaces[binding.namespace]
            destination: Destination = (
                namespace.source(binding.queue)
                if binding.queue
                else namespace.exchange(binding.to_exchange or "")
            )
            namespace.bind(namespace.exchange(binding.exchange), destination, binding.key, binding.arguments)


@contextmanager
def _logging_refusal() -> Iterator[None]:
    try:
        yield
    except BrokerError as error:  # a limit, which `_check` leaves to the namespace, or a conflict
        log.error("the config's topology is not all declared: %s", error)
