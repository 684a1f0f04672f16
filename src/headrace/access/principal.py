"""The one question that every way in asks: may this user do this to that?"""

from typing import Literal

Verb = Literal["read", "write", "configure"]
Kind = Literal["topic", "queue", "exchange", "entityType", "management"]


class Principal:
    """A user who has logged in. This one, for a server with no users, may do anything."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unrestricted = True  # hot paths skip `may` when this is set

    def may_enter(self, namespace: str) -> bool:
        return True

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        """Topics are in MQTT's spelling. A filter is allowed only if all that it can match is."""
        return True
