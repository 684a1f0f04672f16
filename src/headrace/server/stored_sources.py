"""The sources that are kept in the store, and how they join those of the config file.

A stored source is given an address in place of its host's name, so that it connects to exactly what
`access.outbound` has judged. It holds no secret: its login is the config file's for that host and port, so
whoever may edit it can neither read a password nor have one sent elsewhere.
"""

import asyncio
import contextlib
import logging
import socket
from typing import Any, Final
from urllib.parse import urlsplit

from msgspec import structs

from headrace.access.principal import Principal
from headrace.broker.persistence.versioned_records import Version, VersionedRecords
from headrace.config.explaining import converted
from headrace.config.loading import Loaded
from headrace.core.gate import Action
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.permissions.rights import NotPermitted, require
from headrace.server.parts import Parts
from headrace.server.stored_routes import as_written
from headrace.sources.frames import SourceConfig
from headrace.sources.modbus.config import ModbusSource
from headrace.sources.opcua.config import OpcUaSource, host_and_port
from headrace.sources.service import checked_logins, checked_sources, require_library
from headrace.sources.signal_updates import topic_prefix

_log = logging.getLogger(__name__)

_RECORD_KIND: Final = "stored-source"
_TYPES: Final[dict[str, type[SourceConfig]]] = {"opcua": OpcUaSource, "modbus": ModbusSource}
_OF_A_LOGIN: Final = ("security", "user", "password", "insecureLogin")
_RESOLVE_S_MAX: Final = 10
_REVIEW_EVERY_S: Final = 30


class StoredSources:
    noun = "source"
    name_key = "name"
    bytes_max = 256 << 10

    def __init__(self, parts: Parts) -> None:
        self.stored = VersionedRecords(parts.broker.namespace(DEFAULT_NAMESPACE).records, _RECORD_KIND)
        self._parts = parts
        self._of_file = checked_sources(parts.config.sources, parts.loaded.folder)
        self._logins = checked_logins(parts.config.source_logins, parts.loaded.folder)
        self._faults: dict[str, str] = {}
        self._moved: dict[Version, str] = {}  # where a host's name now leads, if it is elsewhere

    def prepare_reload(self, loaded: Loaded) -> Action:
        of_file = checked_sources(loaded.config.sources, loaded.folder)
        logins = checked_logins(loaded.config.source_logins, loaded.folder)
        running = {version.name for version in self.stored.all_current()} - self._faults.keys()
        for index, config in enumerate(of_file):
            if config.name in running:
                cause = f"a stored source has the name {config.name}; rename this one, or delete that first"
                raise ConfigError(f"sources[{index}].name", cause)

        def apply() -> None:
            self._of_file, self._logins = of_file, logins
            self.configure()

        return apply

    def start(self) -> None:
        self.configure()
        self._parts.access.on_change.append(self._review_authors)

    def _review_authors(self) -> None:
        if any(self.stored.all_current()):
            self.configure()

    def configure(self) -> None:
        """Run those of the file, and those of the store that may run beside them."""
        configs, faults = {config.name: config for config in self._of_file}, {}
        for version in self.stored.all_current():
            try:
                if version.name in configs:
                    raise ConfigError("", "the config file has a source with its name")
                config, address = _config(version.document()), self._moved.get(version, version.address)
                if version.author:
                    self.check(version.document(), self._parts.access.principal(list(version.author)))
                self._require_allowed(config, address)
                configs[version.name] = _at_address(self._with_login(config), address)
            except ConfigError as error:
                faults[version.name] = str(error)
                if self._faults.get(version.name) != str(error):
                    _log.error("the stored source %s does not run: %s", version.name, error)
        self._faults = faults
        self._parts.sources.configure(list(configs.values()))

    async def keep_reviewing(self) -> None:
        """Follow a host that has moved, and the policy, which tightens when the first user is added."""
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            current = list(self.stored.all_current())
            self._moved = {version: self._moved[version] for version in current if version in self._moved}
            for version in current:
                source = self._parts.sources.running.get(version.name)
                if source is None or not source.status.connected:
                    with contextlib.suppress(ConfigError):
                        self._moved[version] = await self.resolve(version.document())
            if current:
                self.configure()

    def in_file(self, name: str) -> tuple[str, dict[str, Any]] | None:
        for index, config in enumerate(self._parts.config.sources):
            if config.name == name:
                return config.namespace, as_written(self._parts.loaded, "sources", index, config)
        return None

    def fault(self, name: str) -> str | None:
        return self._faults.get(name)

    def check(self, document: dict[str, Any], user: Principal) -> list[str]:
        config = _config(document)
        topics = topic_prefix(config.device or config.name, config.kind, config.name) + "#"
        require(user, "device" if config.device else "name", "write", config.namespace, "topic", topics)
        return []

    async def resolve(self, document: dict[str, Any]) -> str:
        config = _config(document)
        key, host, port = _remote(config)
        try:
            async with asyncio.timeout(_RESOLVE_S_MAX):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "no answer came"
            raise ConfigError(key, f"cannot resolve {host[:120]!r}: {cause}") from None
        address = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
        self._require_allowed(config, address)
        return address

    def prepare(self, version: Version) -> Action:
        return self.configure

    def _with_login(self, config: SourceConfig) -> SourceConfig:
        if not isinstance(config, OpcUaSource):
            return config
        login = self._logins.get((config.namespace, *host_and_port(config.url)))
        return (
            config
            if login is None
            else structs.replace(config, **structs.asdict(login) | {"url": config.url})
        )

    def _require_allowed(self, config: SourceConfig, address: str) -> None:
        key, _, port = _remote(config)
        if refusal := self._parts.access.outbound_refusal(address, port):
            raise NotPermitted(key, refusal)


def _config(document: dict[str, Any]) -> SourceConfig:
    kind = document.get("type")
    if not isinstance(kind, str) or kind not in _TYPES:
        raise ConfigError("type", f"choose from {', '.join(_TYPES)}")
    if document.get("serial") is not None:
        raise ConfigError("serial", "only the config file may name the server's ports")
    for key in _OF_A_LOGIN:
        if key in document and kind == "opcua":
            raise ConfigError(key, "the store holds no login; put it under `sourceLogins` in the config file")
    config: SourceConfig = converted(document, _TYPES[kind])
    require_library(kind)
    return config


def _remote(config: SourceConfig) -> tuple[str, str, int]:
    """The key that names it, the host and the port."""
    if isinstance(config, ModbusSource):
        return "host", config.host or "", config.port
    return "url", *host_and_port(config.url)


def _at_address(config: SourceConfig, address: str) -> SourceConfig:
    if isinstance(config, ModbusSource):
        return structs.replace(config, host=address)
    host = f"[{address}]" if ":" in address else address
    url = urlsplit(config.url)._replace(netloc=f"{host}:{_remote(config)[2]}")
    return structs.replace(config, url=url.geturl())
