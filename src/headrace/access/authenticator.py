"""Turns a client's credentials into a principal: a password, an API key, a JWT, a certificate or none."""

import asyncio
import hashlib
import hmac
import logging
from collections.abc import Callable
from functools import partial
from typing import Final

from headrace.access.audit import AuditLog, Category
from headrace.access.config import User
from headrace.access.hashing import hash_api_key, is_imported
from headrace.access.logins import Credentials, LockedOut, Verdict
from headrace.access.passwords import Busy, LoginCache, Passwords
from headrace.access.principal import OPEN
from headrace.access.rates import RateCounter
from headrace.access.service import ANONYMOUS, CERTIFICATE, TOKEN, USER, Access, Login, Ticket
from headrace.access.tokens import Fetch, Tokens, looks_like_token

log = logging.getLogger(__name__)

# Every refusal takes this long, so that its timing does not tell which names exist.
REFUSAL_MS: Final = 250
_LOCKED_OUT: Final = "locked out for the rest of the minute; see access.loginFailuresPerMinuteMax"

Done = Callable[[Verdict], None]
Checked = Callable[[Login | None], None]


class Authenticator:
    def __init__(self, access: Access, audit: AuditLog, fetch: Fetch, cache: LoginCache | None) -> None:
        self.refused = 0
        self._access = access
        self._audit = audit
        self._fetch = fetch
        hashes = [user.password_hash for user in access.users.by_name.values() if user.password_hash]
        self._passwords = Passwords(cache, hashes)
        self._failures = RateCounter(access.clock, 60_000)
        self._tokens: Tokens | None = None
        self._token_checks: set[asyncio.Task[None]] = set()

    def log_in(self, credentials: Credentials, done: Done) -> None:
        self.check(credentials, done, lambda cause: log.warning("a login got no answer: %s", cause))

    def check(
        self,
        credentials: Credentials,
        done: Callable[[Login | LockedOut | None], None],
        busy: Callable[[str], None],
    ) -> None:
        """Calls `done` with the result, or `busy` if it cannot be checked now.

        The call may come at once or later.
        """
        access, clock = self._access, self._access.clock
        if access.is_open:
            done(Login(access, Ticket(OPEN, credentials.user or credentials.certificate_name)))
            return
        # Unknown names are not logged: one may be a secret in the wrong field, and there is no limit to them.
        name = credentials.user if credentials.user in access.users.by_name else ""
        address = credentials.peer.rpartition(":")[0]
        # Unknown names are counted like known ones, or a lock-out would tell which exist.
        source = (address, hash(credentials.user))
        due_ms = clock.monotonic_ms() + REFUSAL_MS
        failures_max = access.config.login_failures_per_minute_max
        is_locked_out = self._failures.count(source) >= failures_max

        def checked(login: Login | None) -> None:
            wire, peer = credentials.wire, credentials.peer
            if login is not None and access.roles_of(login.origin):
                if login.origin.way != ANONYMOUS:
                    category: Category = "operator-login" if login.policy.manages else "login"
                    self._audit.record_login(category, login.name, wire, peer)
                done(login)
                return
            self.refused += 1
            self._failures.count(source, 1)
            locked_out = LockedOut(self._failures.seconds_left()) if is_locked_out and login is None else None
            cause = _LOCKED_OUT if locked_out else "wrong credentials" if login is None else "no roles"
            self._audit.record_login(
                "refused-login", name if login is None else login.name, wire, peer, cause
            )
            clock.call_later(max(due_ms - clock.monotonic_ms(), 0), lambda: done(locked_out))

        try:
            self._identify(credentials, is_locked_out, checked, busy)
        except Busy as error:
            busy(str(error))

    def close(self) -> None:
        self._passwords.close()
        for task in self._token_checks:
            task.cancel()

    def _identify(
        self, credentials: Credentials, is_locked_out: bool, done: Checked, busy: Callable[[str], None]
    ) -> None:
        access, secret = self._access, credentials.password
        users, key = access.users, hash_api_key(secret)
        user = users.by_name.get(credentials.user)
        if not access.has_logins or not (credentials.user or secret or credentials.certificate_name):
            done(Login(access, Ticket(ANONYMOUS, "", credentials.client_id)))
        elif not secret:
            done(self._by_certificate(credentials))
        elif (owner := users.by_key.get(key)) is not None and credentials.user in ("", owner.name):
            done(Login(access, Ticket(USER, owner.name, credentials.client_id), key))
        elif access.config.oidc is not None and looks_like_token(secret):
            task = asyncio.create_task(self._by_token(credentials, done, busy))
            self._token_checks.add(task)
            task.add_done_callback(self._token_checks.discard)
        # A lock-out applies only to passwords, since keys and tokens cannot be guessed.
        elif user is None or is_locked_out:
            done(None)
        else:
            self._by_password(user, credentials, done)

    def _by_certificate(self, credentials: Credentials) -> Login | None:
        name = credentials.certificate_name
        if not name or credentials.user not in ("", name):
            return None
        user = self._access.users.by_name.get(name)
        way = USER if user is not None and user.certificate else CERTIFICATE
        return Login(self._access, Ticket(way, name, credentials.client_id), CERTIFICATE)

    def _by_password(self, user: User, credentials: Credentials, done: Checked) -> None:
        access, ticket = self._access, Ticket(USER, user.name, credentials.client_id)

        def verdict(is_right: bool) -> None:
            proof = user.password_hash or user.password or ""
            # The password may have changed during the check.
            holds = is_right and access.is_proof_of(user.name, proof)
            if holds and user.name not in access.users.configured and is_imported(proof):
                self._passwords.rehash(proof, credentials.password, partial(access.upgrade_hash, user))
            done(Login(access, ticket, proof) if holds else None)

        if user.password_hash is not None:
            is_device = not access.policy(ticket).manages
            self._passwords.check(user.password_hash, credentials.password, is_device, verdict)
        elif user.password is not None:
            right, given = (
                hashlib.sha256(each).digest() for each in (user.password.encode(), credentials.password)
            )
            verdict(hmac.compare_digest(right, given))
        else:
            done(None)

    async def _by_token(self, credentials: Credentials, done: Checked, busy: Callable[[str], None]) -> None:
        access, oidc = self._access, self._access.config.oidc
        if oidc is None:
            done(None)
            return
        if self._tokens is None or self._tokens.config != oidc:
            self._tokens = Tokens(oidc, self._fetch, access.clock)
        try:
            claims = await self._tokens.check(credentials.password)
        except Busy as error:
            busy(str(error))
            return
        if claims is None or oidc != access.config.oidc:
            done(None)
        else:
            ticket = Ticket(
                TOKEN, claims.user, credentials.client_id, " ".join(access.known_roles(claims.roles))
            )
            done(Login(access, ticket, repr(oidc), claims.expires_ms))
