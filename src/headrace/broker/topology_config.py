"""Queues, exchanges, bindings and policies, as the config file gives them."""

import re
from typing import Annotated, Any, Final, Literal

from msgspec import Meta

from headrace.broker.errors import BrokerError
from headrace.broker.persistence.packing import pack
from headrace.broker.queues.options import QUEUE_ARGUMENTS, RESERVED_PREFIX, QueueOptions
from headrace.broker.routing.exchange import new_exchange
from headrace.core.settings import DEFAULT_NAMESPACE, Settings

ALTERNATE: Final = "alternate-exchange"
# The arguments that are left out cannot change while a queue exists.
POLICY_ARGUMENTS: Final = (QUEUE_ARGUMENTS | {ALTERNATE}) - {
    "x-queue-type",
    "x-max-priority",
    "x-single-active-consumer",
}

Name = Annotated[str, Meta(min_length=1, max_length=255, description="Its name.")]
InNamespace = Annotated[str, Meta(min_length=1, description="Its namespace, which is made if need be.")]
Target = Literal["classic", "quorum", "stream", "exchange"]


class QueueConfig(Settings, frozen=True):
    """A durable queue or stream."""

    name: Name
    namespace: InNamespace = DEFAULT_NAMESPACE
    auto_delete: Annotated[bool, Meta(description="Delete the queue when its last consumer leaves.")] = False
    arguments: Annotated[
        dict[str, Any], Meta(description="Its arguments, as in AMQP's `queue.declare`.")
    ] = {}

    def __post_init__(self) -> None:
        if reserved := RESERVED_PREFIX.match(self.name):
            raise ValueError(f"a queue's name may not start with {reserved[0]}")
        _check_storable(self.name, self.arguments)
        try:
            self.options()
        except BrokerError as error:
            raise ValueError(str(error)) from None

    def options(self) -> QueueOptions:
        return QueueOptions(self.arguments, True, self.auto_delete)


class ExchangeConfig(Settings, frozen=True):
    """A durable exchange."""

    name: Name
    type: Annotated[
        Literal["direct", "topic", "fanout", "headers", "x-delayed-message"],
        Meta(description="How it routes."),
    ] = "direct"
    namespace: InNamespace = DEFAULT_NAMESPACE
    auto_delete: Annotated[
        bool, Meta(description="Delete the exchange when its last binding is removed.")
    ] = False
    internal: Annotated[bool, Meta(description="Only other exchanges send to it.")] = False
    arguments: Annotated[
        dict[str, Any], Meta(description="Its arguments, as in AMQP's `exchange.declare`.")
    ] = {}

    def __post_init__(self) -> None:
        if self.name.startswith("amq."):
            raise ValueError("an exchange's name may not start with amq.")
        _check_storable(self.name, self.arguments)
        try:
            new_exchange(self.name, self.type, self.arguments)
        except BrokerError as error:
            raise ValueError(str(error)) from None


class BindingConfig(Settings, frozen=True):
    """Both its ends are built in, or listed under `queues` or `exchanges`."""

    exchange: Annotated[str, Meta(min_length=1, description="The exchange that the messages come from.")]
    queue: Annotated[str | None, Meta(description="The queue or stream that they go to.")] = None
    to_exchange: Annotated[
        str | None, Meta(description="The exchange that they go to, in place of `queue`.")
    ] = None
    key: Annotated[str, Meta(max_length=255, description="The binding key, in AMQP's spelling.")] = ""
    namespace: InNamespace = DEFAULT_NAMESPACE
    arguments: Annotated[dict[str, Any], Meta(description="What a `headers` exchange matches.")] = {}

    def __post_init__(self) -> None:
        if bool(self.queue) == bool(self.to_exchange):
            raise ValueError("a binding has either `queue` or `toExchange`")
        if self.arguments.get("x-match", "all") not in ("all", "any", "all-with-x", "any-with-x"):
            raise ValueError("x-match is all, any, all-with-x or any-with-x")
        _check_storable(self.key, self.arguments)


class PolicyConfig(Settings, frozen=True):
    """Arguments for each queue or exchange whose name matches, whoever declares it."""

    name: Name
    pattern: Annotated[str, Meta(description="A regular expression, found anywhere in the name.")]
    arguments: Annotated[dict[str, Any], Meta(description="Queue arguments, or `alternate-exchange`.")] = {}
    namespace: InNamespace = DEFAULT_NAMESPACE
    apply_to: Annotated[
        tuple[Target, ...],
        Meta(description="The types of queue that it applies to, and whether to exchanges. Unset: all."),
    ] = ()
    priority: Annotated[int, Meta(description="Of the policies that match, only the highest applies.")] = 0

    def __post_init__(self) -> None:
        for name in self.arguments.keys() - POLICY_ARGUMENTS:
            raise ValueError(f"a policy cannot set {name!r}; it takes {', '.join(sorted(POLICY_ARGUMENTS))}")
        try:
            re.compile(self.pattern)
            QueueOptions(self.arguments)
            new_exchange(self.name, "fanout", self.arguments)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"pattern is no regular expression: {error}") from None
        except BrokerError as error:
            raise ValueError(str(error)) from None


def _check_storable(name: str, arguments: dict[str, Any]) -> None:
    if len(name.encode()) > 255:
        raise ValueError("a name or key has at most 255 bytes, as in AMQP")
    try:
        pack(arguments)
    except (OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"the arguments cannot be stored: {error}") from None
