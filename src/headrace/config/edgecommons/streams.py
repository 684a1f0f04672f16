"""The edgecommons `streaming` block."""

from pathlib import Path
from typing import Any

from headrace.config.explaining import converted
from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.site import Site
from headrace.sinks.config import StreamConfig

_TEMPLATES = ("dir", "partitionBy", "streamName", "bootstrapServers", "topic", "path")


def stream_of(stream: dict[str, Any], site: Site, key: str) -> StreamConfig:
    _refuse_secrets(stream, key)

    def block(name: str, **defaults: Any) -> dict[str, Any]:
        given = converted(stream.get(name, {}), dict[str, Any], f"{key}.{name}")
        return defaults | {
            member: site.expand(value) if member in _TEMPLATES and isinstance(value, str) else value
            for member, value in given.items()
        }

    sink, buffer, batch = block("sink"), block("buffer", onFull="dropOldest"), block("batch", maxRecords=500)
    if sink.get("type") == "file":
        sink = {"rollEverySecs": 0, "extraColumns": False, "partitionTime": "opening", **sink}
        if isinstance(sink.get("dir"), str):
            sink["dir"] = str(Path.cwd() / sink["dir"])
    # edgecommons accepts these settings and ignores them. Honouring them would delay or delete records.
    buffer.pop("maxAgeSecs", None)
    batch["maxLatencyMs"] = 0
    return converted({**stream, "sink": sink, "buffer": buffer, "batch": batch}, StreamConfig, key)


def _refuse_secrets(block: dict[str, Any], key: str) -> None:
    if "$secret" in block:
        raise ConfigError(key, "$secret needs the vault, which is not supported; write the value in place")
    for name, member in block.items():
        if isinstance(member, dict):
            _refuse_secrets(member, f"{key}.{name}")
