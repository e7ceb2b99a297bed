"""Each eltwise and binary algorithm, over all of f32."""

import numpy as np
import oracle
import pytest
from conformance.arrays import F32, LIMITS, SPECIAL, sweep
from conformance.checks import Expectation, agrees, apply_eltwise, slow_on_opencl

import emugpu
from emugpu import Eltwise

# In these no step of the formula cancels, or magnifies the rounding of an earlier one.
WITHIN_4_ULP = {
    alg: Eltwise(alg)
    for alg in ("exp", "log", "tanh", "elu", "logistic", "soft_relu", "logsigmoid")
} | {"pow": Eltwise("pow", 1, 2.4)}
GATED = ["swish", "mish", "gelu_erf", "gelu_tanh"]
EXACT = [
    *(Eltwise(alg) for alg in ("relu", "abs", "square", "round", "sqrt")),
    *(Eltwise(alg) for alg in ("hardsigmoid", "hardswish")),
    Eltwise("relu", 0.1),
    Eltwise("relu", -2, scale=0.3),
    Eltwise("linear", 0.3, -1.7),
    Eltwise("clip", -0.5, 1.5),
    Eltwise("clip_v2", 0, 6),
    Eltwise("bounded_relu", 6),
    Eltwise("hardsigmoid", 0.2, 0.4),
    Eltwise("hardswish", 0.2, 0.4),
]


def assert_accurate(op, x, allowed_ulps=4, **options):
    got, exact = apply_eltwise(op, x, **options), oracle.eltwise_float64(op, x)
    error = oracle.ulps(got, exact)
    worst = np.argmax(error - allowed_ulps)
    assert (error <= allowed_ulps).all(), f"{op}: {error[worst]} ulp at {x[worst]!r}"
    assert (np.signbit(got) == np.signbit(exact))[~np.isnan(exact)].all()


@pytest.mark.parametrize("count", [2**18, pytest.param(2**23, marks=pytest.mark.slow)])
@pytest.mark.parametrize("alg", WITHIN_4_ULP)
def test_within_4_ulp(alg, count):
    assert_accurate(WITHIN_4_ULP[alg], sweep(count))


@pytest.mark.parametrize("alg", GATED)
def test_gated_functions(alg):
    x, op = sweep(2**17), Eltwise(alg)
    is_gelu = alg.startswith("gelu")
    # GELU's 1 + erf cancels for negative x, and the others' gate turns subnormal below -87.
    # There the gate is only as good as its own last places.
    start, gate_error = (0, 2.0**-23) if is_gelu else (-87, 2.0**-148)
    assert_accurate(op, x[(x >= start) | ~np.isfinite(x)], 4 if is_gelu else 5)
    tail = x[np.isfinite(x) & (x < start)]
    error = np.abs(apply_eltwise(op, tail) - oracle.eltwise_float64(op, tail))
    allowed = np.maximum(gate_error * -tail.astype(np.float64), LIMITS.smallest_subnormal)
    assert (error <= allowed + 2.0**-21 * np.abs(oracle.eltwise_float64(op, tail))).all()


@pytest.mark.parametrize("op", [Eltwise("elu", 0.3), Eltwise("soft_relu", -2), Eltwise("swish", 2)])
def test_alpha_is_used(op):
    assert_accurate(op, np.linspace(-20, 20, 5001, dtype=F32))


def test_pow_has_the_special_cases_of_c():
    for exponent in SPECIAL[np.isfinite(SPECIAL)]:
        assert_accurate(Eltwise("pow", 1, float(exponent)), SPECIAL)


def test_pow_stays_accurate_up_to_overflow(rng):
    for exponent in (-1e7, -250, -3, -0.9, 1.1, 7, 254, 1e4):
        x = np.exp(rng.uniform(-88, 88, 20000) / abs(exponent) * min(1, abs(exponent)))
        assert_accurate(Eltwise("pow", -2, exponent), x.astype(F32))


def test_small_powers_of_whole_numbers_are_exact():
    x = np.arange(1, 4096, dtype=F32)
    oracle.assert_same_bits(apply_eltwise(Eltwise("pow", 1, 2), -x), x * x)
    oracle.assert_same_bits(apply_eltwise(Eltwise("pow", 1, 1), -x), -x)
    oracle.assert_same_bits(apply_eltwise(Eltwise("pow", 1, 0.5), x * x), x)


@slow_on_opencl(list(oracle.APPROXIMATE), keep_every=11)
def test_same_bits_everywhere(case, backend, cpu_paths):
    x, op = sweep(2**13), WITHIN_4_ULP.get(case) or Eltwise(case)
    expected = apply_eltwise(op, x, backend=backend)
    for label in cpu_paths(threads=[1]):
        oracle.assert_same_bits(apply_eltwise(op, x), expected, label)
    oracle.assert_same_bits(apply_eltwise(op, x[:500], check=True), expected[:500])


@slow_on_opencl(EXACT)
def test_exact_algorithms(case, backend, cpu_paths):
    x = sweep(2**12)
    nothing = np.empty((1, 0), F32), np.empty((0, x.size), F32)
    call = Expectation(*nothing, bias=x, post_ops=[case], impl="ref_matmul", backend=backend)
    for label in cpu_paths(threads=[1]):
        call.verify(label)


@pytest.mark.parametrize("op", [*EXACT, *WITHIN_4_ULP.values(), *map(Eltwise, GATED)], ids=repr)
def test_an_algorithm_is_one_function_in_every_implementation(op):
    operands = np.ones((1, 1), F32), sweep(2**9)[None]
    for impl in (None, "ref_gemm", "ref_matmul"):
        agrees(*operands, post_ops=[op], impl=impl)


def test_unused_parameters_are_ignored():
    for alg in ("abs", "square", "round", "exp", "tanh", "logistic", "mish", "gelu_erf"):
        plain = apply_eltwise(Eltwise(alg), SPECIAL)
        oracle.assert_same_bits(apply_eltwise(Eltwise(alg, 3, -2), SPECIAL), plain, alg)


@slow_on_opencl([*oracle.BINARY, "prelu"])
def test_two_operand_algorithms_on_every_pair_of_special_values(case, backend, cpu_paths):
    y = SPECIAL[:, None]
    op = emugpu.PRelu(y) if case == "prelu" else emugpu.Binary(case, y)
    nothing = np.empty((y.size, 0), F32), np.empty((0, y.size), F32)
    call = Expectation(*nothing, bias=SPECIAL, post_ops=[op], backend=backend)
    for label in cpu_paths(threads=[1]):
        call.verify(label)
