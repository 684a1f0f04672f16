"""Where another MQTT broker is, and how to log in to it."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from headrace.core.settings import Settings
from headrace.core.tls import client_context


class RemoteTls(Settings, frozen=True):
    """TLS towards a remote broker."""

    ca_file: Annotated[
        str | None, Meta(description="PEM file of the authorities to trust. Unset: the system's own.")
    ] = None
    cert_file: Annotated[str | None, Meta(description="PEM file of our client certificate.")] = None
    key_file: Annotated[str | None, Meta(description="PEM file of its key, if that is separate.")] = None

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("keyFile needs certFile")

    def relative_to(self, folder: Path) -> "RemoteTls":
        files = (self.ca_file, self.cert_file, self.key_file)
        return RemoteTls(*(None if file is None else str(folder / file) for file in files))

    def context(self) -> ssl.SSLContext:
        """Raises OSError if a file cannot be used."""
        context = client_context(self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context


class Remote(Settings, frozen=True, kw_only=True):
    """A remote MQTT broker."""

    host: Annotated[str, Meta(min_length=1, description="The broker's name or address.")]
    port: Annotated[
        Annotated[int, Meta(ge=1, le=65535)] | None,
        Meta(description="The broker's port. Unset: 1883, or 8883 with TLS."),
    ] = None
    tls: Annotated[
        RemoteTls | None,
        Meta(description="Connect with TLS. With `{}`, the system's certificate authorities are trusted."),
    ] = None
    version: Annotated[Literal["5.0", "3.1.1"], Meta(description="The MQTT version to speak.")] = "5.0"
    client_id: Annotated[str, Meta(description="The client id that is used on the remote broker.")] = ""
    username: Annotated[str | None, Meta(description="The user to log in as.")] = None
    password: Annotated[str | None, Meta(description="That user's password.")] = None
    keep_alive_seconds: Annotated[
        int,
        Meta(ge=0, le=65535, description="The longest silence before a ping is sent. With 0, none is sent."),
    ] = 30

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Reads `mqtt://user:password@host:port`, `mqtts://…` or a bare `host:port`."""
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname:
            raise ValueError("an MQTT address is host:port, mqtt://host:port or mqtts://host:port")
        return cls(
            host=parts.hostname,
            port=parts.port,
            tls=RemoteTls() if parts.scheme == "mqtts" else None,
            username=None if parts.username is None else unquote(parts.username),
            password=None if parts.password is None else unquote(parts.password),
        )

    @property
    def tcp_port(self) -> int:
        return self.port or (1883 if self.tls is None else 8883)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.tcp_port}" if ":" in self.host else f"{self.host}:{self.tcp_port}"
