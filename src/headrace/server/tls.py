"""A listener's certificates, and whether their files have changed."""

import ssl
from pathlib import Path

from headrace.core.settings import ConfigError
from headrace.wires.listener import ListenerTls


def tls_context(wire: str, tls: ListenerTls, folder: Path) -> ssl.SSLContext:
    def key_password() -> str:  # without it, OpenSSL would ask at the terminal
        if tls.key_password is None:
            raise ConfigError(f"{wire}.tls", f"{tls.key} is encrypted; give keyPassword")
        return tls.key_password

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    files = f"{tls.cert} with {tls.key}"
    try:
        context.load_cert_chain(folder / tls.cert, folder / tls.key, key_password)
        if tls.client_ca is not None:
            files = tls.client_ca
            context.load_verify_locations(folder / tls.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED if tls.require_client_cert else ssl.CERT_OPTIONAL
    except OSError as error:
        raise ConfigError(f"{wire}.tls", f"cannot load {files}: {error}") from None
    return context


def fingerprint(tls: ListenerTls, folder: Path) -> list[object]:
    """It differs once a file has been written or replaced."""
    marks: list[object] = []
    for name in filter(None, (tls.cert, tls.key, tls.client_ca)):
        try:
            status = (folder / name).stat()
            marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
        except OSError:
            marks.append(None)
    return marks
