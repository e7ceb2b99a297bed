"""The engines of scans, sorts and scattered sums, against NumPy on data that has one answer."""

import ml_dtypes
import numpy as np
import pytest

from emugpu.backends.cpu.engine.line_sorts import SortProgram
from emugpu.backends.cpu.engine.line_sums import ScanProgram, ScatterProgram
from emugpu.planning.aten.scan import plan_cumsum
from emugpu.planning.aten.scatter import plan_index_add
from emugpu.planning.aten.sort import plan_sort, plan_topk
from emugpu.problem.strided import Strided

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES = FLOATS | {"f64": np.float64, "s64": np.int64, "s16": np.int16, "s8": np.int8}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}


def layouts(*arrays):
    return [
        Strided(NAMES[x.dtype], x.shape, tuple(each // x.itemsize for each in x.strides))
        for x in arrays
    ]


def addresses(*arrays):
    return [x.ctypes.data for x in arrays]


@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize("shape", [(1,), (31,), (8001,), (3, 1), (2, 2100), (300, 2, 37)])
def test_scans_of_small_integers(type, shape):
    for dim in range(len(shape)):
        sums = np.random.default_rng(0).integers(-60, 60, shape)
        x = np.diff(sums, axis=dim, prepend=0).astype(FLOATS[type], order="F")
        out = np.empty(shape, x.dtype)
        ScanProgram(plan_cumsum(*layouts(out, x), dim)).run(*addresses(out, x))
        np.testing.assert_array_equal(out.astype(int), sums)


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("length", [1, 5, 32, 33, 700])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_keep_the_first_of_equal_values(type, length, descending):
    numbers = np.random.default_rng(0).integers(-9, 9, (length, 3))
    x = numbers.astype(TYPES[type])
    order = np.argsort(-numbers if descending else numbers, axis=0, kind="stable")
    for k in {1, (length + 1) // 2, length}:
        values, indices = np.empty((k, 3), x.dtype), np.empty((k, 3), np.int64, order="F")
        plan = plan_topk(*layouts(values, indices, x), k, 0, descending, True)
        assert SortProgram(plan).run(*addresses(values, indices, x))
        np.testing.assert_array_equal(values, np.take_along_axis(x, order[:k], 0))
        np.testing.assert_array_equal(np.sort(indices, 0), np.sort(order[:k], 0))
    values, indices = np.empty_like(x), np.empty_like(order)
    plan = plan_sort(*layouts(values, indices, x), 0, descending, stable=True)
    assert SortProgram(plan).run(*addresses(values, indices, x))
    np.testing.assert_array_equal(indices, order)


@pytest.mark.parametrize("type", FLOATS)
def test_indexed_sums_round_each_addition(type):
    rng = np.random.default_rng(0)
    target, source = (rng.standard_normal((5, n)).astype(FLOATS[type]) for n in (7, 20))
    index, expected = rng.integers(7, size=20), target.copy()
    for place, column in enumerate(index):
        expected[:, column] += source[:, place]
    to, at, terms = layouts(target, index, source)
    program = ScatterProgram(plan_index_add(to, 1, at, terms, 1))
    assert program.run(*addresses(target, index, source))
    np.testing.assert_array_equal(target, expected)
    index[3] = 7
    with pytest.raises(IndexError, match="out of range"):
        program.run(*addresses(target, index, source))
