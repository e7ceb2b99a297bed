"""Seeded random calls against the oracle, to the bit."""

import itertools

import numpy as np
import pytest
from conformance import problems
from conformance.arrays import F16, F32, LAYOUTS, S8, S32, TYPES, U8, pick, random, transposed_if
from conformance.checks import IMPLEMENTATIONS, Expectation, agrees, opencl_is_slow, slow_on_opencl

import emugpu
from emugpu.devices.catalogue import stock_kernels

KINDS = {kind.__name__: kind for kind in (problems.nocopy, problems.ref_gemm, problems.anything)}
STOCK_KERNELS = {
    f"{r.arch}-{r.family}-{'NT'[r.transa]}{'NT'[r.transb]}-"
    f"{r.strategy.unroll_m}x{r.strategy.unroll_n}": r
    for r in stock_kernels()
    if r.arch in ("gen9", "xe_lp")
}


def expectation(kind, seed):
    src, weights, options = KINDS[kind](np.random.default_rng(seed))
    return Expectation(src, weights, **options)


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 1000), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_instruction_set_and_checked_mode(kind, seeds, cpu_paths):
    for seed in seeds:
        call = expectation(kind, seed)
        for label in cpu_paths(threads=[2]):
            call.verify(f"seed {seed}, {label}")
        if call.result.size < 2000:
            call.verify(f"seed {seed}, checked", check=True)


@slow_on_opencl([f"{kind}-{seed}" for seed in range(5000, 5015) for kind in KINDS], keep_every=16)
def test_every_backend(case, backend):
    kind, seed = case.split("-")
    expectation(kind, int(seed)).verify(backend=backend)


def stock_call(rng, entry, m, n, k):
    """A problem of column-major size m x n x k, forced on to this entry."""
    bytes_ = pick(rng, [S8, U8]), pick(rng, [S8, U8]), S32
    types = {"f32": [F32] * 3, "f16": [F16] * 3, "int8": bytes_}[entry.family]
    src = transposed_if(entry.transb, random(rng, (n, k), types[0]))
    weights = transposed_if(entry.transa, random(rng, (k, m), types[1]))
    device = (
        "h100+onednn-2.3" if entry.arch == "hopper" else emugpu.Device(arch=entry.arch, eu_count=24)
    )
    options = problems.nocopy_options(rng, (n, m), types[2])
    return Expectation(src, weights, device=device, strategy=entry.strategy, **options)


def test_there_are_64_strategies():
    assert len(STOCK_KERNELS) == 64
    assert sum(entry.selectable for entry in STOCK_KERNELS.values()) == 41


@pytest.mark.parametrize("name", STOCK_KERNELS)
def test_strategy_with_partial_tiles_and_several_k_blocks(name, rng, cpu_paths):
    tile = STOCK_KERNELS[name].strategy
    m, n = (unroll + int(rng.integers(1, unroll)) for unroll in (tile.unroll_m, tile.unroll_n))
    k = (tile.block_k or 1024) + int(rng.integers(1, 100))
    call = stock_call(rng, STOCK_KERNELS[name], m, n, k)
    for label in cpu_paths(threads=[2]):
        call.verify(label)
    call.verify("checked", check=True)


@slow_on_opencl(STOCK_KERNELS)
def test_strategy_around_a_whole_number_of_work_groups(case, backend, rng):
    sizes = (255, 256, 257)
    for m, n in zip(sizes, rng.permutation(sizes).tolist(), strict=True):
        # The same attributes each time, so that OpenCL can keep its kernel.
        attributes = np.random.default_rng(list(case.encode()))
        stock_call(attributes, STOCK_KERNELS[case], m, n, 5).verify(backend=backend)


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK_KERNELS)
def test_strategy_on_cubes(name, rng):
    for size in (255, 256, 257):
        stock_call(rng, STOCK_KERNELS[name], size, size, size).verify()


@pytest.mark.parametrize("src", TYPES)
def test_every_mix_of_types(src, rng, cpu_paths):
    for weights, dst in itertools.product(TYPES.values(), repeat=2):
        operands = random(rng, (7, 19), TYPES[src]), random(rng, (19, 35), weights)
        call = Expectation(*operands, dtype=dst)
        for label in cpu_paths(threads=[1]):
            call.verify(f"{weights} to {dst}, {label}")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("impl", IMPLEMENTATIONS)
def test_every_layout_of_every_operand(impl, layout, rng):
    shapes = {"src": (2, 19, 37), "weights": (2, 37, 41), "out": (2, 19, 41), "bias": (19, 1)}
    for dtype, name in itertools.product((F32, F16), shapes):
        arrays = {key: random(rng, shape, dtype) for key, shape in shapes.items()}
        arrays[name] = LAYOUTS[layout](arrays[name])
        agrees(**arrays, post_ops=[emugpu.Sum(0.5)], impl=impl)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_values_of_every_magnitude(dtype, rng, cpu_paths):
    """Subnormal products, overflowing sums, infinities and NaN."""
    low, high = (-14, 8) if dtype == "f16" else (-75, 64)
    scale = np.exp2(np.linspace(low, high, 40, dtype=F32))
    src, weights = random(rng, (40, 23)) * scale[:, None], random(rng, (23, 40)) * scale
    src[3, 4], src[9, 22], weights[0, 7], weights[4, 30] = np.inf, np.nan, -np.inf, 0
    for impl in (None, "ref_gemm", "ref_matmul"):
        call = Expectation(src.astype(TYPES[dtype]), weights.astype(TYPES[dtype]), impl=impl)
        for label in cpu_paths(threads=[1]):
            call.verify(f"{impl}, {label}")


@opencl_is_slow
def test_the_longest_chain_at_the_highest_rank(rng, backend):
    batch = (2, 1, 2, 1, 1, 2, 1, 1, 2, 1)
    src, weights = random(rng, (*batch, 3, 4)), random(rng, (*batch[::-1], 4, 5))
    operands = [random(rng, pick(rng, [(5,), (3, 1), (*batch, 3, 5)])) for _ in range(32)]
    post_ops = [emugpu.Binary(pick(rng, ["add", "mul", "sub"]), y) for y in operands]
    assert agrees(src, weights, post_ops=post_ops, backend=backend).ndim == 12


def test_every_strategy_of_the_h100(rng):
    """Each serves all four layouts, so one layout of each is drawn."""
    hopper = [entry for entry in stock_kernels() if entry.arch == "hopper"]
    for family, strategy in dict.fromkeys((entry.family, entry.strategy) for entry in hopper):
        layouts = (r for r in hopper if (r.family, r.strategy) == (family, strategy))
        call = stock_call(rng, pick(rng, layouts), 257, 255, 19)
        call.verify(repr(strategy))
        call.verify(f"{strategy!r}, checked", check=True)
    assert hopper
