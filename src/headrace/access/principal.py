"""The authorization check that every protocol and API uses: may this user do this to that resource?"""

from collections.abc import Callable
from typing import Final, Literal

from headrace.access.entity_grants import EntityGrant
from headrace.access.readable import ReadableFilter
from headrace.access.sender import Sender

# `read` only looks. `consume` takes messages from a queue or a `$share` group, so that others miss them.
Verb = Literal["read", "consume", "write", "send", "configure"]
Kind = Literal["topic", "queue", "exchange", "entityType", "device", "management"]

# Called with the reason when a login is revoked.
OnRevoked = Callable[[str], None]

OPEN: Final = "open"
DEFAULT_EXCHANGE: Final = "amq.default"
SERVER_NAMED: Final = "amq.gen-"


class Principal:
    """A user who has logged in. This base class allows everything, and serves a server with no users."""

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
        """The parts that it may read of a filter which `may` refuses as a whole."""
        return ReadableFilter()

    def may_have_private_queues(self, namespace: str) -> bool:
        return True

    def entity_grants(self, verb: Verb, namespace: str) -> tuple[EntityGrant, ...]:
        """What it may do to some entities, beyond the whole types that `may` allows."""
        return ()

    def ticket(self) -> list[str]:
        """The data from which `Access.principal` rebuilds it, later or in another process.

        It holds no secret.
        """
        return [OPEN, self.name, "", ""]

    def current(self) -> "Principal":
        """The same user with the permissions that it has now, for work that outlasts its request."""
        return self

    def sender(self, namespace: str, wire: str, peer: str) -> Sender:
        """The identity that is attached to the messages that it publishes."""
        return Sender("", (), wire, peer)

    def watch(self, on_revoked: OnRevoked) -> None:
        """Has `on_revoked` called when the login is revoked. By then, `may` follows the new permissions."""

    def unwatch(self, on_revoked: OnRevoked) -> None:
        """Must be called once for each `watch`."""
