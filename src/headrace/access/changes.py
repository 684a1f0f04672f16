"""Tells a part of the server that users or roles have changed."""

from collections.abc import Callable

from headrace.access.service import USER, Access, Login, Ticket


def follow_changes(access: Access, listener: Callable[[], None]) -> None:
    """It watches the login of a user who cannot exist, since every change revokes that."""

    def watch() -> None:
        access.watch(Login(access, Ticket(USER, "")), changed)

    def changed(reason: str) -> None:
        watch()
        listener()

    watch()
