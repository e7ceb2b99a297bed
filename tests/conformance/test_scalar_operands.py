"""A scalar scale or zero point is an operand, so one plan serves all of its values."""

import pickle

import numpy as np
import oracle
import pytest
from conformance.arrays import F16, F32, S8, U8, random
from oracle import assert_same_bits

import emugpu
from emugpu.api.execution import prepare

CALLS = {
    "alpha": lambda x: {"output_scale": x},
    "alpha and beta": lambda x: {"output_scale": x, "post_ops": [emugpu.Sum(0.5)]},
    "both scales": lambda x: {"scales": {"src": x, "weights": 0.3}},
    "both scales and a bias": lambda x: {"scales": {"src": x, "weights": x}, "bias": np.ones(24)},
    "dst": lambda x: {"scales": {"dst": x}},
}
VALUES = [0.7, -1.3, 1.0001, 1e-30, 300.0]


@pytest.mark.parametrize("device", ["uhd-630", "h100", "arc-b580"])
@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("call", CALLS)
def test_a_new_scale_needs_no_new_plan_and_gives_its_own_bits(call, dtype, device, rng):
    src, weights, old = (random(rng, shape, dtype) for shape in ((5, 40), (40, 24), (5, 24)))

    def result(value):
        return emugpu.matmul(src, weights, out=old.copy(), device=device, **CALLS[call](value))

    expected = []
    for value in VALUES:
        prepare.cache_clear()
        expected.append(result(value))
    planned = prepare.cache_info().misses
    for value, wanted in zip(VALUES, expected, strict=True):
        assert_same_bits(result(value), wanted)
    assert prepare.cache_info().misses == planned
    assert len({each.tobytes() for each in expected}) == len(VALUES)


@pytest.mark.parametrize("call", CALLS)
def test_each_back_end_reads_the_scales_of_each_call(call, backend, rng):
    src, weights, old = (random(rng, shape, F32) for shape in ((5, 40), (40, 24), (5, 24)))
    for value in VALUES:
        options = CALLS[call](value)
        got = emugpu.matmul(src, weights, out=old.copy(), backend=backend, **options)
        assert_same_bits(got, oracle.matmul(src, weights, out=old.copy(), **options))


def test_values_that_change_the_kernel_still_do(backend, rng):
    src, weights = random(rng, (5, 40), U8), random(rng, (40, 24), S8)
    for value in (3, 0, 32768, 32769, -32767, -32768, 1):
        options = {"zero_points": {"src": value, "dst": value}}
        got = emugpu.matmul(src, weights, backend=backend, **options)
        assert_same_bits(got, oracle.matmul(src, weights, **options))
        fits = value not in (32769, -32768)
        assert emugpu.plan(src, weights, **options).impl == ("nocopy" if fits else "ref_gemm")


def test_a_plan_remembers_its_own_scale(rng):
    src, weights = random(rng, (5, 40), F32), random(rng, (40, 24), F32)
    for value in (0.5, 3.0, 0.0, -0.0):
        plan = emugpu.plan(src, weights, output_scale=value)
        assert_same_bits(plan.run(src, weights), oracle.matmul(src, weights, output_scale=value))
        other = plan.run(src, weights, output_scale=7.0)
        assert_same_bits(other, oracle.matmul(src, weights, output_scale=7.0))


def test_plans_that_differ_only_in_a_scale_share_their_cache_entries(rng):
    src = random(rng, (4, 4), F32)
    emugpu.plan(src, src, output_scale=0.5).run(src, src)
    planned = prepare.cache_info().misses
    for value in VALUES:
        plan = pickle.loads(pickle.dumps(emugpu.plan(src, src, output_scale=value)))
        assert_same_bits(plan.run(src, src), emugpu.gemm(src, src, alpha=value, impl="ref_gemm"))
        assert f"mul(output_scale={value:g})" in str(plan)
    assert prepare.cache_info().misses == planned + 1  # that of gemm


def test_a_verbose_line_has_the_value_of_its_call(capsys, monkeypatch, rng):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    src = random(rng, (4, 4), F32)
    for value in (0.5, 0.25):
        emugpu.matmul(src, src, output_scale=value)
        assert f"attr-oscale:0:{value}," in capsys.readouterr().out
