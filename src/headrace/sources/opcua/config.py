"""The settings of an OPC UA source."""

import re
from pathlib import Path
from typing import Annotated, Final, Literal, Self
from urllib.parse import urlsplit

from msgspec import Meta, structs

from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError, Settings, duration_ms
from headrace.sources.config import SIGNALS_MAX, Name, SignalSettings, SourceSettings, check_ids

DEFAULT_PORT: Final = 4840
NODE_ID: Final = re.compile(r"(?:ns=\d{1,5};|nsu=[^;]+;)?(?:i=\d{1,10}|[sgb]=.+)", re.DOTALL)


class OpcUaSignal(SignalSettings, frozen=True):
    node: Annotated[
        str,
        Meta(
            min_length=1,
            max_length=4096,
            description="`ns=2;s=Speed`, `nsu=urn:plc;i=7`, or a path such as `Objects/Press/Speed`.",
        ),
    ]


class OpcUaSecurity(Settings, frozen=True):
    """Paths start at the config file's folder. `headrace browse URL --trust FOLDER` makes the files."""

    cert: Annotated[str, Meta(description="Our certificate, in PEM or DER. The server must trust it.")]
    key: Annotated[str, Meta(description="Its private key, in PEM.")]
    server_cert: Annotated[str, Meta(description="The one certificate that the server may show.")]
    key_password: Annotated[str | None, Meta(description="The password of the key, if it is encrypted.")] = (
        None
    )
    policy: Annotated[
        Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"],
        Meta(description="The security policy."),
    ] = "Basic256Sha256"
    mode: Annotated[
        Literal["signAndEncrypt", "sign"], Meta(description="With `sign`, others can read the values.")
    ] = "signAndEncrypt"

    def relative_to(self, folder: Path) -> Self:
        """With absolute paths. Raises `ConfigError`, whose key starts at `security`."""
        paths = {name: folder / getattr(self, name) for name in ("cert", "key", "server_cert")}
        for name, path in paths.items():
            if not path.is_file():
                raise ConfigError(f"security.{name.replace('_c', 'C')}", f"there is no file {path}")
        return structs.replace(self, **{name: str(path.absolute()) for name, path in paths.items()})


Url = Annotated[str, Meta(description="The OPC UA server's address, such as `opc.tcp://10.0.0.5:4840`.")]
Security = Annotated[
    OpcUaSecurity | None, Meta(description="The certificates with which messages are signed and encrypted.")
]
User = Annotated[str | None, Meta(description="The name to log in with.")]
Password = Annotated[str | None, Meta(description="Its password.")]
InsecureLogin = Annotated[
    bool,
    Meta(description="Send the password even without `security`, when the server's identity is not checked."),
]


class OpcUaLogin(Settings, frozen=True):
    """The stored sources of one namespace use it for the server at `url`. The store holds no secret."""

    url: Url
    namespace: Annotated[Name, Meta(description="The namespace whose stored sources may use this login.")] = (
        DEFAULT_NAMESPACE
    )
    security: Security = None
    user: User = None
    password: Password = None
    insecure_login: InsecureLogin = False

    def __post_init__(self) -> None:
        _check_connection(self)


class OpcUaSource(SourceSettings, frozen=True, tag="opcua"):
    """Subscribe to the variables of an OPC UA server."""

    url: Url
    browse: Annotated[
        Annotated[str, Meta(min_length=1, max_length=4096)] | None,
        Meta(description="A path or node id. Every variable beneath it is a signal."),
    ] = None
    signals: Annotated[
        list[OpcUaSignal],
        Meta(max_length=SIGNALS_MAX, description="Variables under names of your own, beside those browsed."),
    ] = []
    security: Security = None
    user: User = None
    password: Password = None
    insecure_login: InsecureLogin = False
    gap_max: Annotated[
        str, Meta(description="How much of an outage is read from the server's history; `0s` reads none.")
    ] = "7d"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_connection(self)
        if self.browse is None and not self.signals:
            raise ValueError("give `browse`, `signals` or both; `headrace browse URL` shows what there is")
        duration_ms(self.gap_max)
        check_ids(self.signals)

    @property
    def remote(self) -> str:
        return self.url

    def relative_to(self, folder: Path) -> Self:
        """With absolute paths. Raises `ConfigError`, whose key starts inside this source."""
        return structs.replace(self, security=self.security and self.security.relative_to(folder))


def host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or DEFAULT_PORT


def _check_connection(settings: OpcUaSource | OpcUaLogin) -> None:
    url = urlsplit(settings.url)
    if url.scheme != "opc.tcp" or not url.hostname or url.port == 0:
        raise ValueError("url must look like opc.tcp://10.0.0.5:4840")
    if url.username is not None:
        raise ValueError("url cannot hold a login; give `user` and `password`")
    if settings.password is not None and settings.security is None and not settings.insecure_login:
        raise ValueError(
            "without `security`, whoever answers at this address could read the password; "
            "add that block, or `insecureLogin: true`"
        )
