"""Which implementation runs, why the earlier ones declined, and which hazards apply."""

import dataclasses

import numpy as np
import pytest
from conformance.arrays import F16, F32, LAYOUTS, S8, S32, U8, random
from conformance.checks import IMPLEMENTATIONS, agrees, hazards, opencl_is_slow
from conformance.problems import NOCOPY_ELTWISE
from oracle import BF16, assert_same_bits
from oracle.dispatch import PRESETS

import emugpu
from emugpu import Binary, Eltwise, Sum, TensorDesc


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def call(src=F32, weights=None, batch=(), weights_batch=None, k=5, **options):
    weights_batch = batch if weights_batch is None else weights_batch
    return {
        "src": ones(*batch, 4, k, dtype=src),
        "weights": ones(*weights_batch, k, 3, dtype=src if weights is None else weights),
        **options,
    }


RELU = Eltwise("relu")
ON_NOCOPY = [
    call(),
    call(F16, bias=ones(4, 1, dtype=F16), output_scale=0.5),
    call(batch=(2, 3), weights_batch=(3,)),
    call(out=ones(4, 3), post_ops=[Sum(2), RELU]),
    call(S8, U8),
    call(U8, zero_points={"src": 32768, "weights": -32767, "dst": 2**30}),
    call(U8, zero_points={"dst": [[1], [2], [3], [4]]}),
    *(call(post_ops=[Eltwise(alg, 0, 1)]) for alg in NOCOPY_ELTWISE),
]
# Each with a pattern that the reason of the last implementation to decline must match.
ON_REF_GEMM = [
    ("bf16", call(BF16)),
    ("bf16", call(BF16, dtype=F32, bias=ones(3))),
    ("s8", call(U8, dtype=S8)),
    ("(?i)k", call(k=0)),
    ("bias", call(bias=ones(4, 3))),
    ("bias", call(U8, bias=ones(3, dtype=S32))),
    ("gelu_tanh", call(post_ops=[Eltwise("gelu_tanh")])),
    ("hardsigmoid", call(post_ops=[Eltwise("hardsigmoid")])),
    ("zero.point", call(U8, zero_points={"src": -32768})),
    ("zero.point", call(U8, zero_points={"weights": 32769})),
]
ON_REF_MATMUL = [
    ("f16", call(F16, dtype=F32)),
    ("s8", call(F32, S8)),
    ("s32", call(S32)),
    ("bias", call(F16, bias=ones(3))),
    ("rank|dim", call(batch=(2, 1, 2))),
    ("rank|dim", call(BF16, batch=(2, 2))),
    ("broadcast|batch", call(BF16, batch=(2,), weights_batch=())),
    ("scale", call(scales={"weights": 0.5})),
    ("scale", call(output_scale=[1, 2, 3])),
    ("zero.point", call(zero_points={"src": 1})),
    ("zero.point", call(U8, zero_points={"weights": [1, 2, 3]})),
    ("zero.point", call(U8, dtype=S8, zero_points={"dst": [1, 2, 3]})),
    ("dropout", call(dropout=emugpu.Dropout(0.5, 1))),
    ("post-op", call(post_ops=[Binary("add", 1)])),
    ("post-op", call(post_ops=[emugpu.PRelu(0.5)])),
    ("post-op", call(post_ops=[RELU, RELU])),
    ("post-op", call(out=ones(4, 3), post_ops=[RELU, Sum()])),
    ("(?i)sum", call(U8, out=ones(4, 3, dtype=S32), post_ops=[Sum(1, zero_point=2)])),
]


@pytest.mark.parametrize(
    ("impl", "cause", "arguments"),
    [("nocopy", None, arguments) for arguments in ON_NOCOPY]
    + [("ref_gemm", *row) for row in ON_REF_GEMM]
    + [("ref_matmul", *row) for row in ON_REF_MATMUL],
)
def test_the_first_to_accept_runs_it(impl, cause, arguments):
    plan = emugpu.plan(**arguments)
    earlier = IMPLEMENTATIONS[: IMPLEMENTATIONS.index(impl)]
    assert (plan.impl, tuple(plan.declined)) == (impl, earlier)
    for name in earlier:
        with pytest.raises(
            emugpu.Unsupported, match=cause if name == earlier[-1] else None
        ) as error:
            emugpu.matmul(**arguments, impl=name)
        assert plan.declined[name] in str(error.value)
    agrees(**arguments)
    agrees(**arguments, impl="ref_matmul")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_never_decide(layout):
    for dtype, impl in ((F32, "nocopy"), (BF16, "ref_gemm")):
        arrays = call(dtype, batch=(2,), out=ones(2, 4, 3, dtype=dtype), bias=ones(3, dtype=dtype))
        assert emugpu.plan(**{k: LAYOUTS[layout](v) for k, v in arrays.items()}).impl == impl


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_a_plain_list_as_the_bias_keeps_a_problem_on_nocopy(dtype):
    assert emugpu.plan(**call(dtype, bias=[1, 2.5, 3])).impl == "nocopy"


def test_nocopy_needs_its_scale_and_input_zero_points_fixed():
    point = TensorDesc((1,), "s32")
    assert emugpu.plan(**call(output_scale=TensorDesc((1,), F32))).impl == "ref_gemm"
    assert emugpu.plan(**call(U8, zero_points={"src": point})).impl == "ref_gemm"
    assert emugpu.plan(**call(U8, zero_points={"dst": point})).impl == "nocopy"


@pytest.mark.parametrize("device", PRESETS)
def test_each_preset_has_its_own_k_blocks(device, rng):
    agrees(random(rng, (60, 1600)), random(rng, (500, 1600)).T, device=device)


def test_the_environment_names_the_default_device(rng, monkeypatch):
    pair = random(rng, (4, 1100)), random(rng, (1100, 3))
    default, other = agrees(*pair), agrees(*pair, device="h100+onednn-2.3")
    assert (default != other).any()
    monkeypatch.setenv("EMUGPU_DEVICE", "h100+onednn-2.3")
    assert_same_bits(emugpu.matmul(*pair), other)
    assert_same_bits(emugpu.matmul(*pair, device="iris-xe-96"), default)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@opencl_is_slow
def test_of_a_strategy_only_the_k_block_changes_bits(dtype, rng, backend):
    pair = random(rng, (37, 200), dtype), random(rng, (200, 45), dtype)
    base = emugpu.Strategy(unroll_m=32, unroll_n=16, block_k=64)
    expected = agrees(*pair, strategy=base, backend=backend)
    assert_same_bits(
        agrees(*pair, strategy=dataclasses.replace(base, unroll_m=8, unroll_n=5)), expected
    )
    assert (agrees(*pair, strategy=dataclasses.replace(base, block_k=128)) != expected).any()


def padded_bytes(k):
    return {"src": ones(64, 24, dtype=U8)[:, :k], "weights": ones(64, 24, dtype=S8)[:, :k].T}


@pytest.mark.parametrize(
    ("expected", "arguments"),
    [
        (None, call()),
        ("k_tail_leak", padded_bytes(21)),
        (None, padded_bytes(20)),
        (None, padded_bytes(15)),
        (None, padded_bytes(21) | {"device": "uhd-630"}),
        (None, {"src": ones(64, 21, dtype=U8), "weights": ones(64, 21, dtype=S8).T}),
        ("c_offset_with_eltwise", call(U8, zero_points={"dst": 3}, post_ops=[RELU])),
        (None, call(U8, zero_points={"src": 3}, post_ops=[RELU])),
        ("bias_4d", call(batch=(2, 2), bias=np.arange(3, dtype=F32))),
        (None, call(batch=(2, 2), bias=ones(4, 1))),
        (None, call(batch=(2,), bias=ones(3))),
        ("bias_per_batch", call(batch=(2,), bias=np.arange(6, dtype=F32).reshape(2, 1, 3))),
        ("c_offset_mask", call(U8, batch=(2,), zero_points={"dst": [[1], [2], [3], [4]]})),
        (None, call(U8, batch=(2,), zero_points={"dst": 3})),
        ("dst_layout", call(out=ones(3, 4).T)),
    ],
)
def test_hazards_are_named_and_the_result_is_right(expected, arguments):
    plan = emugpu.plan(**arguments)
    assert plan.impl == "nocopy"
    assert hazards(plan) == {expected} - {None}
    assert all(hazard.description in " ".join(str(plan).split()) for hazard in plan.hazards)
    agrees(**arguments)


def test_a_hazard_names_the_release_that_fixed_it():
    (hazard,) = emugpu.plan(**padded_bytes(21)).hazards
    assert "2.6" in hazard.fixed_in


def test_a_descriptor_without_a_unit_stride_is_a_hazard():
    plan = emugpu.plan(TensorDesc((4, 5), F32, strides=(10, 2)), TensorDesc((5, 3), F32))
    assert (plan.impl, hazards(plan)) == ("nocopy", {"no_unit_stride"})
