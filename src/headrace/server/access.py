"""Puts logins and permissions in force, and keeps them in step with the config."""

import ipaddress
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from headrace.access.audit import AuditLog
from headrace.access.authenticator import Authenticator
from headrace.access.boot_secret import boot_secret
from headrace.access.config import AccessConfig
from headrace.access.outbound import OutboundPolicy
from headrace.access.passwords import LoginCache
from headrace.access.policy import ProtectedNames
from headrace.access.service import Access
from headrace.access.users import RECORD_KIND, UserStore
from headrace.broker.persistence.journal_writer import Records
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.clock import Clock
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.edgecommons.commands import inbox_filters
from headrace.server.listeners import resolved
from headrace.server.parts import Parts
from headrace.twins.log import feed
from headrace.twins.outbound import Unreachable
from headrace.wires.addresses import OFF, is_wildcard, parse_address
from headrace.wires.binding_review import BindingReview
from headrace.wires.http_client import OutboundHttp
from headrace.wires.listener import wire_of

_REMEMBERED_FILE = "logins.cache"
_KEY_SET_TIMEOUT_MS = 5000
_KEY_SET_BYTES_MAX = 1 << 20


class RecordedUsers:
    """The stored users, among the records of the broker's default namespace."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._all = records.restored(RECORD_KIND)

    def load(self) -> dict[str, bytes]:
        return self._all

    def put(self, name: str, record: bytes) -> None:
        self._all[name] = record
        self._records.put(RECORD_KIND, name, record)

    def delete(self, name: str) -> None:
        self._all.pop(name, None)
        self._records.delete(RECORD_KIND, name)


@asynccontextmanager
async def running(parts: Parts, users: UserStore | None = None) -> AsyncIterator[None]:
    def prepare(loaded: Loaded) -> Callable[[], None]:
        _require_guarded(access, loaded.config, exposed)
        return lambda: follow(loaded.config)

    def follow(config: Config) -> None:
        access.configure(config.access, guards(config))
        audit.events_max = config.access.audit_events_max

    config, records = parts.config, parts.broker.namespace(DEFAULT_NAMESPACE).records
    exposed, users = exposed_wire(config), users or RecordedUsers(records)
    access = parts.access = new_access(config, users, parts.clock, parts.listeners.addresses)
    _require_guarded(access, config, exposed)
    audit = parts.audit = AuditLog(records, parts.clock, config.access.audit_events_max)
    parts.broker.runtime.audit = audit.record
    parts.reloaders.append(prepare)
    bindings = BindingReview(parts.broker, access)
    bindings.run()
    access.on_change.append(bindings.run)
    try:
        async with open_authenticator(access, audit, parts.data_folder) as authenticator:
            parts.logins = authenticator
            yield
    finally:
        audit.end_period()


def new_access(
    config: Config, users: UserStore, clock: Clock, addresses: Mapping[str, tuple[str, int]]
) -> Access:
    """`addresses` are those of the listeners, by key."""

    def is_own_mqtt(address: str, port: int) -> bool:
        return any(
            wire_of(key) == "mqtt" and port == own_port and (is_wildcard(host) or address == host)
            for key, (host, own_port) in addresses.items()
        )

    return Access(config.access, guards(config), users, clock, exposed_wire(config) is not None, is_own_mqtt)


@asynccontextmanager
async def open_authenticator(access: Access, audit: AuditLog, folder: Path) -> AsyncIterator[Authenticator]:
    async def fetch(url: str) -> bytes:
        try:
            reply = await http.request("GET", url, {}, None, _KEY_SET_TIMEOUT_MS, _KEY_SET_BYTES_MAX)
        except Unreachable as error:
            raise OSError(f"{url}: {error}") from None
        if reply.status != 200:
            raise OSError(f"{url} answered {reply.status}")
        return reply.body

    http = OutboundHttp(OutboundPolicy().refusal)  # the operator chose this address, and no client
    authenticator = Authenticator(
        access, audit, fetch, _login_cache(access.config, folder / _REMEMBERED_FILE)
    )
    try:
        yield authenticator
    finally:
        authenticator.close()
        await http.close()


def _login_cache(config: AccessConfig, file: Path) -> LoginCache | None:
    given = config.remember_logins_secret
    if config.remember_logins and (secret := given.encode() if given else boot_secret()):
        return LoginCache(file, secret)
    file.unlink(missing_ok=True)
    return None


def guards(config: Config) -> ProtectedNames:
    site = config.site()
    own = [each for each in inbox_filters(site) if each.startswith(site.base_topic + "/")]
    return ProtectedNames(tuple(own), feed.STREAMS)


def exposed_wire(config: Config) -> str | None:
    """The first listener that other machines can reach, if there is one."""
    for wire, listener in config.listeners().items():
        if listener.listen != OFF:
            try:
                addresses = resolved(parse_address(listener.listen)[0])
            except OSError as error:
                raise ConfigError(f"{wire}.listen", f"cannot resolve it: {error.strerror}") from None
            if not all(ipaddress.ip_address(address).is_loopback for _, address in addresses):
                return wire
    return None


def _require_guarded(access: Access, config: Config, exposed: str | None) -> None:
    if access.would_be_unguarded(config.access):
        raise ConfigError(
            f"{exposed}.listen",
            "it is reachable from other machines, and there are no users. Add one with "
            "`headrace user add NAME --role admin`, or set `access: {allowAnonymous: true}` "
            "(HEADRACE_ALLOW_ANONYMOUS=true) to let anyone do anything",
        )
