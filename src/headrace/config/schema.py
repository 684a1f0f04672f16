"""The whole config file. Each part declares its own block."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.access.config import AccessConfig
from headrace.broker.config import BrokerConfig
from headrace.config.cluster import ClusterConfig, url_list
from headrace.core.settings import Settings, duration_ms
from headrace.routes.config import ProcessorConfig
from headrace.sinks.config import StreamConfig
from headrace.sources.frames import SourceConfig
from headrace.sources.opcua.config import OpcUaLogin
from headrace.twins.config import TwinsConfig
from headrace.twins.receivers.config import ReceiverConfig
from headrace.twins.rollups.config import RollupConfig, in_feeding_order
from headrace.wires.amqp.config import AmqpConfig
from headrace.wires.http.config import HttpConfig
from headrace.wires.listener import ListenerConfig
from headrace.wires.mqtt.config import BridgeConfig, MqttConfig
from headrace.wires.stomp.config import StompConfig

WIRES = ("mqtt", "amqp", "stomp", "http")


class LoggingConfig(Settings, frozen=True):
    level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="The lowest level that is logged.")
    ] = "info"
    format: Annotated[
        Literal["plain", "json"], Meta(description="Whether each line of the log is text or a JSON object.")
    ] = "plain"


class LimitsConfig(Settings, frozen=True):
    disk_free_mib_min: Annotated[
        int, Meta(ge=0, description="With less free space beside the store, publishers are held back.")
    ] = 256
    memory_mib_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(description="Above this, publishers are held back. By default 80% of the machine or container."),
    ] = None
    link_stall_after: Annotated[
        str,
        Meta(description="A bridge, sink or subscription with no progress for so long raises an alarm."),
    ] = "30s"

    def __post_init__(self) -> None:
        if duration_ms(self.link_stall_after) == 0:
            raise ValueError("linkStallAfter must be above 0")


class Config(ProcessorConfig, frozen=True):
    data: Annotated[str, Meta(min_length=1, description="The folder of the store.")] = "headrace-data"
    postgres: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The URL of a PostgreSQL database, to use instead of the embedded store."),
    ] = None
    nats: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(
            description="The URLs of NATS servers with JetStream, separated by commas. With it, this is a "
            "cluster node."
        ),
    ] = None
    cluster: Annotated[ClusterConfig, Meta(description="This node's part in a cluster.")] = field(
        default_factory=ClusterConfig
    )
    mqtt: Annotated[MqttConfig, Meta(description="The MQTT listener.")] = field(default_factory=MqttConfig)
    amqp: Annotated[AmqpConfig, Meta(description="The AMQP listener.")] = field(default_factory=AmqpConfig)
    stomp: Annotated[StompConfig, Meta(description="The STOMP listener.")] = field(
        default_factory=StompConfig
    )
    http: Annotated[HttpConfig, Meta(description="The HTTP listener.")] = field(default_factory=HttpConfig)
    broker: Annotated[BrokerConfig, Meta(description="Namespaces, and the broker's limits.")] = field(
        default_factory=BrokerConfig
    )
    sources: Annotated[
        list[SourceConfig], Meta(max_length=10_000, description="OPC UA servers and Modbus devices to read.")
    ] = []
    source_logins: Annotated[
        list[OpcUaLogin],
        Meta(max_length=10_000, description="The logins and certificates of stored OPC UA sources."),
    ] = []
    bridges: Annotated[list[BridgeConfig], Meta(description="Links to other MQTT brokers.")] = []
    streams: Annotated[list[StreamConfig], Meta(description="Streams, each with its sink.")] = []
    twins: Annotated[TwinsConfig, Meta(description="The NGSI-LD context broker.")] = field(
        default_factory=TwinsConfig
    )
    rollups: Annotated[
        list[RollupConfig], Meta(max_length=256, description="Totals over groups of twins.")
    ] = []
    receivers: Annotated[
        list[ReceiverConfig],
        Meta(max_length=256, description="The webhooks and people that are told of alarms."),
    ] = []
    access: Annotated[AccessConfig, Meta(description="Users, permissions and outbound calls.")] = field(
        default_factory=AccessConfig
    )
    limits: Annotated[LimitsConfig, Meta(description="Limits on disk and memory.")] = field(
        default_factory=LimitsConfig
    )
    logging: Annotated[LoggingConfig, Meta(description="The log, on standard error.")] = field(
        default_factory=LoggingConfig
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, blocks in (("streams", self.streams), ("bridges", self.bridges), ("sources", self.sources)):
            for name, count in Counter(block.name for block in blocks).items():
                if count > 1:
                    raise ValueError(f"two {key} have the name {name!r}; rename one")
        ids = {"rollups": [one.id for one in self.rollups], "receivers": [one.id for one in self.receivers]}
        for key, names in ids.items():
            for name, count in Counter(names).items():
                if count > 1:
                    raise ValueError(f"two {key} have the id {name!r}; rename one")
        in_feeding_order(self.rollups)

    def nats_urls(self) -> list[str]:
        return url_list(self.nats)

    def wires(self) -> dict[str, ListenerConfig]:
        return {wire: getattr(self, wire) for wire in WIRES}

    def listeners(self) -> dict[str, ListenerConfig]:
        return {key: each for wire, block in self.wires().items() for key, each in block.by_key(wire).items()}
