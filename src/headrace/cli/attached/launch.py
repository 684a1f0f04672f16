"""The original's flags, and the config that they lead to."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from headrace.config.documents import parse_document, read_text
from headrace.config.loading import Loaded
from headrace.config.processor_format.original import Original, read_original
from headrace.config.processor_format.translation import attached, default_thing
from headrace.config.schema import Config
from headrace.core.settings import ConfigError

_GREENGRASS_VARIABLES = ("AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT", "SVCUID")
_GREENGRASS_SOURCES = ("GG_CONFIG", "SHADOW", "CONFIG_COMPONENT")
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SOURCE_DEFAULTS = {
    "FILE": ["config.json"],
    "ENV": ["CONFIG"],
    "CONFIGMAP": ["/etc/edgecommons", "config.json"],
}


def _needs_greengrass(flag: str, value: str, instead: str) -> ConfigError:
    return ConfigError(flag, f"{value} needs AWS Greengrass, which is not supported; use {instead}")


def is_kubernetes(platform: str) -> bool:
    name = platform.upper()
    if name == "GREENGRASS" or (name == "AUTO" and any(map(os.environ.get, _GREENGRASS_VARIABLES))):
        raise _needs_greengrass("--platform", "GREENGRASS", "HOST or KUBERNETES")
    if name == "AUTO":
        return "KUBERNETES_SERVICE_HOST" in os.environ or os.path.isdir(_SERVICE_ACCOUNT)
    if name not in ("HOST", "KUBERNETES"):
        raise ConfigError("--platform", f"{platform!r} is not HOST, KUBERNETES or auto")
    return name == "KUBERNETES"


def thing_name(given: str | None, kubernetes: bool) -> str:
    from_pod = os.environ.get("EDGECOMMONS_THING_NAME") or os.environ.get("POD_NAME")
    return given or (from_pod if kubernetes else None) or default_thing()


def config_source(words: list[str], kubernetes: bool) -> Path | str:
    """A file, or the name of a variable."""
    kind, *given = words or ["CONFIGMAP" if kubernetes else "FILE"]
    kind = kind.upper()
    if kind in _GREENGRASS_SOURCES:
        raise _needs_greengrass("--config", kind, "FILE, ENV or CONFIGMAP")
    if kind not in _SOURCE_DEFAULTS or len(given) > len(_SOURCE_DEFAULTS[kind]):
        raise ConfigError("--config", "write FILE [path], ENV [variable] or CONFIGMAP [folder] [key]")
    parts = given + _SOURCE_DEFAULTS[kind][len(given) :]
    return parts[0] if kind == "ENV" else Path(*parts)


def messaging_file(words: list[str]) -> Path | None:
    kind, *given = words or ["MQTT"]
    if kind.upper() == "IPC":
        raise _needs_greengrass("--transport", "IPC", "MQTT")
    if kind.upper() != "MQTT" or len(given) > 1:
        raise ConfigError("--transport", "write MQTT [file]")
    return Path(given[0]) if given else None


@dataclass(frozen=True, kw_only=True)
class LoadedOriginal(Loaded):
    original: Original


class Loader:
    """Reads the config at the start, and again for each reload."""

    def __init__(self, source: Path | str, messaging: Path | None, thing: str, data: str | None) -> None:
        self._source = source
        self._messaging = messaging
        self._thing = thing
        self._data = data
        self._skipped: list[object] | None = None  # the ids of the routes that were bad at the start

    def load(self) -> LoadedOriginal:
        """A bad route is skipped at the start. On a reload it is an error, unless it was skipped then."""
        document, skipped, earlier = _document(self._source), [], self._skipped
        if self._messaging is not None:
            document["messaging"] = _document(self._messaging).get("messaging", {})

        def may_skip(route_id: object) -> bool:
            skipped.append(route_id)
            return earlier is None or route_id in earlier

        try:
            original = read_original(document)
            config = attached(original, self._thing, may_skip)
        except ConfigError as error:
            raise ConfigError(str(self._source), str(error)) from None
        self._skipped = skipped
        self._data = self._data or _data_folder(config)
        path = self._source if isinstance(self._source, Path) else None
        return LoadedOriginal(replace(config, data=self._data), document, Path.cwd(), path, original=original)


def _data_folder(config: Config) -> str:
    """A stream's buffer is where the site has put a disk that lasts."""
    buffers = [stream.buffer.path for stream in config.streams if stream.buffer.path]
    return str(Path(*buffers[:1], config.data))


def _document(source: Path | str) -> dict[str, Any]:
    try:
        if isinstance(source, str) and source not in os.environ:
            raise ConfigError("", "this variable is not set")
        document = parse_document(
            read_text(source) if isinstance(source, Path) else os.environ[source], ".json"
        )
        if not isinstance(document, dict):
            raise ConfigError("", "expected a JSON object")
    except ConfigError as error:
        raise ConfigError(str(source), error.cause) from None
    return document
