"""The `mqtt` and `bridges` blocks of the config file."""

from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.core.settings import DEFAULT_NAMESPACE, Settings, duration_ms
from headrace.wires.listener import ListenerConfig
from headrace.wires.mqtt.codes import NEVER_EXPIRES, REMAINING_LENGTH_MAX
from headrace.wires.mqtt.remote import Remote
from headrace.wires.mqtt.topics import filter_fault, name_fault


def _check_filter(key: str, text: str) -> None:
    if fault := filter_fault(text):
        raise ValueError(f"{key} {text!r} is not a topic filter: {fault}")


class MqttConfig(ListenerConfig, frozen=True):
    """The MQTT listener. Its limits also hold for MQTT over WebSocket."""

    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")] = (
        "127.0.0.1:1883"
    )
    packet_bytes_max: Annotated[
        int, Meta(ge=128, le=REMAINING_LENGTH_MAX, description="The largest packet that a client may send.")
    ] = 16 << 20
    connect_timeout_seconds: Annotated[
        int, Meta(ge=1, description="How long a new connection may take to log in.")
    ] = 10
    keep_alive_seconds_max: Annotated[
        int,
        Meta(
            ge=0,
            le=65535,
            description="An MQTT 5 client that asks for a longer keep-alive, or none, is given this. 0 "
            "means no limit.",
        ),
    ] = 0
    session_expiry_seconds_max: Annotated[
        int,
        Meta(
            ge=1,
            le=NEVER_EXPIRES,
            description="How long a session is kept offline, at most. Unset: for ever.",
        ),
    ] = NEVER_EXPIRES
    sessions_max: Annotated[
        int, Meta(ge=1, description="The most sessions in a namespace, online or not.")
    ] = 1_000_000
    unread_bytes_max: Annotated[
        int,
        Meta(
            ge=0,
            description="The most QoS 0 bytes that are held for a slow client. Further messages are dropped.",
        ),
    ] = 8 << 20
    subscriptions_max: Annotated[int, Meta(ge=1, description="The most topic filters in one session.")] = (
        10_000
    )
    queued_messages_max: Annotated[
        int,
        Meta(
            ge=1, description="The most messages that wait for one session. Past this the oldest is dropped."
        ),
    ] = 1_000_000
    receive_maximum: Annotated[
        int,
        Meta(
            ge=1,
            le=65535,
            description="The most unconfirmed publishes that an MQTT 5 client may have under way.",
        ),
    ] = 1024
    send_window: Annotated[
        int,
        Meta(
            ge=1,
            le=65535,
            description="The most unacknowledged deliveries to a client that states no Receive Maximum.",
        ),
    ] = 1024
    topic_aliases_max: Annotated[
        int, Meta(ge=0, le=65535, description="The most topic aliases on one connection, in each direction.")
    ] = 64
    refuse_filters: Annotated[
        list[str], Meta(description="Topic filters, such as `#`, that nobody may subscribe to as written.")
    ] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        for text in self.refuse_filters:
            _check_filter("refuseFilters", text)


class BridgeRule(Settings, frozen=True):
    """Topics that cross a bridge: `localPrefix` + `topic` here is `remotePrefix` + `topic` there."""

    topic: Annotated[str, Meta(description="A topic filter.")]
    qos: Annotated[Literal[0, 1, 2], Meta(description="The QoS between the two brokers.")] = 1
    local_prefix: Annotated[str, Meta(description="Levels before the topic here, ending in `/`.")] = ""
    remote_prefix: Annotated[str, Meta(description="Levels before the topic there, ending in `/`.")] = ""
    group: Annotated[
        str, Meta(description="For `in`: subscribe as a member of this shared-subscription group.")
    ] = ""

    def __post_init__(self) -> None:
        _check_filter("topic", self.topic)
        if self.topic.startswith("$share/"):
            raise ValueError("give the filter alone as topic, and the name after $share/ as group")
        for key, prefix in (("localPrefix", self.local_prefix), ("remotePrefix", self.remote_prefix)):
            if prefix and (name_fault(prefix) or not prefix.endswith("/")):
                raise ValueError(f"{key} {prefix!r} must end in / and hold no wildcard")
        if set(self.group) & set("/+#"):
            raise ValueError(f"group {self.group!r} may not hold /, + or #")


class BridgeConfig(Remote, frozen=True, kw_only=True):
    """A link to another MQTT broker."""

    name: Annotated[
        str,
        Meta(
            pattern=r"^[A-Za-z0-9_-]{1,64}$",
            description="The name of the bridge, which also names its queue.",
        ),
    ]
    namespace: Annotated[str, Meta(description="The namespace on this side.")] = DEFAULT_NAMESPACE
    inbound: Annotated[list[BridgeRule], Meta(description="Topics to bring in.")] = field(
        name="in", default_factory=list
    )
    outbound: Annotated[list[BridgeRule], Meta(description="Topics to send out.")] = field(
        name="out", default_factory=list
    )
    clean_start: Annotated[
        bool, Meta(description="Keep no session on the remote broker, and so miss what it gets meanwhile.")
    ] = False
    queued_messages_max: Annotated[
        int, Meta(ge=1, description="The most messages that may wait to go out.")
    ] = 10_000_000
    on_full: Annotated[
        Literal["block", "dropOldest"],
        Meta(description="Whether a full queue holds publishers back, or drops its oldest message."),
    ] = "block"
    retry_seconds_max: Annotated[int, Meta(ge=1, description="The longest pause between attempts.")] = 30
    ack_timeout: Annotated[
        str,
        Meta(description="With no acknowledgement for so long, the bridge reconnects and resends."),
    ] = "10s"
    messages_per_second_max: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="The most messages to send in a second. Unset: as many as the remote broker takes."),
    ] = None

    def __post_init__(self) -> None:
        if duration_ms(self.ack_timeout) == 0:
            raise ValueError("ackTimeout must be above 0")
        if any(rule.group for rule in self.outbound):
            raise ValueError("group belongs to the rules under `in`, not `out`")
