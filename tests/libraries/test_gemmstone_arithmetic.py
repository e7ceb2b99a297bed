"""gemmstone on Xe-LP and on every back end. `tests/clients` compares it with the real oneDNN."""

import math
from functools import partial

import numpy as np
import pytest
from libraries import xe_lp_oracle
from libraries.gemmstone_cases import CASES, arguments
from oracle import assert_same_bits

import emugpu
from emugpu.planning.onednn3.catalogue import catalogue
from emugpu.problem.dtypes import DType

slow = pytest.mark.slow
SPLITS = [case for case in CASES if case["split"] in ("global", "stream")]


def cost(case):
    m, n, k = case["m"], case["n"], case["k"]
    return case["batch"] * (m * n * k / 300 + k * (m + n) + m * n) + 200 * k


def cheapest(kind, cases=CASES):
    found = {}
    for case in sorted((each for each in cases if each["impl"] == "gemmstone"), key=cost):
        found.setdefault(kind(case), case)
    return list(found.values())


def drawn(rng, shape, type_, transposed=False):
    """Random values, which repeat after a prime number of them."""
    if type_[0] in "su":
        limits = DType(type_).limits
        values = rng.integers(max(limits.min, -999), min(limits.max, 999) + 1, 10007)
    else:
        values = rng.standard_normal(10007) / 4
    array = np.resize(values.astype(DType(type_).numpy), math.prod(shape))
    if transposed:
        return array.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    return array.reshape(shape)


def call_of(case, rng):
    src, weights, options = arguments(case, partial(drawn, rng))
    if case["post_op"] == "sum":
        options["out"] = drawn(rng, (*src.shape[:-1], case["n"]), case["dst"])
    return src, weights, options


XE_LP = cheapest(
    lambda case: tuple(case[x] for x in ("id", "split", "dst", "post_op", "acc_mode")),
    [
        case
        for case in CASES
        if case["device"] == "iris-xe-96"
        and case["post_op"] in ("none", "sum")
        and not (case["bias"] or case["scale_group"] or case["zp_group"])
    ],
)


@pytest.mark.parametrize("part", [0, *(pytest.param(x, marks=slow) for x in (1, 2))])
def test_the_kernels_of_xe_lp(part, rng):
    for case in (each for each in XE_LP[part::3] if cost(each) < 2e7):
        src, weights, options = call_of(case, rng)
        last = (-1,) * (src.ndim - 2)
        corner = (*last, slice(-3, None), slice(-6, None))
        old = options["out"][corner].copy() if "out" in options else None
        given = src[last][-3:], weights[last][:, -6:], old
        expected = xe_lp_oracle.result(case, catalogue()[case["id"]], *given)
        assert_same_bits(emugpu.matmul(src, weights, **options)[corner], expected, case)


def kind_of_split(case):
    cut = case["stream_tiles"] > 0 or case["split"] != "stream"
    return case["split"] * cut, case["wg_k"] > 1, case["k_chunk"] > 0


FLOATS = [case for case in CASES if case["src"] in ("f16", "f32") and case["k"] > 64]
EACH_SPLIT = cheapest(kind_of_split, FLOATS)


@pytest.mark.parametrize("case", EACH_SPLIT, ids=lambda case: str(kind_of_split(case)))
@pytest.mark.parametrize(
    "choice",
    [{"check": True}, pytest.param({"backend": "opencl"}, marks=[pytest.mark.opencl, slow])],
    ids=["checked", "opencl"],
)
def test_every_kind_of_split(case, choice):
    def result(**choice):
        src, weights, options = call_of(case, np.random.default_rng(0))
        return emugpu.matmul(src, weights, **options, **choice)

    assert_same_bits(result(**choice), result(), case)


@pytest.mark.parametrize("case", [x for x in EACH_SPLIT if x["split"] != "stream"])
def test_the_model_counts_what_checked_mode_counts(case, rng):
    src, weights, options = call_of(case, rng)
    plan = emugpu.plan(src, weights, **options)
    del options["device"]
    assert plan.predict().counts == plan.count(src, weights, **options)


RACING = cheapest(
    lambda case: case["split"],
    [
        x
        for x in SPLITS
        if x["k"] > 2000
        and x["src"] == x["dst"] == "f32"
        and not x["deterministic"]
        and x["m"] * x["n"] > 16
    ],
)


@pytest.mark.parametrize("case", RACING, ids=lambda case: case["split"])
def test_a_race_seed_picks_another_legal_order_and_deterministic_has_none(case, rng):
    src, weights, options = arguments(case | {"post_op": "none"}, partial(drawn, rng))
    plan = emugpu.plan(src, weights, **options)
    assert plan.varies
    assert any("run to run" in note for note in plan.evidence.notes)
    usual, *seeded = (emugpu.matmul(src, weights, **options, race_seed=x) for x in (None, 1, 2, 1))
    assert len({each.tobytes() for each in (usual, *seeded)}) == 3
    np.testing.assert_allclose(seeded[0], usual, atol=1e-4)

    options["deterministic"] = True
    steady = emugpu.plan(src, weights, **options)
    assert not steady.varies
    assert f"kernel {steady.strategy.catalogue_id}" in str(plan).partition("deterministic")[2]
    assert_same_bits(*(emugpu.matmul(src, weights, **options, race_seed=x) for x in (None, 1)))
