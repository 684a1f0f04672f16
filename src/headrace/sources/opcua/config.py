"""The settings of an OPC UA source."""

import re
from pathlib import Path
from typing import Annotated, Final, Literal, Self
from urllib.parse import urlsplit

from msgspec import Meta, structs

from headrace.core.settings import ConfigError, Settings, duration_ms
from headrace.sources.config import SIGNALS_MAX, SignalSettings, SourceSettings, check_ids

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
    key_password: Annotated[str | None, Meta(description="If the key is encrypted.")] = None
    policy: Annotated[
        Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"],
        Meta(description="The security policy."),
    ] = "Basic256Sha256"
    mode: Annotated[
        Literal["signAndEncrypt", "sign"], Meta(description="With `sign`, others can read the values.")
    ] = "signAndEncrypt"


class OpcUaSource(SourceSettings, frozen=True, tag="opcua"):
    """Subscribe to the variables of an OPC UA server."""

    url: Annotated[str, Meta(description="Such as `opc.tcp://10.0.0.5:4840`.")]
    browse: Annotated[
        Annotated[str, Meta(min_length=1, max_length=4096)] | None,
        Meta(description="A path or node id. Every variable beneath it is a signal."),
    ] = None
    signals: Annotated[
        list[OpcUaSignal],
        Meta(max_length=SIGNALS_MAX, description="Variables under names of your own, beside those browsed."),
    ] = []
    security: Annotated[OpcUaSecurity | None, Meta(description="Signing and encryption.")] = None
    user: Annotated[str | None, Meta(description="The name to log in with.")] = None
    password: Annotated[str | None, Meta(description="Its password.")] = None
    insecure_login: Annotated[
        bool, Meta(description="Send the password without `security`, to a server that nothing vouches for.")
    ] = False
    gap_max: Annotated[
        str, Meta(description="How much of an outage is read from the server's history; `0s` reads none.")
    ] = "7d"

    def __post_init__(self) -> None:
        super().__post_init__()
        url = urlsplit(self.url)
        if url.scheme != "opc.tcp" or not url.hostname or url.port == 0:
            raise ValueError("url must look like opc.tcp://10.0.0.5:4840")
        if url.username is not None:
            raise ValueError("url cannot hold a login; give `user` and `password`")
        if self.browse is None and not self.signals:
            raise ValueError("give `browse`, `signals` or both; `headrace browse URL` shows what there is")
        if self.password is not None and self.security is None and not self.insecure_login:
            raise ValueError(
                "without `security`, whoever answers at this address could read the password; "
                "add that block, or `insecureLogin: true`"
            )
        duration_ms(self.gap_max)
        check_ids(self.signals)

    @property
    def remote(self) -> str:
        return self.url

    def relative_to(self, folder: Path) -> Self:
        """With absolute paths. Raises `ConfigError`, whose key starts inside this source."""
        if self.security is None:
            return self
        paths = {name: folder / getattr(self.security, name) for name in ("cert", "key", "server_cert")}
        for name, path in paths.items():
            if not path.is_file():
                raise ConfigError(f"security.{name.replace('_c', 'C')}", f"there is no file {path}")
        absolute = {name: str(path.absolute()) for name, path in paths.items()}
        return structs.replace(self, security=structs.replace(self.security, **absolute))
