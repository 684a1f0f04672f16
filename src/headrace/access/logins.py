"""How a wire logs a client in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from headrace.access.principal import Principal


@dataclass(frozen=True)
class Credentials:
    user: str = ""
    password: bytes = b""
    token: str = ""
    certificate_name: str = ""
    client_id: str = ""


class Logins(Protocol):
    def log_in(self, credentials: Credentials, done: Callable[[Principal | None], None]) -> None:
        """Calls `done`, at once or after a slow password check, with None for a refusal."""


class OpenLogins:
    """Accepts any login."""

    def log_in(self, credentials: Credentials, done: Callable[[Principal | None], None]) -> None:
        done(Principal(credentials.user))
