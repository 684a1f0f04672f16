"""The one question that every way in asks: may this user do this to that?"""

from collections.abc import Callable
from typing import Final, Literal

from headrace.access.entity_grants import EntityGrant
from headrace.access.readable import ReadableFilter
from headrace.access.sender import Sender

# `read` is looking. `consume` is taking messages from a queue or a `$share` group, so that others miss them.
# `send` is the part of writing to a queue that goes through the default exchange.
Verb = Literal["read", "consume", "write", "send", "configure"]
Kind = Literal["topic", "queue", "exchange", "entityType", "device", "management"]

# Is told why a login no longer holds.
OnRevoked = Callable[[str], None]

OPEN: Final = "open"
DEFAULT_EXCHANGE: Final = "amq.default"
SERVER_NAMED: Final = "amq.gen-"


class Principal:
    """A user who has logged in. This one, for a server with no users, may do anything."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unrestricted = True  # hot paths skip `may` when this is set

    def may_enter(self, namespace: str) -> bool:
        return True

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        """Topics are in MQTT's spelling. A filter is allowed only if all that it can match is.

        Likewise `*`, as the namespace or as any other name, asks about all of them.
        """
        return True

    def readable(self, verb: Verb, namespace: str, topic_filter: str) -> ReadableFilter:
        """What is left of a filter that `may` refuses as a whole."""
        return ReadableFilter()

    def may_have_private_queues(self, namespace: str) -> bool:
        return True

    def entity_grants(self, verb: Verb, namespace: str) -> tuple[EntityGrant, ...]:
        """What it may do to some entities, beyond the whole types that `may` allows."""
        return ()

    def ticket(self) -> list[str]:
        """What `Access.principal` rebuilds it from, later or in another process. It holds no secret."""
        return [OPEN, self.name, "", ""]

    def sender(self, namespace: str, wire: str, peer: str) -> Sender:
        """What its messages carry."""
        return Sender("", (), wire, peer)

    def watch(self, on_revoked: OnRevoked) -> None:
        """For whatever outlasts a request. By the time of the call, `may` gives the new answers."""

    def unwatch(self, on_revoked: OnRevoked) -> None:
        """Owed for each `watch`."""
