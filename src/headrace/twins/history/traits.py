"""What an instance's shape says about it, as bits, so that many instances are tested at once."""

from functools import lru_cache
from typing import Final

import msgspec

from headrace.core.reading import is_usable
from headrace.twins.model import expiry
from headrace.twins.model.entity import Instance
from headrace.twins.model.jsonld.context import CORE

OBSERVED: Final = 1
UNOBSERVED: Final = 2
DELETED: Final = 4
EXPIRES: Final = 8  # it, or a part of it
UNUSABLE: Final = 16  # its quality is BAD or STALE
EDITED: Final = 32
RELATIONSHIP: Final = 64
OPAQUE: Final = 128  # of a type whose values are never compared or added

_QUALITY: Final = CORE.expand("quality")
_CACHED_SHAPE_BYTES_MAX: Final = 1024


def traits_of(shape: bytes) -> int:
    return _cached_traits(shape) if len(shape) <= _CACHED_SHAPE_BYTES_MAX else _traits(shape)


def quality_in(shape: Instance) -> object:
    qualities = shape.get("attrs", {}).get(_QUALITY)
    return qualities[0].get("value") if qualities else None


def _traits(encoded: bytes) -> int:
    shape = msgspec.json.decode(encoded)
    return (
        (OBSERVED if "observedAt" in shape else UNOBSERVED)
        | DELETED * ("deletedAt" in shape)
        | EXPIRES * (expiry.due(shape) is not None)
        | UNUSABLE * (not is_usable(quality_in(shape)))
        | EDITED * ("modifiedAt" in shape)
        | RELATIONSHIP * (shape["type"] in ("Relationship", "ListRelationship"))
        | OPAQUE * (shape["type"] not in ("Property", "ListProperty"))
    )


_cached_traits: Final = lru_cache(maxsize=4096)(_traits)
