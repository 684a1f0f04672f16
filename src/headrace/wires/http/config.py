"""The `http` block of the config file."""

from typing import Annotated

from msgspec import Meta

from headrace.wires.listener import ListenerConfig


class HttpConfig(ListenerConfig, frozen=True):
    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")] = (
        "127.0.0.1:9090"
    )
    url_bytes_max: Annotated[int, Meta(gt=0, description="A longer URL is refused with 414.")] = 32_768
    header_bytes_max: Annotated[
        int, Meta(gt=0, description="A request whose headers add up to more is refused with 431.")
    ] = 65_536
    body_bytes_max: Annotated[
        int, Meta(gt=0, description="A larger body is refused with 413, and so is a WebSocket message.")
    ] = 16 << 20
    header_timeout_secs: Annotated[
        float, Meta(gt=0, description="How long a client may take to send a request's headers.")
    ] = 20
    idle_timeout_secs: Annotated[
        float,
        Meta(gt=0, description="A connection is closed once the client has been silent for this long."),
    ] = 120

    def websocket_namespace(self, of_listener: str, of_inner_wire: str) -> str:
        """A named listener with a namespace of its own gives it to MQTT and STOMP over WebSocket too."""
        return of_inner_wire if of_listener == self.namespace else of_listener
