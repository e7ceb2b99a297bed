"""Every kernel that the recorded cases reach, against a NumPy oracle."""

import math
from functools import partial

import numpy as np
import pytest
from libraries.gemmstone_cases import CASES, arguments
from libraries.gemmstone_oracle import TYPES, outputs
from oracle import assert_same_bits

import emugpu

slow = pytest.mark.slow
SPLIT_COLUMNS = ("swapped", "k0", "wg_k", "k_chunk", "stream_tiles", "stream_slabs")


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
        limits = emugpu.TensorDesc((1,), type_).type.limits
        values = rng.integers(max(limits.min, -999), min(limits.max, 999) + 1, 10007)
    else:
        values = rng.standard_normal(10007) / 4
    array = np.resize(values.astype(TYPES[type_]), math.prod(shape))
    if transposed:
        return array.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    return array.reshape(shape)


def call_of(case, rng):
    src, weights, options = arguments(case, partial(drawn, rng))
    if case["post_op"] == "sum":
        options["out"] = drawn(rng, (*src.shape[:-1], case["n"]), case["dst"])
    return src, weights, options


def check(case, rng, **choices):
    src, weights, options = call_of(case, rng)
    rows, columns = (
        np.unique([0, size - 1, *rng.integers(0, size, count)])
        for size, count in ((case["m"], 2), (case["n"], 6))
    )
    expected = outputs(case, src, weights, options, rows, columns)
    got = emugpu.matmul(src, weights, **options, **choices).reshape(-1, case["m"], case["n"])[-1]
    assert_same_bits(got[rows][:, columns], expected, case)


def shrunk(case):
    """A smaller problem with the same alignments on the same row, or else the case itself."""
    step = math.lcm(128, *(x for x in (case["scale_group"], case["zp_group"]) if 0 < x < case["k"]))
    for most in (1, 8, 32):
        sizes = {x: min(case[x], case[x] % 128 + 128 * most) for x in "mn"}
        k = min(case["k"], case["k"] % step + 2 * step * most)
        sizes |= {x: k for x in ("k", "scale_group", "zp_group") if case[x] == case["k"]}
        small = case | sizes | {"batch": min(case["batch"], 2)}
        src, weights, options = arguments(small)
        try:
            plan = emugpu.plan(src, weights, **options, strategy=row_of(case))
        except emugpu.Unsupported:
            continue
        if plan.selection.route == "gemmstone":
            split = {name: getattr(plan.selection, name) for name in SPLIT_COLUMNS}
            return small | split | {"split": plan.strategy.split}
    return case


def row_of(case):
    return emugpu.Strategy(catalogue_id=case["id"])


ROWS = cheapest(lambda case: case["id"])
SPLITS = [case for case in CASES if case["split"] in ("global", "stream")]


@pytest.mark.parametrize("part", [0, *(pytest.param(x, marks=slow) for x in range(1, 12))])
def test_every_row_that_the_cases_reach(part, rng):
    assert len(ROWS) == 636
    for case in ROWS[part::12]:
        check(case if cost(case) < 400_000 else shrunk(case), rng, strategy=row_of(case))


@slow
def test_atomic_sums_of_every_type_and_epilogue(rng):
    columns = ("split", "dst", "post_op", "bias")
    kinds = cheapest(lambda x: (*map(x.get, columns), x["src"][0], x["scale_group"] == -1), SPLITS)
    for case in kinds:
        if cost(case) < 6_000_000:
            check(case, rng)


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
def test_every_kind_of_split(case, choice, rng):
    check(case, rng, **choice)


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
