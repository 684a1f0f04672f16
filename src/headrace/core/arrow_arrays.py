"""Arrow arrays, made from buffers. Importing this costs some 25 MiB, so do it late.

`pyarrow.array` would also import pandas where that is installed, which takes 40 MiB more and holds the
GIL for a third of a second.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray

Array = NDArray[Any]


def of_cells(kind: Any, cells: Sequence[Any]) -> Any:
    """`kind` is string, binary, bool, int64 or float64, and each cell is None or a value of it."""
    nulls = cells.count(None)
    if nulls == len(cells):
        return arrow.nulls(nulls, kind)
    if kind == arrow.string():
        return strings(cells)
    is_valid = np.array([cell is not None for cell in cells]) if nulls else None
    if kind == arrow.binary():
        return _variable_width(kind, [cell or b"" for cell in cells], is_valid)
    filled = [0 if cell is None else cell for cell in cells] if nulls else cells
    if kind == arrow.bool_():
        bits = np.packbits(np.array(filled, np.bool_), bitorder="little")
        return arrow.Array.from_buffers(kind, len(cells), [_validity(is_valid), arrow.py_buffer(bits)])
    return fixed_width(kind, np.array(filled, np.int64 if kind == arrow.int64() else np.float64), is_valid)


def fixed_width(kind: Any, values: Array, is_valid: Array | None = None) -> Any:
    """`values` have the layout of `kind`."""
    buffers = [_validity(is_valid), arrow.py_buffer(np.ascontiguousarray(values))]
    return arrow.Array.from_buffers(kind, len(values), buffers)


def strings(texts: Sequence[str | None]) -> Any:
    encoded = [b"" if text is None else text.encode() for text in texts]
    is_valid = np.array([text is not None for text in texts]) if None in texts else None
    return _variable_width(arrow.string(), encoded, is_valid)


def _variable_width(kind: Any, encoded: list[bytes], is_valid: Array | None) -> Any:
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise OverflowError("a column of text is over 2 GiB")
    data = arrow.py_buffer(offsets.astype(np.int32)), arrow.py_buffer(b"".join(encoded))
    return arrow.Array.from_buffers(kind, len(encoded), [_validity(is_valid), *data])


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
