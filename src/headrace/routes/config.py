"""The routes of the config file, and the settings that all of them share."""

from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.core.settings import DEFAULT_NAMESPACE, Settings, duration_ms
from headrace.routes.edgecommons import uns
from headrace.routes.edgecommons.site import Site
from headrace.routes.items.keys import Key
from headrace.routes.stages.config import StageConfig
from headrace.routes.targets.config import PublishConfig, TwinConfig

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")]
Engine = Literal["rhai", "lua"]
Destination = Literal["local", "northbound"]
Primary = Annotated[
    list[Annotated[str, Meta(min_length=1)]],
    Meta(
        max_length=1000,
        description="The controller, as instance or component:instance, whose readings go to the default "
        "dataset if several report a signal. Default: the first that reports.",
    ),
]


class RouteConfig(Settings, frozen=True, omit_defaults=True):
    """Messages from some topics, through a pipeline, to one target."""

    id: Annotated[
        str,
        Meta(
            min_length=1,
            max_length=128,
            description="The route's unique name. It must be valid as one level of a topic.",
        ),
    ]
    subscribe: Annotated[
        list[str],
        Meta(min_length=1, description="MQTT topic filters. A message that matches two comes once."),
    ]
    pipeline: Annotated[list[StageConfig], Meta(max_length=64, description="Its stages, in order.")] = []
    target: Annotated[
        str | None, Meta(description="Where the output goes: local, northbound, twin, stream:<name> or none.")
    ] = None
    publish: Annotated[PublishConfig, Meta(description="How the output is addressed.")] = field(
        default_factory=PublishConfig
    )
    twin: Annotated[TwinConfig | None, Meta(description="The mapping of a `twin` target.")] = None
    key: Annotated[
        str | None, Meta(description="The key path or template by which stages keep their state.")
    ] = None
    primary: Primary = []
    partition_by: Annotated[
        str | None,
        Meta(
            description="The key path or template by which a cluster partitions it. Default: its stages' "
            "keys decide."
        ),
    ] = None
    script_engine: Annotated[Engine | None, Meta(description="The language of its scripts.")] = None
    namespace: Annotated[
        str, Meta(min_length=1, description="The namespace in which it reads and writes.")
    ] = DEFAULT_NAMESPACE
    accept_from: Annotated[
        list[str], Meta(description="Routes whose `local` output it reads. Other routes' output is ignored.")
    ] = []
    decode: Annotated[
        Literal["auto", "readings", "cbor", "influx", "senml", "opcua", "text"],
        Meta(description="The payloads' format. `auto` reads JSON and protobuf envelopes."),
    ] = "auto"
    max_queue: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="The most messages that may wait for it. Default: as many as fit in 1 GiB."),
    ] = None
    on_full: Annotated[
        Literal["hold", "drop"],
        Meta(description="Whether a full backlog holds publishers back, or drops what arrives."),
    ] = "hold"
    on_pause: Annotated[
        Literal["hold", "drop"] | None,
        Meta(
            description="Whether a paused route keeps its messages or drops them. Default: as `onFull` does."
        ),
    ] = None
    max_keys: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(
            description="The most keys in each stage. Default: one for each 3 KiB of memory, and at least "
            "250,000."
        ),
    ] = None
    on_max_keys: Annotated[
        Literal["refuse", "evict"],
        Meta(
            description="Whether a key beyond `maxKeys` makes a dead letter, or evicts the key that was "
            "idle longest."
        ),
    ] = "refuse"
    key_idle: Annotated[
        str | None,
        Meta(description="Evict a key's state after this silence. Default: never, if results depend on it."),
    ] = None
    max_dead_letters: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(
            description="The most dead letters to keep. Beyond it the oldest are dropped. Default: all are "
            "kept."
        ),
    ] = None
    dialect: Annotated[
        Literal["headrace", "edgecommons"],
        Meta(
            description="With `edgecommons`, windows go by arrival and ignore quality, as that processor's "
            "do."
        ),
    ] = "headrace"

    def __post_init__(self) -> None:
        if self.id != uns.sanitise(self.id) or self.id in uns.CLASSES:
            raise ValueError(
                f"the id {self.id!r} cannot be a topic level: avoid / \\ + # .. and the names "
                + ", ".join(sorted(uns.CLASSES))
            )
        _check_target(self.target)
        Key(self.key)
        Key(self.partition_by)
        duration_ms(self.key_idle or "0s")


class Defaults(Settings, frozen=True):
    """These settings apply to each route that does not give its own."""

    key: Annotated[
        str | None,
        Meta(
            description="The key path or template of the key. Default: the device, or else the topic, and "
            "the signal."
        ),
    ] = None
    target: Annotated[
        str | None, Meta(description="Where the output goes: local, northbound, twin, stream:<name> or none.")
    ] = None
    primary: Primary = []
    scripts_dir: Annotated[
        str, Meta(description="The folder of script files, relative to the config's folder.")
    ] = "."
    script_engine: Annotated[Engine, Meta(description="The language of scripts.")] = "rhai"

    def __post_init__(self) -> None:
        _check_target(self.target)
        Key(self.key)


class Heartbeat(Settings, frozen=True):
    """The `state` and `cfg` messages, and the `sys` metric."""

    enabled: Annotated[bool, Meta(description="Whether to announce this processor on the bus.")] = False
    interval_secs: Annotated[float, Meta(ge=0.05, description="Time between `state` messages.")] = 5
    destination: Annotated[Destination, Meta(description="The broker that `state` goes to.")] = "local"
    measures: Annotated[
        tuple[Literal["cpu", "memory", "disk", "threads", "files", "fds"], ...],
        Meta(description="What the `sys` metric carries."),
    ] = ("cpu", "memory")


class Metrics(Settings, frozen=True):
    """The `pipeline` and `sys` metrics, in CloudWatch's embedded format."""

    target: Annotated[Literal["off", "log", "messaging"], Meta(description="Where the metrics are sent.")] = (
        "off"
    )
    namespace: Annotated[str, Meta(description="Their CloudWatch namespace.")] = "edgecommons"
    destination: Annotated[Destination, Meta(description="The broker that `messaging` uses.")] = "local"
    interval_secs: Annotated[float, Meta(ge=0.05, description="Time between `pipeline` metrics.")] = 30
    large_fleet_workaround: Annotated[
        bool, Meta(description="Send each metric a second time, with coreName ALL.")
    ] = False


class Component(Settings, frozen=True):
    """How the routes appear on an edgecommons bus."""

    token: Annotated[Name, Meta(description="The component's level in the routes' own topics.")] = (
        "telemetry-processor"
    )
    full_name: Annotated[str, Meta(description="The value of {ComponentFullName}.")] = (
        "com.mbreissi.edgecommons.TelemetryProcessor"
    )
    include_root: Annotated[bool, Meta(description="Put the first hierarchy level in topics.")] = False
    commands: Annotated[bool, Meta(description="Answer command verbs on the bus.")] = True
    announce_config: Annotated[bool, Meta(description="Send `cfg` messages even with no heartbeat.")] = False
    alarm_events: Annotated[
        Literal["json", "protobuf"], Meta(description="How alarms' events are encoded.")
    ] = "json"
    heartbeat: Annotated[Heartbeat, Meta(description="The messages that announce this processor.")] = field(
        default_factory=Heartbeat
    )
    metrics: Annotated[Metrics, Meta(description="Metrics on the bus.")] = field(default_factory=Metrics)


class ProcessorConfig(Settings, frozen=True):
    """The top-level keys that belong to the routes."""

    device: Annotated[
        str, Meta(min_length=1, description="This machine's name, which templates know as {ThingName}.")
    ] = "headrace"
    hierarchy: Annotated[
        tuple[Name, ...],
        Meta(
            min_length=1,
            description="The names of the levels in an envelope's identity. The last one is the device.",
        ),
    ] = ("device",)
    identity: Annotated[
        dict[str, str], Meta(description="This server's value for each level of `hierarchy` except the last.")
    ] = {}
    tags: Annotated[
        dict[Name, str], Meta(description="Variables for templates. They are also sent with announcements.")
    ] = {}
    defaults: Annotated[Defaults, Meta(description="Defaults for routes.")] = field(default_factory=Defaults)
    processor: Annotated[Component, Meta(description="How the routes appear on an edgecommons bus.")] = field(
        default_factory=Component
    )
    flush_on_stop: Annotated[
        bool, Meta(description="Close open time windows on a clean stop, instead of keeping them.")
    ] = False
    routes: Annotated[
        list[RouteConfig],
        Meta(description="The routes, each of which takes messages through a pipeline to a target."),
    ] = []

    def __post_init__(self) -> None:
        ids = [route.id for route in self.routes]
        for names, what in ((ids, "routes have the id"), (self.hierarchy, "hierarchy levels have the name")):
            for name in names:
                if names.count(name) > 1:
                    raise ValueError(f"two {what} {name!r}; rename one")
        if set(self.identity) != set(self.hierarchy[:-1]) or not all(self.identity.values()):
            raise ValueError(
                f"`identity` must give a value for exactly these levels of `hierarchy`: "
                f"{', '.join(self.hierarchy[:-1]) or 'none'} (the last level is always `device`)"
            )

    def site(self) -> Site:
        levels = [(level, self.identity.get(level, self.device)) for level in self.hierarchy]
        own = self.processor
        return Site(self.device, own.token, own.full_name, levels, self.tags, own.include_root)


def _check_target(target: str | None) -> None:
    if target is None or target.lower() in ("local", "northbound", "twin", "none"):
        return
    if not target.startswith("stream:") or target == "stream:":
        raise ValueError(f"{target!r} is not a target; write local, northbound, twin, stream:<name> or none")
