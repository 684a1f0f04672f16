"""Arrow arrays, made from buffers. Importing this costs some 25 MiB, so do it late.

`pyarrow.array` would also import pandas where that is installed, which takes 40 MiB more.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as arrow

from headrace.twins.history.columns import Array


def fixed_width(kind: Any, values: Array, is_valid: Array | None = None) -> Any:
    """`values` have the layout of `kind`."""
    buffers = [_validity(is_valid), arrow.py_buffer(np.ascontiguousarray(values))]
    return arrow.Array.from_buffers(kind, len(values), buffers)


def strings(texts: Sequence[str | None]) -> Any:
    encoded = [b"" if text is None else text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise OverflowError("a column of text is over 2 GiB")
    validity = _validity(np.array([text is not None for text in texts], np.bool_))
    buffers = [validity, arrow.py_buffer(offsets.astype(np.int32)), arrow.py_buffer(b"".join(encoded))]
    return arrow.Array.from_buffers(arrow.string(), len(texts), buffers)


def labelled(indexes: Array, labels: Sequence[str | None]) -> Any:
    """A dictionary column, in which each row has the label at its index."""
    distinct = [label for label in dict.fromkeys(labels) if label is not None]
    code_of: dict[str | None, int] = {label: code for code, label in enumerate(distinct)}
    codes = np.array([code_of.get(label, 0) for label in labels], np.int32).take(indexes)
    is_valid = np.array([label is not None for label in labels]).take(indexes) if None in labels else None
    return arrow.DictionaryArray.from_arrays(
        fixed_width(arrow.int32(), codes, is_valid), strings(distinct), safe=False
    )


def _validity(is_valid: Array | None) -> Any:
    if is_valid is None or is_valid.all():
        return None
    return arrow.py_buffer(np.packbits(is_valid, bitorder="little"))
