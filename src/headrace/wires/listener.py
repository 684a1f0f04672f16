"""The settings that every wire's listener has."""

from typing import Annotated, Literal, Self

from msgspec import Meta, structs

from headrace.core.settings import DEFAULT_NAMESPACE, Settings
from headrace.wires.addresses import OFF, parse_address


class ListenerTls(Settings, frozen=True):
    cert: Annotated[str, Meta(description="PEM file of the certificate and its chain.")]
    key: Annotated[str, Meta(description="PEM file of the private key.")]
    key_password: Annotated[str | None, Meta(description="The password of the key, if it is encrypted.")] = (
        None
    )
    client_ca: Annotated[
        str | None, Meta(description="PEM file of the authorities that sign clients' certificates.")
    ] = None
    require_client_cert: Annotated[bool, Meta(description="Refuse clients with no certificate.")] = False
    login: Annotated[
        Literal["any", "certificate", "password"],
        Meta(
            description="`certificate`: a client is whom its certificate names, and a user and password that "
            "it sends are ignored. `password`: a certificate logs nobody in."
        ),
    ] = "any"

    def __post_init__(self) -> None:
        if self.require_client_cert and self.client_ca is None:
            raise ValueError("requireClientCert needs clientCa")
        if self.login == "certificate" and not self.require_client_cert:
            raise ValueError("login: certificate needs requireClientCert")


class NamedListener(Settings, frozen=True):
    """A further listener of a protocol. It has the main listener's other settings, but never its `tls`."""

    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")]
    tls: Annotated[ListenerTls | None, Meta(description="Serve TLS instead of plain TCP.")] = None
    namespace: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The namespace of clients that name none. Unset: the main listener's."),
    ] = None
    connections_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(description="The most open connections on this listener. Unset: as many as on the main one."),
    ] = None

    def __post_init__(self) -> None:
        if self.listen != OFF:
            parse_address(self.listen)


class ListenerConfig(Settings, frozen=True):
    listen: Annotated[str, Meta(description="The address to listen on, as `host:port`, or `off`.")] = OFF
    namespace: Annotated[str, Meta(min_length=1, description="The namespace of clients that name none.")] = (
        DEFAULT_NAMESPACE
    )
    tls: Annotated[ListenerTls | None, Meta(description="Serve TLS instead of plain TCP.")] = None
    connections_max: Annotated[
        int, Meta(gt=0, description="The most open connections. Further ones are closed.")
    ] = 100_000
    connections_per_second_max: Annotated[
        int,
        Meta(
            gt=0, description="The most new connections a second from one address. Further ones are closed."
        ),
    ] = 20_000
    bytes_per_second_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(description="A connection that sends faster is read more slowly. Unset: no limit."),
    ] = None
    listeners: Annotated[
        dict[Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")], NamedListener],
        Meta(max_length=64, description="Listeners besides `listen`, by name."),
    ] = {}

    def __post_init__(self) -> None:
        if self.listen != OFF:
            parse_address(self.listen)

    def by_key(self, wire: str) -> dict[str, Self]:
        """Each listener's whole settings, by its key in the config: `mqtt`, `mqtt.listeners.secure`."""
        return {wire: self} | {
            f"{wire}.listeners.{name}": structs.replace(
                self,
                listen=each.listen,
                tls=each.tls,
                namespace=each.namespace or self.namespace,
                connections_max=each.connections_max or self.connections_max,
                listeners={},
            )
            for name, each in self.listeners.items()
        }


def wire_of(listener_key: str) -> str:
    return listener_key.partition(".")[0]
