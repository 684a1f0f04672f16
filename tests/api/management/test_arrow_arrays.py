import subprocess
import sys

import numpy as np
import pyarrow

from headrace.api.management import arrow_arrays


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
from headrace.api.management import arrow_arrays
arrow_arrays.labelled(numpy.arange(2), ["a", None])
assert not {"pandas", "pyarrow.compute"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
