"""Opens a session, with a server whose certificate is the one that we were told to trust."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from headrace.sources.driver import LinkDown
from headrace.sources.opcua.config import OpcUaSecurity, OpcUaSource

MODES: Final = {"sign": ua.MessageSecurityMode.Sign, "signAndEncrypt": ua.MessageSecurityMode.SignAndEncrypt}

_SESSION_TIMEOUT_MS: Final = (
    60_000  # a killed client's session holds one of the server's few places this long
)
_GOODBYE_S_MAX: Final = 1
_ADVICE: Final = {
    "BadUserAccessDenied": "check `user` and `password`",
    "BadIdentityTokenRejected": "check `user` and `password`",
    "BadIdentityTokenInvalid": "check `user` and `password`",
    "BadSecurityChecksFailed": "have the server trust our certificate",
    "BadCertificateUntrusted": "have the server trust our certificate",
}


@asynccontextmanager
async def session(config: OpcUaSource) -> AsyncIterator[Client]:
    """Whatever fails inside it becomes `LinkDown`."""
    client = _new_client(config)
    try:
        endpoint = _chosen(await endpoints(config), config.security)
        if config.security is not None:
            await _secure(client, config.security, endpoint)
        if config.user is not None:
            client.set_user(config.user)
            client.set_password(config.password or "")
        await client.connect()
        yield client
    except (OSError, ua.UaError) as error:
        raise LinkDown(cause_of(error, config)) from None
    finally:
        with suppress(Exception):
            await asyncio.wait_for(client.disconnect(), _GOODBYE_S_MAX)
        client.disconnect_socket()


async def endpoints(config: OpcUaSource) -> list[ua.EndpointDescription]:
    try:
        return list(await _new_client(config).connect_and_get_server_endpoints())
    except (OSError, ua.UaError) as error:
        raise LinkDown(f"cannot open {config.url}: {cause_of(error, config)}") from None


def cause_of(error: Exception, config: OpcUaSource) -> str:
    if isinstance(error, TimeoutError):
        return f"the server did not answer within {config.timeout}"
    if isinstance(error, ua.UaStatusCodeError):
        name = ua.StatusCode(error.code).name
        return f"the server answered {name}" + (f"; {_ADVICE[name]}" if name in _ADVICE else "")
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or "the connection was closed"


def policy_class(name: str) -> type[security_policies.SecurityPolicy]:
    policy: type[security_policies.SecurityPolicy] = getattr(security_policies, f"SecurityPolicy{name}")
    return policy


def server_certificate(endpoint: ua.EndpointDescription) -> x509.Certificate:
    certificate: x509.Certificate | None = uacrypto.x509_from_der(endpoint.ServerCertificate)
    if certificate is None:
        raise LinkDown("the server shows no certificate")
    return certificate


def described(certificate: x509.Certificate) -> str:
    return f"{certificate.subject.rfc4514_string()}, SHA-256 {certificate.fingerprint(hashes.SHA256()).hex()}"


def _new_client(config: OpcUaSource) -> Client:
    client = Client(config.url, timeout=config.timeout_s, watchdog_intervall=config.timeout_s)
    client.name = client.description = "Headrace"
    client.application_uri = client.product_uri = "urn:headrace"
    client.session_timeout = _SESSION_TIMEOUT_MS
    return client


def _chosen(offered: list[ua.EndpointDescription], security: OpcUaSecurity | None) -> ua.EndpointDescription:
    uri = policy_class("None" if security is None else security.policy).URI
    mode = ua.MessageSecurityMode.None_ if security is None else MODES[security.mode]
    for endpoint in offered:
        if (endpoint.SecurityPolicyUri, endpoint.SecurityMode) == (uri, mode):
            return endpoint
    names = {
        f"{(each.SecurityPolicyUri or '').rpartition('#')[2]} {each.SecurityMode.name}" for each in offered
    }
    raise LinkDown(f"the server takes only {', '.join(sorted(names))}; set `security` to match")


async def _secure(client: Client, security: OpcUaSecurity, endpoint: ua.EndpointDescription) -> None:
    """The channel is keyed to the trusted certificate itself, so no other server can read or answer it."""
    try:
        trusted = await uacrypto.load_certificate(Path(security.server_cert))
        ours = await uacrypto.load_certificate(Path(security.cert))
        names = ours.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        [client.application_uri] = names.get_values_for_type(x509.UniformResourceIdentifier)
        await client.set_security(
            policy_class(security.policy),
            security.cert,
            security.key,
            security.key_password,
            security.server_cert,
            MODES[security.mode],
        )
    except (OSError, ValueError, TypeError, x509.ExtensionNotFound) as error:
        raise LinkDown(f"the files of `security` cannot be used: {error}") from None
    if (shown := server_certificate(endpoint)) != trusted:
        raise LinkDown(f"the server's certificate is not the trusted one; it shows {described(shown)}")
    if not trusted.not_valid_before_utc <= datetime.now(UTC) <= trusted.not_valid_after_utc:
        valid = f"{trusted.not_valid_before_utc:%Y-%m-%d} to {trusted.not_valid_after_utc:%Y-%m-%d}"
        raise LinkDown(f"the server's certificate is valid only from {valid}")
