"""Parts of oneDNN 3.13's planner that random matmuls rarely reach."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same_bits

import emugpu
from emugpu.planning.onednn3 import walks

GRIDS = [(1, 1), (1, 9), (2, 2), (7, 5), (16, 16), (13, 40), (57, 31)]


@pytest.mark.parametrize(("wide", "high"), GRIDS)
@pytest.mark.parametrize(
    ("walk", "parameters"),
    [
        *((walks.hilbert, (m_first, 1)) for m_first in (False, True)),
        *((walks.serpentine, each) for each in ((20, 1.0), (64, 2.0), (32, 0.25))),
    ],
)
def test_a_walk_visits_every_tile_once(walk, parameters, wide, high):
    visited = [walk(number, wide, high, *parameters) for number in range(wide * high)]
    assert sorted(visited) == list(itertools.product(range(wide), range(high)))


def test_an_odd_pitch_changes_the_kernel():
    weights = emugpu.TensorDesc((4096, 4096), "f16", tag="ba")
    dense, odd = (
        emugpu.plan(emugpu.TensorDesc((16, 4096), "f16", (pitch, 1)), weights, device="arc-b580")
        for pitch in (4096, 4097)
    )
    assert dense.strategy.catalogue_id != odd.strategy.catalogue_id


def test_grouped_scales_of_fp8_inputs_round_to_f16():
    src, weights = (np.ones(x, ml_dtypes.float8_e4m3fn) for x in ((16, 256), (256, 64)))
    scales = {"src": np.full((16, 2), 1 + 2**-12, "f4"), "weights": np.ones((2, 64), "f4")}
    assert (emugpu.matmul(src, weights, scales=scales, dtype="f32", device="arc-b580") == 256).all()


def test_s8_by_u4_with_groups_is_modelled():
    described = emugpu.TensorDesc
    plan = emugpu.plan(
        described((16, 512), "s8"),
        described((512, 64), "u4", tag="ba"),
        scales={"src": described((16, 4), "f16"), "weights": described((4, 64), "f16")},
        zero_points={"weights": described((4, 64), "u4")},
        dtype="f16",
        device="arc-b580",
    )
    assert (plan.impl, plan.evidence.level, plan.declined) == ("gemmstone", "modelled", {})


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate": "f16", "impl": "ref_matmul"},
        {"scales": {"src": np.ones((16, 1), "f4")}, "impl": "ref_matmul"},
        {"post_ops": [emugpu.Select(np.ones((16, 48), "f4"), np.ones((16, 48), "u1"))]},
    ],
    ids=["f16 sums", "a scale for each row", "select"],
)
def test_what_the_real_reference_kernel_lacks_is_assumed(options):
    src, weights = np.ones((16, 512), "f2"), np.ones((512, 48), "f2")
    assert emugpu.plan(src, weights, device="arc-b580", **options).evidence.level == "assumed"


ELTWISE = [
    *(("relu",), ("hardsigmoid",), ("hardswish",), ("exp",), ("log",), ("elu", 0.9)),
    *(("logistic",), ("swish", 1.702), ("tanh",), ("soft_relu",), ("mish",), ("gelu_tanh",)),
    *(("gelu_erf",), ("pow", 0.5, 3), ("linear", 0.3, 0.7)),
]


@pytest.mark.parametrize("impl", ["gemmstone", "ref_matmul"])
@pytest.mark.parametrize(
    "choice",
    [
        {"check": True},
        pytest.param({"backend": "opencl"}, marks=[pytest.mark.opencl, pytest.mark.slow]),
    ],
    ids=["checked", "opencl"],
)
def test_eltwise_functions_have_the_same_bits_on_every_back_end(impl, choice, rng):
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 88.8, -104, 3e38]
    values = np.r_[edges, rng.standard_normal(247) * 10.0 ** rng.integers(-3, 2, 247)]
    src, weights = np.ones((1, 1), "f4"), values.astype("f4")[None]
    for each in ELTWISE:
        options = {"device": "arc-b580", "impl": impl, "post_ops": [emugpu.Eltwise(*each)]}
        expected = emugpu.matmul(src, weights, **options)
        assert_same_bits(emugpu.matmul(src, weights, **options, **choice), expected, each)
