"""Shapes, types and aliasing follow `numpy.matmul`."""

import numpy as np
import oracle
import pytest
from conformance.arrays import F16, F32, LAYOUTS, S8, S32, U8, random
from conformance.checks import IMPLEMENTATIONS, agrees, opencl_is_slow
from oracle import BF16, assert_same_bits

import emugpu
from emugpu import Binary, Sum

SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((5,), (2, 3, 2, 5, 3)),
    ((1,), (1,)),
    ((1, 1), (1, 1)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((2, 1, 4, 5), (3, 5, 3)),
    ((1, 3, 1, 4, 5), (2, 1, 2, 5, 3)),
    ((0,), (0,)),
    ((0, 5), (5, 3)),
    ((4, 5), (5, 0)),
    ((0, 0), (0, 0)),
    ((0, 5), (5,)),
    ((0, 4, 5), (5, 3)),
    ((1, 4, 5), (0, 5, 3)),
    ((2, 4, 0), (0, 3)),
]


def whole_numbers(rng, shape):
    """Values whose products and sums are exact, so NumPy's answer is the only right one."""
    return rng.integers(1, 9, shape).astype(F32)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_like_numpy(shapes, rng):
    src, weights = (whole_numbers(rng, shape) for shape in shapes)
    expected = src @ weights
    for options in ({}, {"impl": "ref_matmul"}, {"check": True}):
        got = emugpu.matmul(src, weights, **options)
        assert_same_bits(got, expected)
        assert type(got) is type(expected)

        out, bias = (np.array(whole_numbers(rng, expected.shape)) for _ in range(2))
        with_sum = expected + out + bias
        assert emugpu.matmul(src, weights, out=out, bias=bias, post_ops=[Sum()], **options) is out
        assert_same_bits(out, with_sum)


@pytest.mark.parametrize("shapes", [SHAPES[0], SHAPES[4], SHAPES[13], SHAPES[17]], ids=str)
def test_vectors_and_empty_arrays_on_every_backend(shapes, rng, backend):
    src, weights = (whole_numbers(rng, shape) for shape in shapes)
    assert_same_bits(emugpu.matmul(src, weights, backend=backend), src @ weights)


def test_attributes_broadcast_against_the_result_of_a_vector_product(rng):
    for pair in (
        (random(rng, (2, 4, 5)), random(rng, 5)),
        (random(rng, 5), random(rng, (2, 5, 4))),
    ):
        agrees(
            *pair,
            bias=random(rng, 4),
            scales={"dst": random(rng, 4)},
            post_ops=[Binary("mul", random(rng, (2, 1)))],
            dropout=emugpu.Dropout(0.5, 1, np.empty((2, 4), U8)),
        )


def test_the_scales_of_a_vector_run_along_k(rng):
    scales = {"src": random(rng, 5), "weights": random(rng, 5)}
    src, weights = random(rng, 5), random(rng, 5)
    expected = oracle.matmul(src * scales["src"], weights * scales["weights"], impl="ref_matmul")
    assert_same_bits(emugpu.matmul(src, weights, scales=scales), expected)


@pytest.mark.parametrize(
    ("src", "weights", "options", "expected"),
    [
        (F32, F32, {}, F32),
        (F16, F16, {}, F16),
        (BF16, BF16, {}, BF16),
        (F16, BF16, {}, F32),
        (F16, F32, {}, F32),
        (F16, S8, {}, F32),
        (S32, S32, {}, F32),
        (U8, S8, {}, S32),
        (S8, U8, {"zero_points": {"src": 3}}, S32),
        (U8, S8, {"scales": {"src": 0.5}}, F32),
        (U8, S8, {"output_scale": 0.5}, F32),
        (U8, S8, {"out": np.zeros((2, 2), U8)}, U8),
        (F32, F32, {"dtype": np.float16}, F16),
        (F32, F32, {"dtype": "int8"}, S8),
    ],
)
def test_the_type_of_the_result(src, weights, options, expected):
    got = emugpu.matmul(np.ones((2, 3), src), np.ones((3, 2), weights), **options)
    assert got.dtype == expected


def test_numbers_lists_and_64_bit_attributes_are_converted(rng):
    pair = random(rng, (2, 3), U8), random(rng, (3, 2), S8)

    def run(real, whole):
        return emugpu.matmul(
            *pair,
            bias=real([0.1, 0.2]),
            output_scale=real(0.3),
            scales={"weights": real([0.7, 0.9])},
            zero_points={"src": whole(3), "weights": whole([1, -2])},
            post_ops=[Binary("add", real([[0.1], [0.6]])), emugpu.PRelu(real(0.1))],
        )

    expected = run(np.float32, np.int32)
    assert_same_bits(run(np.float64, np.int64), expected)
    assert_same_bits(run(lambda x: x, lambda x: x), expected)


def test_read_only_inputs_are_fine_and_no_input_changes(rng):
    arrays = {"src": random(rng, (4, 5)), "weights": random(rng, (5, 3)), "bias": random(rng, 3)}
    copies = {name: array.copy() for name, array in arrays.items()}
    for array in arrays.values():
        array.flags.writeable = False
    agrees(**arrays)
    for name, array in arrays.items():
        assert_same_bits(array, copies[name])


@pytest.mark.parametrize("impl", IMPLEMENTATIONS)
@pytest.mark.parametrize("size", [5, 130])
@opencl_is_slow
def test_out_may_overlap_any_input(impl, size, rng, backend):
    overlaps = {
        "src": lambda x: {"src": x[:-1]},
        "weights": lambda x: {"weights": x[:-1]},
        "both": lambda x: {"src": x[:-1], "weights": x[:-1].T},
        "shifted": lambda x: {"src": x[1:]},
        "reversed": lambda x: {"src": x[:0:-1]},
        "bias": lambda x: {"bias": x[0]},
    }
    for name, overlap in overlaps.items():
        memory = random(rng, (size + 1, size))
        call = {"src": random(rng, (size, size)), "weights": random(rng, (size, size))}
        call |= {
            "bias": random(rng, size),
            "out": memory[:-1],
            "post_ops": [Sum(0.5)],
            "impl": impl,
        }
        call |= overlap(memory)
        expected = oracle.matmul(**call)
        assert_same_bits(emugpu.matmul(**call, backend=backend), expected, name)


@opencl_is_slow
def test_out_may_overlap_a_post_op_operand_or_a_scale(rng, backend):
    pair, out = (random(rng, (70, 9)), random(rng, (9, 70))), random(rng, (70, 70))
    options = {
        "scales": {"weights": out[0]},
        "post_ops": [Binary("add", out), Binary("mul", out.T)],
    }
    expected = oracle.matmul(*pair, **options)
    assert_same_bits(emugpu.matmul(*pair, out=out, backend=backend, **options), expected)


def test_copying_an_overlapped_input_keeps_its_k_block(rng):
    memory = random(rng, (1600, 6))
    src, weights, out = memory.T, random(rng, (1600, 6)), memory[:6]
    expected = oracle.matmul(src, weights)
    assert_same_bits(emugpu.matmul(src, weights, out=out), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["src", "weights"])
def test_an_operand_gives_the_bits_of_its_dense_copy_or_of_its_transposed_one(name, layout, rng):
    """With K above 1024 on a one-EU device, each transpose changes the k block."""
    arrays = {"src": random(rng, (40, 1600)), "weights": random(rng, (1600, 24))}
    device = emugpu.Device(arch="xe_lp", eu_count=1)
    is_transposed = layout == "fortran" or (layout.endswith("transposed") and "other" not in layout)
    results = [
        emugpu.matmul(**arrays | {name: LAYOUTS[key](arrays[name])}, device=device)
        for key in ("dense", "transposed", layout)
    ]
    assert (results[0] != results[1]).any()
    assert_same_bits(results[2], results[is_transposed])
