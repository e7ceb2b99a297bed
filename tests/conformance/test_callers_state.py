"""No result depends on the caller's floating-point mode, or on what an earlier call saw."""

import copy
import json
import os
import pickle
import subprocess
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from conformance.float_modes import MODES, float_mode, in_each_mode
from oracle import assert_same_bits

import emugpu
from emugpu import DynamicScale, Eltwise, Sum, TensorDesc
from emugpu.api.execution import prepare
from emugpu.problem.quantized import SCHEMES
from emugpu.testing import assert_close, check_kernel

A, B, C = np.random.default_rng(0).standard_normal((3, 32, 32), np.float32)
WIDE = np.random.default_rng(1).standard_normal(32)
TINY = A * np.float32(2**-130)
TINY[:, 0] = 0
IMAGE, FILTERS = A.reshape(4, 16, 16), B[:8, :16].reshape(8, 4, 2, 2)


def _quantized(tensor, scheme):
    quantized = emugpu.quantize(tensor, scheme)
    return quantized.scales, quantized.dequantize(), emugpu.matmul(A, quantized)


def _with_dynamic_scale(weights, mode, dtype):
    scales = np.empty((1, 32), dtype)
    dynamic = {"dst": DynamicScale(scales, mode)}
    return emugpu.matmul(A, weights, dtype="f8_e4m3", scales=dynamic), scales


def _reordered(tensor, type_):
    return [emugpu.reorder(tensor, TensorDesc((32, 32), "f32"), TensorDesc((32, 32), type_))]


def _scaled_on(device):
    options = {"scales": {"src": 0.1, "weights": 0.7, "dst": 0.3}, "bias": WIDE, "device": device}
    plan = emugpu.plan(A, B, **options)
    return emugpu.matmul(A, B, **options), plan.run(A, B, bias=WIDE), plan.predict().seconds


CALLS = {
    **{x: partial(_quantized, B, x) for x in SCHEMES},
    **{f"{x} of subnormals": partial(_quantized, TINY, x) for x in ("mxfp8", "nvfp4", "u8")},
    **{x: partial(_scaled_on, x) for x in ("iris-xe-96", "arc-b580", "h100+cublas")},
    "dynamic mx": partial(_with_dynamic_scale, TINY, "mx", ml_dtypes.float8_e8m0fnu),
    "dynamic fp": partial(_with_dynamic_scale, B, "fp", np.float32),
    "dynamic fp of subnormals": partial(_with_dynamic_scale, TINY, "fp", ml_dtypes.bfloat16),
    "reorder": partial(_reordered, A, "s8"),
    "repeated": lambda: [emugpu.matmul(TINY, B) for _ in range(2)],
    "post-ops": lambda: [
        emugpu.matmul(A, B, out=C.copy(), post_ops=[Sum(0.1), Eltwise("relu", 1e-40, scale=0.7)])
    ],
    "gemm": lambda: [emugpu.gemm(A, B, WIDE, alpha=0.1, beta=0.7)],
    "einsum": lambda: [emugpu.einsum("ij,kj", A, B, output_scale=1e-40)],
    "conv": lambda: [emugpu.conv(IMAGE, FILTERS, WIDE[:8], scales={"src": 0.7})],
}


def results():
    return {name: [np.asarray(x).tobytes() for x in call()] for name, call in CALLS.items()}


@in_each_mode
def test_results_ignore_the_mode(mode):
    expected = results()
    prepare.cache_clear()
    with float_mode(mode):
        got = results()
    assert [name for name in CALLS if got[name] != expected[name]] == []


@pytest.mark.skipif("flush" not in MODES, reason="sets the mode through glibc")
def test_results_ignore_the_mode_in_which_emugpu_was_imported():
    program = """if True:
        import pickle, sys
        from conformance.float_modes import float_mode
        with float_mode("flush"):
            import emugpu.testing, ml_dtypes
            ml_dtypes.finfo(ml_dtypes.bfloat16), ml_dtypes.finfo(ml_dtypes.float8_e8m0fnu)
        from conformance.test_callers_state import results
        pickle.dump(results(), sys.stdout.buffer)
    """
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    got = pickle.loads(subprocess.check_output([sys.executable, "-c", program], env=variables))
    assert [name for name, expected in results().items() if got[name] != expected] == []


@in_each_mode
def test_verdicts_ignore_the_mode(mode):
    right, zeros = emugpu.matmul(TINY, B), np.zeros_like(A)
    with float_mode(mode):
        assert_close(right, TINY, B)
        with pytest.raises(AssertionError, match="out of tolerance"):
            assert_close(zeros, TINY, B, scales={"weights": 2.0**60})
        check_kernel(lambda a, b, out: emugpu.matmul(a, b, out=out), layouts="dense")


@in_each_mode
def test_an_error_restores_the_mode(mode):
    for function in (emugpu.matmul, emugpu.gemm):
        with float_mode(mode), pytest.raises(emugpu.InvalidProblem):
            function(A, B[:5])


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "u4", "s8"])
@pytest.mark.parametrize("passed_on", [lambda x: x, lambda x: x.T, copy.deepcopy])
def test_edits_of_a_quantized_tensor_count(scheme, passed_on):
    ones = np.ones((1, 32), np.float32)
    original = emugpu.quantize(np.full((32, 32), 3.0), scheme, group=(16, 16))
    before = emugpu.matmul(ones, original)
    quantized = passed_on(original)
    assert_same_bits(emugpu.matmul(ones, quantized), before)
    quantized.scales[...] = quantized.scales.astype(np.float32) / 4
    assert_same_bits(emugpu.matmul(ones, quantized), before / 4)
    np.testing.assert_allclose(quantized.dequantize(), 0.75, rtol=1e-6)
    values = quantized.values
    (values.buffer if isinstance(values, emugpu.Packed) else values)[...] = 0
    assert not emugpu.matmul(ones, quantized).any()


def test_edits_of_a_scale_and_of_a_list_of_post_ops_count():
    ones, scale, post_ops = np.ones((2, 2), np.float32), np.array(2, np.float32), []
    options = {"scales": {"src": scale}, "post_ops": post_ops}
    plan = emugpu.plan(ones, ones, **options)
    assert emugpu.matmul(ones, ones, **options)[0, 0] == plan.run(ones, ones, **options)[0, 0] == 4
    scale[...] = 3
    assert emugpu.matmul(ones, ones, **options)[0, 0] == plan.run(ones, ones, **options)[0, 0] == 6
    post_ops.append(Eltwise("square"))
    assert emugpu.matmul(ones, ones, **options)[0, 0] == 36


@pytest.mark.parametrize("in_environment", [False, True])
def test_edits_of_a_device_file_count(tmp_path, monkeypatch, in_environment):
    path, ones = tmp_path / "gpu.json", np.ones((4, 64), np.float16)
    figures = {"format_version": 1, "eu_count": 96, "clock_mhz": 1e3, "memory_gbs": 50}
    monkeypatch.setenv("EMUGPU_DEVICE", str(path) if in_environment else "dg1")
    weights = np.ones((64, 4), np.float16)
    weights[0] = 2048
    for arch, total in (("xe_lp", 2048), ("xe2", 2112)):  # an f16 sum stalls
        path.write_text(json.dumps(figures | {"arch": arch, "cache_kb": 1024}))
        for _ in range(2):
            got = emugpu.matmul(ones, weights, device=None if in_environment else str(path))
            assert got[0, 0] == total


@pytest.mark.parametrize("device", ["h100+cublas", "arc-b580", "iris-xe-96"])
@pytest.mark.parametrize("padded", ["src", "weights", "out"])
def test_a_plan_has_matmuls_bits_on_other_pitches(rng, device, padded):
    shapes = {"src": (16, 2048), "weights": (256, 2048), "out": (16, 256)}
    x, w, out = (
        rng.standard_normal((rows, length + (name == padded))).astype(np.float16)[:, :length]
        for name, (rows, length) in shapes.items()
    )
    plan = emugpu.plan(x.copy(), w.copy().T, device=device)
    expected = emugpu.matmul(x, w.T, out=out, device=device).copy()
    assert_same_bits(plan.run(x, w.T, out=out), expected)


def test_a_plan_has_matmuls_bits_with_scalars_that_its_kernel_declines():
    a, b = np.full((4, 8), 3, np.uint8), np.ones((8, 4), np.int8)
    plan = emugpu.plan(a, b, zero_points={"src": 1})
    assert (plan.run(a, b, zero_points={"src": 70000}) == 8 * (3 - 70000)).all()
    forced = emugpu.plan(a, b, zero_points={"src": 1}, impl=plan.impl)
    with pytest.raises(emugpu.Unsupported, match="nocopy declines"):
        forced.run(a, b, zero_points={"src": 70000})
