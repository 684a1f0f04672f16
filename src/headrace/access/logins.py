"""How a wire logs a client in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from headrace.access.principal import Principal


@dataclass(frozen=True)
class Credentials:
    user: str = ""
    password: bytes = field(default=b"", repr=False)  # or an API key, or a JWT
    certificate_name: str = ""
    client_id: str = ""
    peer: str = ""  # `host:port`
    wire: str = ""

    def of_certificate(self, name: str) -> "Credentials":
        """In place of whatever user and password the client sent."""
        return replace(self, user="", password=b"", certificate_name=name)


@dataclass(frozen=True)
class LockedOut:
    """A refusal of a password that was not checked, since too many before it were wrong."""

    seconds_left: int

    def __str__(self) -> str:
        return (
            f"locked out after too many failed logins from this address; try again in {self.seconds_left} s"
        )


Verdict = Principal | LockedOut | None


class Logins(Protocol):
    def log_in(self, credentials: Credentials, done: Callable[[Verdict], None]) -> None:
        """Calls `done`, at once or after a slow check, with None for wrong credentials.

        A login that cannot be checked now gets no call, and runs into the wire's connect timeout: that
        makes a client try again, which "wrong password" might not.
        """
