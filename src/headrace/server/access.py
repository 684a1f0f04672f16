"""Puts logins and permissions in force, and keeps them in step with the config."""

import ipaddress
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from headrace.access.boot_secret import boot_secret
from headrace.access.config import AccessConfig
from headrace.access.doorman import Doorman
from headrace.access.outbound import OutboundPolicy
from headrace.access.passwords import LoginCache
from headrace.access.policy import Guards
from headrace.access.service import Access
from headrace.access.users import RECORD_KIND, UserStore
from headrace.broker.ledger import Records
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.clock import Clock
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.commands import inbox_filters
from headrace.server.listeners import resolved
from headrace.server.parts import Parts
from headrace.twins import feed
from headrace.twins.outbound import Unreachable
from headrace.wires.addresses import OFF, parse_address
from headrace.wires.http_client import OutboundHttp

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
        return lambda: access.configure(loaded.config.access, guards(loaded.config))

    users = users or RecordedUsers(parts.broker.namespace(DEFAULT_NAMESPACE).records)
    exposed = exposed_wire(parts.config)
    access = parts.access = build_access(parts.config, parts.clock, users)
    parts.reloaders.append(prepare)
    async with open_doorman(access, parts.data_folder) as doorman:
        parts.logins = doorman
        yield


def build_access(config: Config, clock: Clock, users: UserStore) -> Access:
    exposed = exposed_wire(config)
    access = Access(config.access, guards(config), users, clock, exposed is not None)
    _require_guarded(access, config, exposed)
    return access


@asynccontextmanager
async def open_doorman(access: Access, folder: Path) -> AsyncIterator[Doorman]:
    async def fetch(url: str) -> bytes:
        try:
            reply = await http.request("GET", url, {}, None, _KEY_SET_TIMEOUT_MS, _KEY_SET_BYTES_MAX)
        except Unreachable as error:
            raise OSError(f"{url}: {error}") from None
        if reply.status != 200:
            raise OSError(f"{url} answered {reply.status}")
        return reply.body

    http = OutboundHttp(OutboundPolicy().refusal)  # the operator chose this address, and no client
    doorman = Doorman(access, fetch, _login_cache(access.config, folder / _REMEMBERED_FILE))
    try:
        yield doorman
    finally:
        doorman.close()
        await http.close()


def _login_cache(config: AccessConfig, file: Path) -> LoginCache | None:
    given = config.remember_logins_secret
    if config.remember_logins and (secret := given.encode() if given else boot_secret()):
        return LoginCache(file, secret)
    file.unlink(missing_ok=True)
    return None


def guards(config: Config) -> Guards:
    site = config.site()
    own = [each for each in inbox_filters(site) if each.startswith(site.base_topic + "/")]
    return Guards(tuple(own), feed.STREAMS)


def exposed_wire(config: Config) -> str | None:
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
