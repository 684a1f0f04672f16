"""Turns any signal id into an attribute name."""

import hashlib
import re
from functools import lru_cache
from typing import Final

_LENGTH_MAX: Final = 200
_LEGAL: Final = re.compile(r"[^\W\d_]\w*")  # 4.6.2
_ILLEGAL_RUN: Final = re.compile(r"[\W_]+")
_DIGEST_SUFFIX: Final = re.compile(r"__[0-9a-f]{8,}\Z")
# The entity's own members, and names that can only be a GeoProperty or a member of an attribute.
_RESERVED: Final = frozenset(
    {"id", "type", "scope", "createdAt", "modifiedAt", "deletedAt", "expiresAt", "ngsildproof"}
    | {"location", "observationSpace", "operationSpace"}
    | {"observedAt", "unitCode", "datasetId", "instanceId", "valueType", "objectType"}
)


@lru_cache(maxsize=16_384)
def attribute_name(signal_id: str) -> str:
    """A legal id is its own name. Any other gets its letters and digits, then `__` and a digest of it.

    An id that already ends like that gets a digest too, so it cannot take another's name.
    """
    is_legal = len(signal_id) <= _LENGTH_MAX and _LEGAL.fullmatch(signal_id) and signal_id not in _RESERVED
    if is_legal and not _DIGEST_SUFFIX.search(signal_id):
        return signal_id
    readable = _ILLEGAL_RUN.sub("_", signal_id).strip("_")
    if not _LEGAL.fullmatch(readable):
        readable = f"signal_{readable}".rstrip("_")
    digest = hashlib.sha256(signal_id.encode(errors="surrogatepass")).hexdigest()
    # Ids that are cut short all look alike, so there the digest alone must tell them apart.
    return f"{readable[:_LENGTH_MAX]}__{digest[: 32 if len(readable) > _LENGTH_MAX else 8]}"
