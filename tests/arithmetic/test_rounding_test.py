"""The rounding test and the tensor cores' GEMV, against the micro-kernel and the oracle."""

import ctypes
import mmap
from dataclasses import replace

import ml_dtypes
import numpy as np
import oracle
import pytest
from oracle.reduction import summed
from seeds import seeds

import emugpu
from emugpu.api.execution import run_arithmetic
from emugpu.backends.cpu import available_isas, chosen_isa
from emugpu.backends.cpu.engine.intervals import enclose
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.dot import matrix_dot
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType

BF16 = ml_dtypes.bfloat16
HOPPER = matrix_dot("hopper", "bf16", "bf16")
DOTS = [HOPPER, replace(HOPPER, adder=replace(HOPPER.adder, terms=8))]
DOTS += [matrix_dot("ampere", "bf16", "bf16")]


def product(src, weights, dot, levels=(), steps=(), first_tile=1, out=None, **options):
    reduction = Reduction(src.shape[-1], levels, first_tile=first_tile)
    arithmetic = Arithmetic(dot, reduction, steps=steps)
    if out is None:
        out = np.empty((*src.shape[:-1], weights.shape[-1]), src.dtype)
    return run_arithmetic(
        "test", lambda *_: arithmetic, src, weights, "h100", None, out=out, **options
    )


def exact_sums(src, weights, dot):
    """An f32 result never takes the rounding test."""
    return product(src, weights, dot, out=np.empty((len(src), weights.shape[1]), np.float32))


def normal(rng, m, k, n):
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)


def outliers(rng, m, k, n):
    return [x * np.where(rng.random(x.shape) < 0.02, 2.0**11, 1) for x in normal(rng, m, k, n)]


def spread(rng, m, k, n):
    return [np.ldexp(x, rng.integers(-12, 12, x.shape)) for x in normal(rng, m, k, n)]


def cancelling(rng, m, k, n):
    """The second half of k takes back the first, but for a few terms."""
    a, b = normal(rng, m, k, n)
    half = k // 2
    a[:, half : 2 * half] = -a[:, :half] * (rng.random((m, half)) < 0.97)
    b[half : 2 * half] = b[:half]
    return a * 64, b


def all_truncated(rng, m, k, n):
    """After one large term, each product is just under the least bit that the unit keeps, or that
    f32 does. The errors are as large as they can be, and all have one sign."""
    a, b = rng.uniform(1.4, 1.414, (m, k)), rng.uniform(1.4, 1.414, (k, n))
    a, b = np.ldexp(a, rng.integers(-14, -9, (m, 1))), np.ldexp(b, -13)
    a[:, 0], a[1::4, ::16], a[2::4, ::17], b[0], b[::16, 1::2] = 1, 1, 1, 1, 1
    a[3::4, 1:] *= -1  # The plain sum falls below a power of two, and the unit's does not.
    return a * rng.choice([1, -1], (m, 1)), b


def positive(rng, m, k, n):
    return [np.abs(x) for x in normal(rng, m, k, n)]


def sparse(rng, m, k, n):
    a, b = normal(rng, m, k, n)
    a[::3, : k // 2], b[:, ::7] = 0, -0.0
    return np.maximum(a, 0), b


def overflowing(rng, m, k, n):
    """The largest significands, whose total with the old sum does not fit int32."""
    a, b = np.full((m, k), 1.9921875), np.full((k, n), 1.9921875)
    a[:, :16] = rng.uniform(0.04, 0.06, (m, min(k, 16)))
    return a, b


KINDS = [normal, outliers, spread, cancelling, all_truncated, positive, sparse, overflowing]


def as_bf16(rng, kind, m, k, n):
    return [np.asarray(x).astype(BF16) for x in kind(rng, m, k, n)]


def aim_at_boundaries(rng, src, weights, dot):
    """Set the last three terms so that some sums land within an f32 ulp or two of a tie between two
    bf16 values: one in each column, or all of a row's."""
    columns = np.arange(weights.shape[1])
    rows = rng.integers(len(src), size=len(columns) if rng.random() < 0.7 else 1)
    src[:, -3:], weights[-3:] = 1, 0
    sums = exact_sums(src, weights, dot)[rows, columns]
    ties = (sums.view(np.uint32) & 0xFFFF0000 | 0x8000) + rng.integers(-2, 3, len(columns))
    missing = np.where(sums == 0, 0, ties.astype(np.uint32).view(np.float32) - sums)
    for term in (-3, -2, -1):
        weights[term] = missing
        missing -= weights[term].astype(np.float32)


def in_some_layout(rng, x):
    spaced = np.repeat(x, 2, -1)[..., ::2]
    backwards = x[::-1, ::-1].copy()[::-1, ::-1]
    return [x, x, x.T.copy().T, x.T.copy().T, spaced, backwards][rng.integers(6)]


def spoil(rng, x):
    """Put in a value that is at the edge of the fast kernels' range, or past it."""
    limits = ml_dtypes.finfo(x.dtype)
    values = [np.inf, -np.inf, np.nan, limits.smallest_subnormal, limits.max, limits.tiny]
    if x.dtype == BF16:
        values += [2.0**-40, 2.0**-41, 2.0**-90, 1.99 * 2.0**31, 2.0**32]
    x[rng.integers(x.shape[0]), rng.integers(x.shape[1])] = values[rng.integers(len(values))]


def some_order(rng):
    split = Level(parts=int(rng.integers(2, 6)), chunk=int(rng.choice([8, 32, 64])))
    orders = [(), (), (), (split,), (replace(split, stored_as=DType.BF16),)]
    orders += [(Level(parts=3, multiple=8), split)]
    return orders[rng.integers(len(orders))], int(rng.choice([1, 1, 32, 64]))


@pytest.mark.parametrize("seed", seeds(48, 1000))
def test_sums_at_rounding_boundaries(seed, cpu_paths):
    rng = np.random.default_rng(seed)
    m, n = rng.choice([3, 5, 32, 45]), rng.choice([16, 33, 150])
    k, dot = rng.choice([4, 32, 77, 200, 520]), DOTS[rng.integers(len(DOTS))]
    src, weights = as_bf16(rng, KINDS[seed % len(KINDS)], m, k, n)
    aim_at_boundaries(rng, src, weights, dot)
    if rng.random() < 0.25:
        spoil(rng, (src, weights)[rng.integers(2)])
    if rng.random() < 0.3:
        src, weights = weights.T, src.T
    wanted = exact_sums(src, weights, dot).astype(BF16)
    src, weights = in_some_layout(rng, src), in_some_layout(rng, weights)
    for label in cpu_paths(threads=(1, 3)):
        out = in_some_layout(rng, np.zeros_like(wanted))
        oracle.assert_same_bits(product(src, weights, dot, out=out), wanted, label)


def test_the_aimed_sums_defeat_a_plain_sum(rng):
    src, weights = as_bf16(rng, normal, 1, 512, 200)
    aim_at_boundaries(rng, src, weights, HOPPER)
    plain = (src.astype(np.float64) @ weights.astype(np.float64)).astype(np.float32).astype(BF16)
    assert np.mean(plain != exact_sums(src, weights, HOPPER).astype(BF16)) > 0.2


@pytest.mark.parametrize("seed", seeds(48, 600))
def test_split_k_and_gemvs_match_the_oracle(seed, cpu_paths):
    rng = np.random.default_rng(seed)
    m, n, k = rng.choice([1, 1, 2, 7]), rng.choice([8, 47, 64, 300]), rng.choice([5, 64, 147, 330])
    src, weights = as_bf16(rng, KINDS[seed % len(KINDS)], m, k, n)
    dot, (levels, first_tile) = DOTS[rng.integers(len(DOTS))], some_order(rng)
    if m <= 2 and rng.random() < 0.4:
        dot = replace(dot, factors=("f16", "f16"))
        with np.errstate(over="ignore"):
            src, weights = (x.astype(np.float32).astype(np.float16) for x in (src, weights / 256))
    elif m <= 2 and rng.random() < 0.4:  # The GEMV takes small inputs, up to a point.
        src, weights = (x * BF16(2.0 ** -rng.integers(30, 70)) for x in (src, weights))
    if rng.random() < 0.3:
        spoil(rng, (src, weights)[rng.integers(2)])
    if rng.random() < 0.3:
        src, weights = weights.T, src.T
    as_f32 = src.astype(np.float32), weights.astype(np.float32)
    wanted = summed(*as_f32, dot, levels, {}, None, first_tile=first_tile)
    wanted = wanted if m <= 2 else wanted.astype(BF16)
    src, weights = in_some_layout(rng, src), in_some_layout(rng, weights)
    for label in cpu_paths(threads=(1, 3)):
        got = product(src, weights, dot, levels, first_tile=first_tile, out=np.zeros_like(wanted))
        oracle.assert_same_bits(got, wanted, f"{levels}, {first_tile}, {label}")


def at_the_end_of_memory(x):
    """A copy of x, after which the next page cannot be read."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    next_page = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(next_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize("m", [1, 5])
def test_every_length_of_a_last_vector(rng, cpu_paths, m):
    """The kernels mask their last load, which AddressSanitizer does not check."""
    for size in range(33, 65):
        src, weights = as_bf16(rng, normal, m, size, size)
        wanted = summed(src.astype("f4"), weights.astype("f4"), HOPPER, (), {}, None).astype(BF16)
        src = at_the_end_of_memory(src)
        for stored in (at_the_end_of_memory(weights), at_the_end_of_memory(weights.T).T):
            for label in cpu_paths(threads=(1,)):
                oracle.assert_same_bits(product(src, stored, HOPPER), wanted, f"{size}, {label}")


EPILOGUES = {
    "bias": [Step("add", "bias")],
    "a negative alpha": [Step("mul", alpha=-0.3), Step("add", "bias")],
    "alpha of zero": [Step("mul", alpha=0.0)],
    "an infinite alpha": [Step("mul", alpha=np.inf), Step("add", "bias")],
    "beta": [Step("fused_scale", "dst", alpha=0.7, beta=-2.0)],
    "two roundings": [Step("round_bf16"), Step("sum", "dst", alpha=1.0)],
    "a product for each column": [Step("sub", "bias"), Step("mul_add_zero", "bias")],
    "a fused sum": [Step("fused_sum", "dst", alpha=-3.0)],
    "relu": [Step("add", "bias"), Step("relu")],
    "not monotonic": [Step("add", "bias"), Step("square")],
}


@pytest.mark.parametrize("steps", EPILOGUES.values(), ids=EPILOGUES)
def test_epilogues(rng, cpu_paths, steps):
    """The bias and the old dst cancel most of some sums, which exposes their low bits. Some rows
    and columns leave too much open, so that the micro-kernel takes part of a macro-tile."""
    src, weights = as_bf16(rng, normal, 100, 256, 500)
    src[70:, 128:], weights[128:, 200:260] = -src[70:, :128], weights[:128, 200:260]
    weights[128:, 290:] = weights[:128, 290:]
    src[40:, 128:], weights[5, 100] = -src[40:, :128] * (np.arange(60) % 40 < 35)[:, None], 2.0**60
    sums = exact_sums(src, weights, HOPPER)
    bias, old = (-sums[3]).astype(BF16), (sums * 0.35).astype(BF16)
    with np.errstate(invalid="ignore"):
        wanted = product(src, weights, HOPPER, steps=steps, out=old.astype("f4"), bias=bias)
        wanted = wanted.astype(BF16)
    for label in cpu_paths():
        got = product(src, weights, HOPPER, steps=steps, out=old.copy(), bias=bias)
        oracle.assert_same_bits(got, wanted, label)


def count_enclosed(rng, kind, m, k, n, dot):
    """Check each sum against its interval. Returns the share of the bound that the worst one uses,
    or None on an instruction set with no rounding test."""
    src, weights = as_bf16(rng, kind, m, k, n)
    for x in (src, weights):
        x[np.abs(x) < 2.0**-40] = 0
    ends = enclose(src, weights, dot.unit_fields())
    assert (ends is None) == (not chosen_isa().startswith("avx"))
    if ends is None:
        return None
    (low, high), sums = ends, exact_sums(src, weights, dot)
    assert ((low <= sums) & (sums <= high)).all(), f"{kind.__name__}, k = {k}"
    return np.max(np.abs((sums - low) - (high - sums)) / np.maximum(high - low, 2.0**-126))


@pytest.mark.parametrize("dot", DOTS, ids=["hopper", "8 terms", "ampere"])
def test_the_bound_holds_and_the_worst_data_uses_half_of_it(rng, cpu_paths, dot):
    for label in cpu_paths(threads=(1,)):
        used = [count_enclosed(rng, x, 40, k, 40, dot) for x in KINDS for k in (9, 100, 4000)]
        used += [count_enclosed(rng, x, 8, 2**15, 8, dot) for x in (all_truncated, positive)]
        assert None in used or max(used) > 0.5, label


def test_few_outputs_of_normal_data_are_open(rng):
    ends = enclose(*as_bf16(rng, normal, 128, 1024, 128), HOPPER.unit_fields())
    assert ends is None or np.mean(ends[0].astype(BF16) != ends[1].astype(BF16)) < 0.07


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_holds_in_a_billion_outputs(rng, monkeypatch, kind):
    """Each of the eight kinds of data has 130 million, on the x86 instruction sets in turn."""
    isas = [isa for isa in available_isas() if isa.startswith("avx")] or [chosen_isa()]
    depths = [*rng.integers(1, 100, 117), *rng.integers(100, 600, 6), 4096]
    for turn, k in enumerate(depths):
        monkeypatch.setenv("EMUGPU_ISA", isas[turn % len(isas)])
        count_enclosed(rng, kind, 1024, k, 1024, DOTS[turn // 3 % len(DOTS)])


def test_matmul_gives_the_same_bits_for_inputs_that_only_the_micro_kernel_reads(rng):
    src, weights = (x.astype(np.float16) for x in normal(rng, 1, 4096, 600))
    swapped = weights.astype(weights.dtype.newbyteorder())
    oracle.assert_same_bits(*(emugpu.matmul(src, x, device="h100") for x in (weights, swapped)))
