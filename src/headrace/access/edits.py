"""A change to a stored user, the same whether the server runs or not."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from headrace.access.config import AccessConfig, User
from headrace.access.hashing import hash_api_key, hash_password, is_password_hash, new_api_key
from headrace.access.passwords import PASSWORD_BYTES_MAX
from headrace.access.users import UserError, key_id

_API_KEYS_MAX = 16


class UserEdit(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """What is left out stays as it is."""

    roles: Annotated[list[str] | None, Meta(description="These replace the user's roles.")] = None
    password: Annotated[str | None, Meta(description="A new password. An empty one removes it.")] = None
    imported_hash: Annotated[
        str | None, Meta(description="In place of `password`: a `passwordHash`, as in the config file.")
    ] = None
    api_key: Annotated[
        Literal["add", "replace", "remove"] | None,
        Meta(description="`add` and `replace` make a key, which the answer shows once."),
    ] = None
    revoke_key: Annotated[str | None, Meta(description="One of `keyIds`. That key is removed.")] = None
    certificate: Annotated[bool | None, Meta(description="Whether a client certificate logs in.")] = None

    def summary(self) -> str:
        """For the audit log, so without the password."""
        changes = {
            "roles": None if self.roles is None else " ".join(self.roles),
            "password": None if self.password is None else "set" if self.password else "removed",
            "password hash": None if self.imported_hash is None else "set",
            "API key": self.api_key,
            "revoked key": self.revoke_key,
            "certificate": None if self.certificate is None else "on" if self.certificate else "off",
        }
        return ", ".join(f"{name}: {change}" for name, change in changes.items() if change is not None)

    def password_hash(self) -> str | None:
        """The hash to store. Hashing is slow, so call it in a thread."""
        if self.imported_hash is not None:
            if self.password is not None or not is_password_hash(self.imported_hash):
                raise UserError("give a password, or else a hash of Argon2, Mosquitto or RabbitMQ")
            return self.imported_hash
        secret = (self.password or "").encode()
        if len(secret) > PASSWORD_BYTES_MAX:
            raise UserError(f"a password has at most {PASSWORD_BYTES_MAX} bytes")
        return hash_password(secret) if secret else None


def edited(
    name: str, before: User | None, edit: UserEdit, password_hash: str | None, config: AccessConfig
) -> tuple[User, str | None]:
    """The user after the edit, and the new API key if there is one. Raises `UserError`."""
    try:
        before = before or User(name)
        config.require_roles(tuple(edit.roles or ()))
    except ValueError as error:
        raise UserError(str(error)) from None
    key = new_api_key() if edit.api_key in ("add", "replace") else None
    keys = before.api_key_hashes if edit.api_key in (None, "add") else ()
    if edit.revoke_key is not None:
        if edit.revoke_key not in map(key_id, before.api_key_hashes):
            raise UserError(f"{name!r} has no API key with the id {edit.revoke_key[:40]!r}")
        keys = tuple(each for each in keys if key_id(each) != edit.revoke_key)
    if key is not None and len(keys) >= _API_KEYS_MAX:
        raise UserError(f"a user has at most {_API_KEYS_MAX} API keys; replace them")
    user = User(
        name,
        before.roles if edit.roles is None else tuple(dict.fromkeys(edit.roles)),
        password_hash=before.password_hash
        if edit.password is None and password_hash is None
        else password_hash,
        api_key_hashes=keys if key is None else (*keys, hash_api_key(key.encode())),
        certificate=before.certificate if edit.certificate is None else edit.certificate,
    )
    return user, key
