"""Users' text and numbers in forms that PostgreSQL cannot refuse, since a refused write is fatal.

Text is stored as `bytea`, which takes NUL and sorts by code point whatever the database's locale.
"""

import hashlib
from typing import Final

KEY_PREFIX_BYTES: Final = 480  # an index row holds about 2,700 bytes, and some have four keys

_BIGINT_MAX: Final = 2**63 - 1


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def key_of(text: str) -> bytes:
    """Stands for `text` in an index: the text itself, or if that is long its start and its digest."""
    data = encoded(text)
    return data if len(data) <= KEY_PREFIX_BYTES else data[:KEY_PREFIX_BYTES] + hashlib.sha256(data).digest()


def digest_of(*texts: str) -> bytes:
    """Stands for several texts together, where their order does not matter to any query."""
    digest = hashlib.sha256()
    for data in map(encoded, texts):
        digest.update(b"%d:%b" % (len(data), data))
    return digest.digest()[:20]


def clamped(number: int) -> int:
    """A bound that a client chose, within `bigint`."""
    return max(-_BIGINT_MAX, min(number, _BIGINT_MAX))
