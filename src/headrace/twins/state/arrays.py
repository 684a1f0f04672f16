"""The NumPy arrays that tables and queries pass around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = NDArray[np.float64]
Indexes: TypeAlias = NDArray[np.integer[Any]]
Rows: TypeAlias = slice | Indexes  # row indexes; a slice always has a start and a stop


def grown(values: NDArray[Any], capacity: int) -> NDArray[Any]:
    """A copy of `values`, padded with zeros to `capacity`."""
    larger = np.zeros(capacity, values.dtype)
    larger[: len(values)] = values
    return larger


def rows_where(rows: Rows, mask: Mask) -> Indexes:
    return mask.nonzero()[0] + rows.start if isinstance(rows, slice) else rows[mask]
