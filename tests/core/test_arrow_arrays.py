import subprocess
import sys

import numpy as np
import pyarrow
import pytest

from headrace.core import arrow_arrays


def test_arrays_are_valid_and_keep_nulls_and_text():
    numbers = arrow_arrays.fixed_width(pyarrow.int64(), np.arange(20)[::2], np.arange(10) != 8)
    labels = arrow_arrays.labelled(np.array([3, 1, 0, 2]), ["é", None, "", "é"])
    nulls = arrow_arrays.labelled(np.zeros(2, np.intp), [None])
    for array in (numbers, labels, nulls):
        array.validate(full=True)
    assert numbers.to_pylist() == [0, 2, 4, 6, 8, 10, 12, 14, None, 18]
    assert (labels.to_pylist(), nulls.to_pylist()) == (["é", None, "é", ""], [None, None])


def test_arrays_need_neither_pandas_nor_the_kernels():
    program = """import sys, numpy
from headrace.core import arrow_arrays
arrow_arrays.labelled(numpy.arange(2), ["a", None])
assert not {"pandas", "pyarrow.compute"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pyarrow.string(), ("é", "", "a\0b")),
        (pyarrow.binary(), (b"\xff", b"", b"a")),
        (pyarrow.bool_(), (True, False, True) * 4),
        (pyarrow.int64(), (-(2**63), 0, 2**63 - 1)),
        (pyarrow.float64(), (1.5, 2, float("inf"))),
    ],
)
def test_cells_give_the_array_that_pyarrow_makes_of_them(kind, values):
    for cells in (values, (None, *values, None), (None, None)):
        array = arrow_arrays.of_cells(kind, cells)
        array.validate(full=True)
        assert array.equals(pyarrow.array(cells, kind))


def test_writing_parquet_does_not_import_pandas():
    program = """import io, sys
from headrace.sinks.files.parquet import ParquetWriter
from headrace.sinks.files.tables import TableField, TableSchema
fields = tuple(TableField(kind, kind) for kind in ("string", "long", "double", "bool", "bytes"))
writer = ParquetWriter(io.BytesIO(), TableSchema("Row", fields), "snappy")
writer.write([["a", 1, 1.5, True, b"b"], [None] * 5])
writer.finish()
assert "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
