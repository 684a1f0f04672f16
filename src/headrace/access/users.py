"""All users: those of the config file, and those that were added at run time and are stored."""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from headrace.access.config import User

RECORD_KIND = "user"


def key_id(key_hash: str) -> str:
    """The id by which an API key is listed and revoked, since the key itself is shown only once."""
    return key_hash[:8]


class UserStore(Protocol):
    """A change joins the next commit."""

    def load(self) -> dict[str, bytes]: ...
    def put(self, name: str, record: bytes) -> None: ...
    def delete(self, name: str) -> None: ...


class UserError(Exception):
    """A change to the users that cannot be made. The text says why."""


class Users:
    """Where the config file and the store have the same name, the file wins."""

    def __init__(self, configured: Iterable[User], store: UserStore) -> None:
        self._store = store
        self.configured = {user.name: user for user in configured}
        stored = {name: msgspec.json.decode(record, type=User) for name, record in store.load().items()}
        self.by_name = stored | self.configured
        self.by_key = {key: user for user in self.by_name.values() for key in user.api_key_hashes}

    def put(self, user: User) -> None:
        self._forget(user.name)
        self._store.put(user.name, msgspec.json.encode(user))
        self.by_name[user.name] = user
        self.by_key |= dict.fromkeys(user.api_key_hashes, user)

    def replace_hash(self, user: User, password_hash: str) -> None:
        user = msgspec.structs.replace(user, password_hash=password_hash)
        # first, since a cluster worker's read-only store raises here.
        self._store.put(user.name, msgspec.json.encode(user))
        self.by_name[user.name] = user
        self.by_key |= dict.fromkeys(user.api_key_hashes, user)

    def delete(self, name: str) -> None:
        self._forget(name)
        self._store.delete(name)

    def describe(self, user: User) -> dict[str, object]:
        return {
            "name": user.name,
            "roles": list(user.roles),
            "password": user.password is not None or user.password_hash is not None,
            "apiKeys": len(user.api_key_hashes),
            "keyIds": [key_id(each) for each in user.api_key_hashes],
            "certificate": user.certificate,
            "source": "config" if user.name in self.configured else "store",
        }

    def _forget(self, name: str) -> None:
        if name in self.configured:
            raise UserError(f"{name!r} is defined in the config file; change it there, and reload")
        if (earlier := self.by_name.pop(name, None)) is not None:
            for key in earlier.api_key_hashes:
                self.by_key.pop(key, None)
