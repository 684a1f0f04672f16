"""The settings that every wire's listener has."""

from typing import Annotated

from msgspec import Meta

from headrace.core.settings import DEFAULT_NAMESPACE, Settings
from headrace.wires.addresses import OFF, parse_address


class ListenerTls(Settings, frozen=True):
    cert: Annotated[str, Meta(description="PEM file of the certificate and its chain.")]
    key: Annotated[str, Meta(description="PEM file of the private key.")]
    key_password: Annotated[str | None, Meta(description="For an encrypted key.")] = None
    client_ca: Annotated[
        str | None, Meta(description="PEM file of the authorities that sign clients' certificates.")
    ] = None
    require_client_cert: Annotated[bool, Meta(description="Refuse clients with no certificate.")] = False

    def __post_init__(self) -> None:
        if self.require_client_cert and self.client_ca is None:
            raise ValueError("requireClientCert needs clientCa")


class ListenerConfig(Settings, frozen=True):
    listen: Annotated[str, Meta(description="`host:port`, or `off`.")] = OFF
    namespace: Annotated[str, Meta(min_length=1, description="The namespace of clients that name none.")] = (
        DEFAULT_NAMESPACE
    )
    tls: Annotated[ListenerTls | None, Meta(description="Serve TLS instead of plain TCP.")] = None
    connections_max: Annotated[int, Meta(gt=0, description="Further connections are closed.")] = 100_000
    connections_per_second_max: Annotated[
        int, Meta(gt=0, description="New connections from one address. Further ones are closed.")
    ] = 20_000
    bytes_per_second_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(description="A connection that sends faster is read more slowly. Unset: no limit."),
    ] = None

    def __post_init__(self) -> None:
        if self.listen != OFF:
            parse_address(self.listen)
