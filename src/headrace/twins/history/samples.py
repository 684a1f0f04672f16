"""Instances as a function sees them: a time and a state code each."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from headrace.core.holds import NO_VALUE, state_code
from headrace.twins.history import columns as kinds
from headrace.twins.history import traits
from headrace.twins.history.columns import Array, Columns, unboxed

# The bits of `contents`.
HAS_FRACTION: Final = 1
HAS_NUMBER: Final = 2  # as opposed to text that spells one
HAS_PROPERTY: Final = 4  # as opposed to a relationship

_CONTENTS_OF_KIND: Final = np.full(kinds.NO_VALUE + 1, HAS_PROPERTY, np.uint8)
_CONTENTS_OF_KIND[[kinds.FLOAT, kinds.BOXED_FLOAT, kinds.FLOAT_TEXT]] |= HAS_FRACTION
_CONTENTS_OF_KIND[: kinds.FLOAT_TEXT] |= HAS_NUMBER
_CONTENTS_OF_BYTE: Final = _CONTENTS_OF_KIND.tobytes().ljust(256, b"\0")
_BOOLEANS: Final = {state_code(value): value for value in (False, True)}


class Samples(NamedTuple):
    """One series' samples, in order. A sample that aggregates skip has the code `NO_VALUE`."""

    times: Array
    codes: Array
    contents: Array
    values: dict[int, Any]  # what the codes of text, objects and booleans stand for


def counted(columns: Columns, every_quality: bool = False) -> Columns:
    """The instances that an aggregate counts."""
    left_out = _left_out(columns, every_quality)
    return columns if left_out is None else columns.where(~left_out)


def samples_of(columns: Columns, every_quality: bool = False) -> Samples:
    codes = (columns.numbers + 0.0).view(np.int64)
    contents, values = _CONTENTS_OF_KIND[columns.kinds], {}
    if columns.kinds.max(initial=0) >= kinds.BOOLEAN and (columns.kinds == kinds.BOOLEAN).any():
        values.update(_BOOLEANS)
    if columns.objects is not None:
        is_other = columns.kinds == kinds.OTHER
        others, code_of = columns.objects[is_other].tolist(), {}
        for packed in set(others):
            code_of[packed] = state_code(value := unboxed(packed))
            values[code_of[packed]] = value
        codes[is_other] = list(map(code_of.__getitem__, others))
        contents[columns.traits() & traits.RELATIONSHIP != 0] &= HAS_FRACTION | HAS_NUMBER
    if (left_out := _left_out(columns, every_quality)) is not None:
        codes[left_out], contents[left_out] = NO_VALUE, 0
    return Samples(columns.times, codes, contents, values)


def samples_of_numbers(parts: Sequence[tuple[Array, Array, Array | int]]) -> Samples:
    """From the times, numbers and kinds of chunks in which every instance counts and is a number."""
    times, numbers = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    numbers += 0.0
    # As bytes, since NumPy would first widen each kind to an index.
    every = bytearray().join(
        bytes([own]) * len(own_times) if isinstance(own, int) else own.astype(np.uint8).tobytes()
        for own_times, _, own in parts
    )
    contents = np.frombuffer(every.translate(_CONTENTS_OF_BYTE), np.uint8)
    return Samples(times, numbers.view(np.int64), contents, dict(_BOOLEANS) if kinds.BOOLEAN in every else {})


def joined_samples(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    times, codes, contents = (np.concatenate([part[index] for part in parts]) for index in range(3))
    return Samples(times, codes, contents, {code: each for p in parts for code, each in p.values.items()})


def _left_out(columns: Columns, every_quality: bool) -> Array | None:
    bits = traits.DELETED if every_quality else traits.DELETED | traits.UNUSABLE
    if columns.objects is None and not any(traits.traits_of(shape) & bits for shape in columns.shapes):
        return None
    return np.asarray((columns.traits() & bits != 0) | (columns.kinds == kinds.NO_VALUE))
