"""What a server offers, for `headrace browse`."""

import socket
from pathlib import Path
from typing import Final

from asyncua import ua
from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from headrace.sources.driver import LinkDown
from headrace.sources.opcua.config import OpcUaSecurity, OpcUaSignal, OpcUaSource
from headrace.sources.opcua.connection import (
    MODES,
    described,
    endpoints,
    policy_class,
    server_certificate,
    session,
)
from headrace.sources.opcua.nodes import AddressSpace, NodeNotFound
from headrace.sources.opcua.values import as_json

_CERTIFICATE_DAYS: Final = 3650


async def offered(config: OpcUaSource) -> list[tuple[OpcUaSignal, object]]:
    """Each variable beneath `config.browse`, with its value. Raises `LinkDown`."""
    async with session(config) as client:
        space = AddressSpace(client, await client.get_namespace_array())
        try:
            variables = await space.variables_under(await space.find(config.browse or ""))
        except NodeNotFound as error:
            raise LinkDown(str(error)) from None
        await space.describe(variables)
        values = await space.read_variants([variable.node for variable in variables], ua.AttributeIds.Value)
    return [
        (OpcUaSignal(space.text_of(variable.node), id=variable.id, unit=variable.unit), _shown(value))
        for variable, value in zip(variables, values, strict=True)
    ]


async def trust(config: OpcUaSource, folder: Path) -> tuple[OpcUaSecurity, str]:
    """Make our key and certificate, and save the server's, unless the folder has them.

    Returns the strongest security that the server offers, and its certificate in words.
    """
    offers = {(each.SecurityPolicyUri, each.SecurityMode): each for each in await endpoints(config)}
    cert, key, theirs = (folder / name for name in ("headrace.der", "headrace.key.pem", "server.der"))
    for mode in ("signAndEncrypt", "sign"):
        for policy in ("Aes256Sha256RsaPss", "Aes128Sha256RsaOaep", "Basic256Sha256"):
            if (endpoint := offers.get((policy_class(policy).URI, MODES[mode]))) is not None:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                shown = server_certificate(endpoint)
                if not theirs.exists():
                    theirs.write_bytes(shown.public_bytes(Encoding.DER))
                if not cert.exists():
                    _make_certificate(cert, key)
                return OpcUaSecurity(str(cert), str(key), str(theirs), None, policy, mode), described(shown)
    raise LinkDown("the server offers no security policy that is still considered safe")


def _make_certificate(cert: Path, key: Path) -> None:
    host, private_key = socket.gethostname(), cert_gen.generate_private_key()
    names = [x509.UniformResourceIdentifier(f"urn:{host}:headrace"), x509.DNSName(host)]
    certificate = cert_gen.generate_self_signed_app_certificate(
        private_key, "Headrace", {}, names, [ExtendedKeyUsageOID.CLIENT_AUTH], _CERTIFICATE_DAYS
    )
    key.touch(0o600)
    key.write_bytes(cert_gen.dump_private_key_as_pem(private_key))
    cert.write_bytes(certificate.public_bytes(Encoding.DER))


def _shown(variant: ua.Variant | None) -> object:
    try:
        return as_json(variant)
    except ValueError as error:
        return str(error)
