"""The users of a store whose server is stopped, with the same answers as /api/v1/users."""

import asyncio
import fcntl
import getpass
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from headrace.access.audit import AuditLog
from headrace.access.edits import UserEdit, edited
from headrace.access.sender import Sender
from headrace.access.users import UserError, Users
from headrace.broker.broker import Broker
from headrace.config.schema import Config
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.server.access import RecordedUsers
from headrace.storage.errors import StoreError
from headrace.storage.sqlite.journal import SqliteJournal
from headrace.storage.sqlite.store import SqliteStore

T = TypeVar("T")


def is_in_use(folder: Path) -> bool:
    try:
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class StoredUsers:
    """Each method raises `UserError` or `StoreError`."""

    def __init__(self, config: Config) -> None:
        self.place = Path(config.data).resolve()
        self._config = config

    def all(self) -> list[dict[str, Any]]:
        return self._run(lambda users: [users.describe(user) for _, user in sorted(users.by_name.items())])

    def edit(self, name: str, edit: UserEdit, is_new: bool) -> dict[str, Any]:
        def apply(users: Users) -> dict[str, Any]:
            _require(users, name, is_new)
            user, key = edited(name, users.by_name.get(name), edit, edit.password_hash(), self._config.access)
            users.put(user)
            return users.describe(user) | {"apiKey": key}

        return self._run(apply, "user.add" if is_new else "user.change", name, edit.summary())

    def remove(self, name: str) -> None:
        def apply(users: Users) -> None:
            _require(users, name, is_new=False)
            users.delete(name)

        self._run(apply, "user.delete", name)

    def _run(self, work: Callable[[Users], T], action: str = "", name: str = "", detail: str = "") -> T:
        """`action` is for the audit log."""

        async def in_store() -> T:
            store = SqliteStore(self.place, LoopClock(), failures.append)
            try:
                broker = Broker(store.gate, SqliteJournal(store), self._config.broker)  # never started
                records, access = broker.namespace(DEFAULT_NAMESPACE).records, self._config.access
                result = work(Users(access.users, RecordedUsers(records)))
                if action:
                    audit = AuditLog(records, store.gate.clock, access.audit_events_max)
                    audit.record(_system_user(), action, "", name, detail)
                    audit.end_period()
                return result
            finally:
                await store.close()

        failures: list[Exception] = []
        result = asyncio.run(in_store())
        if failures:
            raise StoreError(f"cannot write to {self.place}: {failures[0]}")
        return result


def _system_user() -> Sender:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = str(os.getuid())
    return Sender(f"system:{name}", wire="command line", peer=socket.gethostname())


def _require(users: Users, name: str, is_new: bool) -> None:
    if is_new == (name in users.by_name):
        raise UserError(f"there {'already is a' if is_new else 'is no'} user {name!r}")
