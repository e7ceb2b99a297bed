"""Layouts and GEMM accessors, against values from oneDNN's own code."""

import pytest

from emugpu import InvalidProblem, TensorDesc
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.problem import Problem
from emugpu.problem.tags import RUNTIME


def f32(shape, strides=None):
    return TensorDesc(shape, "f32", strides)


@pytest.mark.parametrize(
    ("tag", "shape", "padded", "strides", "size"),
    [
        ("ab", (3, 5), None, (5, 1), 15),
        ("ba", (3, 5), None, (1, 3), 15),
        ("ba", (1, 5), None, (1, 1), 5),
        ("ba", (3, 1), None, (1, 3), 3),
        ("abc", (2, 3, 5), None, (15, 5, 1), 30),
        ("acb", (2, 3, 5), None, (15, 1, 3), 30),
        ("bac", (2, 3, 5), None, (5, 10, 1), 30),
        ("AB16b16a", (20, 40), (32, 48), (768, 256), 1536),
        ("BA16a64b4a", (70, 100), (128, 128), (4096, 8192), 16384),
    ],
)
def test_tags(tag, shape, padded, strides, size):
    desc = TensorDesc(shape, "f32", tag=tag)
    assert (desc.padded_shape, desc.strides, desc.buffer_size) == (padded or shape, strides, size)


def test_padded_strides_count_the_last_row_whole():
    assert f32((3, 5), (8, 1)).buffer_size == 24


def test_overlapping_strides_are_invalid():
    with pytest.raises(InvalidProblem, match="overlap"):
        f32((3, 5), (4, 1))


def test_strides_outside_a_run_time_dim_are_run_time():
    assert f32((2, None, 5)).strides == (RUNTIME, 5, 1)


@pytest.mark.parametrize(
    ("src", "weights", "dst", "expected"),
    [
        (f32((10, 30)), f32((30, 20)), f32((10, 20)), (20, 10, 30, False, False, 20, 30, 20)),
        (
            f32((10, 30), (1, 10)),
            f32((30, 20), (24, 1)),
            f32((10, 20)),
            (20, 10, 30, False, True, 24, 10, 20),
        ),
        (
            f32((1, 30), (1, 1)),
            f32((30, 20), (1, 30)),
            f32((1, 20)),
            (20, 1, 30, True, False, 30, 1, 20),
        ),
        (f32((10, 30)), f32((30, 1), (1, 30)), f32((10, 1)), (1, 10, 30, True, False, 30, 30, 1)),
        (
            f32((10, 30)),
            f32((30, 20)),
            f32((10, 20), (1, 10)),
            (20, 10, 30, False, False, 20, 30, 10),
        ),
    ],
)
def test_accessors(src, weights, dst, expected):
    gemm = GemmDesc(Problem(src, weights, dst))
    names = ("m", "n", "k", "transa", "transb", "lda", "ldb", "ldc")
    assert tuple(getattr(gemm, name) for name in names) == expected
    assert (gemm.is_batched, gemm.batch, gemm.stride_a(), gemm.bias_type) == (False, 1, 0, None)


def test_batch_accessors_and_types():
    src, weights = TensorDesc((4, 10, 30), "u8"), TensorDesc((1, 30, 20), "s8")
    gemm = GemmDesc(Problem(src, weights, f32((4, 10, 20)), TensorDesc((1, 1, 20), "s32")))
    assert (gemm.batch, gemm.stride_a(), gemm.stride_b(), gemm.stride_c()) == (4, 0, 300, 200)
    assert gemm.stride_c(1) == 0
    types = (gemm.a_type, gemm.b_type, gemm.c_type, gemm.bias_type, gemm.acc_type)
    assert types == ("s8", "u8", "f32", "s32", "s32")


@pytest.mark.parametrize(
    ("bias", "mask"),
    {
        (1, 1): 0, (1, 7): 2, (5, 1): 4, (5, 7): 6,
        (1, 1, 7): 2, (1, 5, 1): 4, (2, 1, 1): 1, (2, 5, 7): 7,
        (1, 1, 1, 7): 0, (1, 1, 5, 1): 4, (1, 3, 1, 1): 8, (2, 3, 5, 7): 13,
    }.items(),
)  # fmt: skip
def test_bias_mask(bias, mask):
    batch = (2, 3)[: len(bias) - 2]
    problem = Problem(f32((*batch, 5, 4)), f32((*batch, 4, 7)), f32((*batch, 5, 7)), f32(bias))
    assert GemmDesc(problem).bias_mask == mask
