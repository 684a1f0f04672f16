"""The blocks of an edgecommons config file, with its own defaults. Routes and streams stay plain data."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from headrace.config.explaining import converted
from headrace.core.settings import ConfigError, Settings

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"]
Port = Annotated[int, Meta(ge=0, le=65535)]
UrlPath = Annotated[str, Meta(pattern=r"^/[^{}]*$")]
Qos = Literal[0, 1, 2]

NO_NORTHBOUND = "northbound needs a `messaging.northbound` block"

_SIZE = re.compile(r"(\d+) ?([KMG]?)B?", re.IGNORECASE)
_USERS_DATA = ("value", "set", "options")  # in these, 5.0 is not 5


class QosLevels(Settings, frozen=True):
    publish: Qos = 1
    subscribe: Qos = 1


class CredentialsBlock(Settings, frozen=True):
    username: str | None = None
    password: str | None = None
    ca_path: str | None = None
    cert_path: str | None = None
    key_path: str | None = None


class ConnectionBlock(Settings, frozen=True):
    type: str | None = None
    host: str | None = None
    endpoint: str | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    client_id: str = ""
    qos: QosLevels = field(default_factory=QosLevels)
    credentials: CredentialsBlock = field(default_factory=CredentialsBlock)

    def __post_init__(self) -> None:
        if not (self.host or self.endpoint):
            raise ValueError("the key `host` is missing")


class Messaging(Settings, frozen=True):
    local: ConnectionBlock | None = None
    northbound: ConnectionBlock | None = None
    request_timeout_seconds: float = 30  # the processor sends no requests


class Measures(Settings, frozen=True):
    cpu: bool = True
    memory: bool = True
    disk: bool = False
    threads: bool = False
    files: bool = False
    fds: bool = False


class HeartbeatBlock(Settings, frozen=True):
    enabled: bool = True
    interval_secs: Annotated[float, Meta(ge=0.05)] = 5
    destination: Literal["local", "northbound"] = "local"
    measures: Measures = field(default_factory=Measures)


class MetricTarget(Settings, frozen=True):
    destination: Literal["ipc", "local", "northbound"] = "local"
    log_file_name: str | None = None
    max_file_size: str = "10MB"
    port: Port = 9090
    path: UrlPath = "/metrics"
    interval_secs: float | None = None
    buffer: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        size_bytes(self.max_file_size)


class MetricEmission(Settings, frozen=True):
    target: Literal["log", "messaging", "prometheus", "cloudwatch", "cloudwatchcomponent"] | None = None
    namespace: str = "edgecommons"
    large_fleet_workaround: bool = False
    target_config: MetricTarget = field(default_factory=MetricTarget)


class FileLogging(Settings, frozen=True):
    enabled: bool = False
    file_path: str | None = None
    max_file_size: str = "10MB"
    backup_count: Annotated[int, Meta(ge=0)] = 5

    def __post_init__(self) -> None:
        size_bytes(self.max_file_size)
        if self.enabled and not self.file_path:
            raise ValueError("the key `filePath` is missing")


class Logging(Settings, frozen=True):
    level: Level = "INFO"
    loggers: dict[str, Level] = {}
    file_logging: FileLogging = field(default_factory=FileLogging)
    publish: dict[str, Any] = {}
    global_control: bool = False  # ours is the only log in the process, whatever this says
    rust_format: str | None = field(default=None, name="rust_format")
    python_format: str | None = field(default=None, name="python_format")
    java_format: str | None = field(default=None, name="java_format")
    ts_format: str | None = field(default=None, name="ts_format")


class HealthBlock(Settings, frozen=True):
    enabled: bool | None = None
    port: Port = 8081
    liveness_path: UrlPath = "/livez"
    readiness_path: UrlPath = "/readyz"
    startup_path: UrlPath = "/startupz"


class Hierarchy(Settings, frozen=True):
    levels: tuple[str, ...] = ("device",)


class Topic(Settings, frozen=True):
    include_root: bool = False


class Streaming(Settings, frozen=True):
    streams: list[dict[str, Any]] = []


class ComponentBlock(Settings, frozen=True, forbid_unknown_fields=False):
    token: Annotated[str, Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")] = "telemetry-processor"
    shared: dict[str, Any] = field(default_factory=dict, name="global")
    instances: list[dict[str, Any]] = []


class EdgecommonsConfig(Settings, frozen=True):
    component: ComponentBlock
    tags: dict[str, str] = {}
    hierarchy: Hierarchy = field(default_factory=Hierarchy)
    identity: dict[str, str] = {}
    topic: Topic = field(default_factory=Topic)
    messaging: Messaging = field(default_factory=Messaging)
    heartbeat: HeartbeatBlock = field(default_factory=HeartbeatBlock)
    metric_emission: MetricEmission = field(default_factory=MetricEmission)
    logging: Logging = field(default_factory=Logging)
    health: HealthBlock = field(default_factory=HealthBlock)
    streaming: Streaming = field(default_factory=Streaming)


def read_edgecommons(document: dict[str, Any]) -> EdgecommonsConfig:
    """Raises `ConfigError`, for a setting that we cannot honour as well as for a wrong one."""
    for key, what in (("credentials", "the vault"), ("parameters", "the parameter store")):
        if key in document:
            raise ConfigError(
                key, f"{what} is not supported; remove this block, and write the values in place"
            )
    original = converted(_with_whole_numbers(document), EdgecommonsConfig)
    if original.metric_emission.target in ("cloudwatch", "cloudwatchcomponent"):
        raise ConfigError(
            "metricEmission.target", "CloudWatch is not supported; use log, messaging or prometheus"
        )
    if original.logging.publish.get("enabled"):
        raise ConfigError("logging.publish", "the log cannot be published on the bus; set enabled to false")
    metrics = original.metric_emission
    for key, destination in (
        ("heartbeat.destination", original.heartbeat.destination),
        (
            "metricEmission.targetConfig.destination",
            metrics.target == "messaging" and metrics.target_config.destination,
        ),
    ):
        if destination == "northbound" and original.messaging.northbound is None:
            raise ConfigError(key, NO_NORTHBOUND)
    return original


def idle_settings(original: EdgecommonsConfig) -> dict[str, str]:
    """The logging and metric settings that are given but can have no effect, each with the reason."""
    settings, target = original.logging, original.metric_emission.target_config
    other_language = "edgecommons reads rust_format alone, and so do we"
    candidates = [
        ("logging.python_format", settings.python_format, other_language),
        ("logging.java_format", settings.java_format, other_language),
        ("logging.ts_format", settings.ts_format, other_language),
        ("metricEmission.targetConfig.intervalSecs", target.interval_secs, "it belongs to CloudWatch"),
        ("metricEmission.targetConfig.buffer", target.buffer, "it belongs to CloudWatch"),
        *(
            (f"logging.loggers.{name}", not is_our_logger(name), "our loggers' names start with headrace")
            for name in settings.loggers
        ),
    ]
    return {key: reason for key, given, reason in candidates if given}


def is_our_logger(name: str) -> bool:
    return name.partition(".")[0] == "headrace"


def size_bytes(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a size; write a number and KB, MB or GB")
    return int(match[1]) << 10 * ("", "K", "M", "G").index(match[2].upper())


def _with_whole_numbers(data: Any) -> Any:
    """Greengrass deployments write 256 as 256.0."""
    if isinstance(data, dict):
        return {key: item if key in _USERS_DATA else _with_whole_numbers(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_with_whole_numbers(item) for item in data]
    return int(data) if isinstance(data, float) and data.is_integer() else data
