"""The users and roles in force, and the principals that were made from them.

A login is valid only while its secret is unchanged and it has lost no permission. After any change, the
watcher of each login that is no longer valid is called, and disconnects it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

from headrace.access.config import ADMIN, BUILT_IN_ROLES, AccessConfig, Role, User
from headrace.access.entity_grants import EntityGrant
from headrace.access.outbound import OutboundPolicy
from headrace.access.policy import AccessPolicy, ProtectedNames, is_personal
from headrace.access.principal import OPEN, Kind, OnRevoked, Principal, Verb
from headrace.access.readable import ReadableFilter
from headrace.access.sender import Sender
from headrace.access.users import UserError, Users, UserStore
from headrace.core.clock import Clock, Timer

ANONYMOUS: Final = "anonymous"
USER: Final = "user"
CERTIFICATE: Final = "certificate"
TOKEN: Final = "token"
ANONYMOUS_USER: Final = ":anonymous"  # no user's name has a colon

_POLICIES_KEPT_MAX: Final = 10_000
_NOTHING: Final = AccessPolicy((), ProtectedNames())


class Ticket(NamedTuple):
    way: str
    name: str
    client: str = ""
    roles: str = ""  # a token's, joined by spaces


class Login(Principal):
    def __init__(self, access: "Access", ticket: Ticket, proof: str = "", expires_ms: int = 0) -> None:
        """`proof` identifies which of the user's secrets was used to log in."""
        self.name = ticket.name
        self.origin = ticket
        self.proof = proof
        self.expires_ms = expires_ms
        self.revision = access.revision
        self._access = access
        self._sender: tuple[str, Sender] | None = None  # with its namespace
        self.follow(access.policy(ticket))

    def follow(self, policy: AccessPolicy) -> None:
        self.policy = policy
        self.unrestricted = policy.unrestricted

    def gain(self, policy: AccessPolicy) -> None:
        """Switches to a policy that allows at least what the present one does."""
        self.follow(policy)
        if self._sender is not None:
            self._sender[1].limit_to(policy.scope(self._sender[0]))

    def sender(self, namespace: str, wire: str, peer: str) -> Sender:
        way = self.origin.way
        user = "" if way == OPEN else ANONYMOUS_USER if way == ANONYMOUS else self.name
        sender = Sender(user, () if self.unrestricted else self.origin, wire, peer)
        sender.limit_to(self.policy.scope(namespace))
        self._sender = (namespace, sender)
        return sender

    def may_enter(self, namespace: str) -> bool:
        return self.unrestricted or self.policy.may_enter(namespace)

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        return self.unrestricted or self.policy.may(verb, namespace, kind, name)

    def readable(self, verb: Verb, namespace: str, topic_filter: str) -> ReadableFilter:
        return self.policy.readable(verb, namespace, topic_filter)

    def may_have_private_queues(self, namespace: str) -> bool:
        return self.policy.may_have_private_queues(namespace)

    def entity_grants(self, verb: Verb, namespace: str) -> tuple[EntityGrant, ...]:
        return self.policy.entity_grants(verb, namespace)

    def ticket(self) -> list[str]:
        return list(self.origin)

    def current(self) -> Principal:
        return self if self.revision == self._access.revision else Login(self._access, self.origin)

    def watch(self, on_revoked: OnRevoked) -> None:
        self._access.watch(self, on_revoked)

    def unwatch(self, on_revoked: OnRevoked) -> None:
        self._access.unwatch(on_revoked)


class Access:
    def __init__(
        self,
        config: AccessConfig,
        guards: ProtectedNames,
        store: UserStore,
        clock: Clock,
        is_exposed: bool,
        is_own_mqtt: Callable[[str, int], bool],
    ) -> None:
        """`is_exposed` says that a listener is beyond loopback. `is_own_mqtt` takes an address and a port."""
        self._is_own_mqtt = is_own_mqtt
        self.clock = clock
        self.revision = 0
        self.on_change: list[Callable[[], None]] = []  # called once new users or roles are in force
        self._store = store
        self._is_exposed = is_exposed
        self._watched: dict[OnRevoked, Login] = {}
        self.upgraded_hashes: dict[tuple[str, str], str] = {}  # Argon2's, by user and imported hash
        self._expiries: dict[OnRevoked, Timer] = {}
        self.configure(config, guards)

    def configure(self, config: AccessConfig, guards: ProtectedNames) -> None:
        self.config = config
        self._guards = guards
        self._roles = {role.name: role for role in (*BUILT_IN_ROLES, *config.roles)}
        self._personal_roles = {name for name, role in self._roles.items() if is_personal([role])}
        self._outbound = OutboundPolicy(config.outbound.allow, config.outbound.deny)
        self._policies: dict[tuple[tuple[str, ...], str, str], AccessPolicy] = {}
        self.users_changed()

    def users_changed(self) -> None:
        """Read the stored users again."""
        self.users = Users(self.config.users, self._store)
        self._changed()

    def would_be_unguarded(self, config: AccessConfig) -> bool:
        """Whether it would leave a listener beyond loopback with neither users nor `allowAnonymous`."""
        has_logins = config.users or config.oidc or config.certificate_roles or self._store.load()
        return self._is_exposed and not (has_logins or config.allow_anonymous)

    def put_user(self, user: User) -> None:
        self.users.put(user)
        self._changed()

    def upgrade_hash(self, before: User, password_hash: str) -> None:
        """Replaces an imported hash with Argon2. The password is the same, so existing logins stay valid."""
        user = self.users.by_name.get(before.name)
        if user is None or user.name in self.users.configured or user.password_hash != before.password_hash:
            return
        with suppress(UserError):
            self.users.replace_hash(user, password_hash)
            self.upgraded_hashes[user.name, before.password_hash or ""] = password_hash

    def is_proof_of(self, name: str, proof: str) -> bool:
        user = self.users.by_name.get(name)
        proofs = () if user is None else proofs_of(user)
        return proof in proofs or self.upgraded_hashes.get((name, proof), proof) in proofs

    def delete_user(self, name: str) -> None:
        if list(self.users.by_name) == [name] and not (self.config.oidc or self.config.certificate_roles):
            raise UserError("a server with no users is open to all; stop it to remove the last one")
        self.users.delete(name)
        self._changed()

    def outbound_refusal(self, address: str, port: int) -> str | None:
        """Loopback is guarded, since local services often trust their callers.

        Our own MQTT listener is exempt.
        """
        guards_loopback = not self.is_open and not self._is_own_mqtt(address, port)
        return self._outbound.refusal(address, port, guards_loopback)

    def principal(self, ticket: list[str]) -> Principal:
        """Rebuilds a principal with the permissions that its user has now. A removed user has none."""
        return Login(self, Ticket(*ticket))

    def roles_of(self, ticket: Ticket) -> tuple[str, ...]:
        config = self.config
        if ticket.way == OPEN:
            return (ADMIN,)
        if ticket.way == ANONYMOUS:
            return config.anonymous_roles or ()
        user = self.users.by_name.get(ticket.name)
        if ticket.way == USER:
            return () if user is None else user.roles
        if user is not None:  # a certificate or token may not use the name of a local user
            return ()
        if ticket.way == CERTIFICATE:
            return config.certificate_roles
        return tuple(ticket.roles.split()) if config.oidc else ()

    def known_roles(self, names: list[str] | tuple[str, ...]) -> list[str]:
        return [name for name in names if name in self._roles]

    def roles_in_force(self, ticket: Ticket) -> list[Role]:
        return [self._roles[name] for name in self.known_roles(self.roles_of(ticket))]

    def policy(self, ticket: Ticket) -> AccessPolicy:
        names = self.roles_of(ticket)
        is_shared = self._personal_roles.isdisjoint(names)
        key = (names, "", "") if is_shared else (names, ticket.name, ticket.client)
        policy = self._policies.get(key)
        if policy is None:
            if len(self._policies) >= _POLICIES_KEPT_MAX:
                self._policies.clear()
            roles = self.roles_in_force(ticket)
            policy = self._policies[key] = AccessPolicy(roles, self._guards, key[1], key[2])
        return policy

    def watch(self, login: Login, on_revoked: OnRevoked) -> None:
        self._watched[on_revoked] = login
        if login.revision != self.revision:  # something changed during its handshake
            self.clock.call_soon(lambda: self._review(on_revoked))
        if login.expires_ms:
            left_ms = max(login.expires_ms - self.clock.now_ms(), 0)
            self._expiries[on_revoked] = self.clock.call_later(
                left_ms, lambda: self._revoke(on_revoked, "the token has expired")
            )

    def unwatch(self, on_revoked: OnRevoked) -> None:
        self._watched.pop(on_revoked, None)
        if (timer := self._expiries.pop(on_revoked, None)) is not None:
            timer.cancel()

    def _changed(self) -> None:
        config = self.config
        self.has_logins = bool(self.users.by_name or config.oidc or config.certificate_roles)
        may_be_open = config.allow_anonymous or not self._is_exposed
        self.is_open = may_be_open and not self.has_logins and config.anonymous_roles is None
        self.revision += 1
        for on_revoked in list(self._watched):
            self._review(on_revoked)
        for listener in self.on_change:
            listener()

    def _review(self, on_revoked: OnRevoked) -> None:
        login = self._watched.get(on_revoked)
        if login is None:
            return
        if not self._is_proven(login):
            login.follow(_NOTHING)
            self._revoke(on_revoked, "the login was revoked")
        elif (policy := self.policy(login.origin)) is not login.policy:
            if policy.includes(login.policy):
                login.gain(policy)
            else:
                login.follow(policy)
                self._revoke(on_revoked, "the user's permissions have changed; log in again")

    def _is_proven(self, login: Login) -> bool:
        if login.origin.way == USER:
            return self.is_proof_of(login.name, login.proof)
        if login.origin.way == TOKEN:
            return login.proof == repr(self.config.oidc)
        return self.is_open or login.origin.way != OPEN

    def _revoke(self, on_revoked: OnRevoked, reason: str) -> None:
        self.unwatch(on_revoked)
        on_revoked(reason)


def proofs_of(user: User) -> tuple[str | None, ...]:
    certificate = CERTIFICATE if user.certificate else None
    return (user.password, user.password_hash, certificate, *user.api_key_hashes)
