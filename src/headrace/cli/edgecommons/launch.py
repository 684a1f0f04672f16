"""The edgecommons processor's flags, and the config that they lead to."""

import logging
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from headrace.config.documents import parse_document, read_text
from headrace.config.edgecommons.schema import EdgecommonsConfig, read_edgecommons
from headrace.config.edgecommons.translation import attached, default_thing
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.settings import ConfigError

if TYPE_CHECKING:
    from headrace.cli.edgecommons.greengrass.deployment import DeployedConfig

log = logging.getLogger(__name__)

GREENGRASS_VARIABLES = ("AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT", "SVCUID")
_DEFAULT_SOURCES = {"HOST": "FILE", "KUBERNETES": "CONFIGMAP", "GREENGRASS": "GG_CONFIG"}
# The nucleus acts as both brokers. The host is only used to name the sender of inbound messages.
_IPC_MESSAGING = {"local": {"host": "greengrass"}, "northbound": {"host": "greengrass"}}
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SOURCE_DEFAULTS = {
    "FILE": ["config.json"],
    "ENV": ["CONFIG"],
    "CONFIGMAP": ["/etc/edgecommons", "config.json"],
    "GG_CONFIG": ["", "ComponentConfig"],
}


def platform_name(given: str) -> str:
    name = given.upper()
    if name == "AUTO":
        if any(map(os.environ.get, GREENGRASS_VARIABLES)):
            return "GREENGRASS"
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ or os.path.isdir(_SERVICE_ACCOUNT)
        return "KUBERNETES" if in_a_pod else "HOST"
    if name not in _DEFAULT_SOURCES:
        raise ConfigError("--platform", f"{given!r} is not HOST, KUBERNETES, GREENGRASS or auto")
    return name


def thing_name(given: str | None, kubernetes: bool) -> str:
    from_pod = os.environ.get("EDGECOMMONS_THING_NAME") or os.environ.get("POD_NAME")
    return given or (from_pod if kubernetes else None) or default_thing()


def config_source(words: list[str], platform: str) -> "Path | str | DeployedConfig":
    """A file, the name of a variable, or what the nucleus holds."""
    kind, *given = words or [_DEFAULT_SOURCES[platform]]
    kind = kind.upper()
    if kind in ("SHADOW", "CONFIG_COMPONENT"):
        raise ConfigError("--config", f"{kind} is not supported; use FILE, ENV, CONFIGMAP or GG_CONFIG")
    if kind not in _SOURCE_DEFAULTS or len(given) > len(_SOURCE_DEFAULTS[kind]):
        raise ConfigError(
            "--config",
            "write FILE [path], ENV [variable], CONFIGMAP [folder] [key] or GG_CONFIG [component] [key]",
        )
    parts = given + _SOURCE_DEFAULTS[kind][len(given) :]
    if kind == "GG_CONFIG":
        _require_greengrass("--config", kind)
        from headrace.cli.edgecommons.greengrass.deployment import DeployedConfig

        return DeployedConfig(parts[0] or None, parts[1])
    return parts[0] if kind == "ENV" else Path(*parts)


@dataclass(frozen=True)
class TransportKind:
    is_ipc: bool = False
    messaging_file: Path | None = None


def transport_of(words: list[str], platform: str) -> TransportKind:
    kind, *given = words or ["IPC" if platform == "GREENGRASS" else "MQTT"]
    if kind.upper() == "IPC" and not given:
        _require_greengrass("--transport", "IPC")
        return TransportKind(is_ipc=True)
    if kind.upper() != "MQTT" or len(given) > 1:
        raise ConfigError("--transport", "write MQTT [file] or IPC")
    return TransportKind(messaging_file=Path(given[0]) if given else None)


def _require_greengrass(flag: str, value: str) -> None:
    for name in GREENGRASS_VARIABLES:
        if not os.environ.get(name):
            raise ConfigError(flag, f"{value} needs AWS Greengrass, which sets {name} for its components")
    if find_spec("awsiot") is None:
        raise ConfigError(flag, f"{value} needs an extra; run: pip install 'headrace[greengrass]'")


@dataclass(frozen=True, kw_only=True)
class LoadedEdgecommons(Loaded):
    original: EdgecommonsConfig


class ConfigLoader:
    """Reads the config at the start, and again for each reload."""

    def __init__(
        self, source: "Path | str | DeployedConfig", transport: TransportKind, thing: str, data: str | None
    ) -> None:
        self.source = source
        self.transport = transport
        self._thing = thing
        self._data = data
        self._skipped: list[object] | None = None  # the ids of the routes that were bad at the start

    def load(self) -> LoadedEdgecommons:
        """A bad route is skipped at the start. On a reload it is an error, unless it was skipped then."""
        document, skipped, earlier = _document(self.source), [], self._skipped
        if self.transport.messaging_file is not None:
            document["messaging"] = _document(self.transport.messaging_file).get("messaging", {})
        in_force = document
        if self.transport.is_ipc:
            in_force = document | {"messaging": _IPC_MESSAGING}
            if document.get("messaging"):
                log.warning("messaging has no effect: the transport is IPC")

        def may_skip(route_id: object) -> bool:
            skipped.append(route_id)
            return earlier is None or route_id in earlier

        try:
            original = read_edgecommons(in_force)
            config = attached(original, self._thing, may_skip)
        except ConfigError as error:
            raise ConfigError(str(self.source), str(error)) from None
        self._skipped = skipped
        self._data = self._data or _data_folder(config)
        path = self.source if isinstance(self.source, Path) else None
        return LoadedEdgecommons(
            replace(config, data=self._data), document, Path.cwd(), path, original=original
        )


def _data_folder(config: Config) -> str:
    """The store goes beside the first stream's buffer, since that is where the site has a durable disk."""
    buffers = [stream.buffer.path for stream in config.streams if stream.buffer.path]
    return str(Path(*buffers[:1], config.data))


def _document(source: "Path | str | DeployedConfig") -> dict[str, Any]:
    try:
        document = parse_document(_text(source), ".json")
        if not isinstance(document, dict):
            raise ConfigError("", "expected a JSON object")
    except ConfigError as error:
        raise ConfigError(str(source), error.cause) from None
    return document


def _text(source: "Path | str | DeployedConfig") -> str:
    if isinstance(source, Path):
        return read_text(source)
    if not isinstance(source, str):
        return source.text
    if source not in os.environ:
        raise ConfigError("", "this variable is not set")
    return os.environ[source]
