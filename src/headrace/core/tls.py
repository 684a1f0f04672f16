"""The TLS context of every connection that Headrace opens."""

import ssl
from pathlib import Path


def client_context(ca_file: str | Path | None = None) -> ssl.SSLContext:
    """Checks the chain and the name, against `ca_file` or else the system's authorities."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 sets this flag. It refuses an authority without a key usage extension, which is what
    # `openssl req -x509` makes, as in Mosquitto's manual.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
