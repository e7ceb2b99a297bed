"""Triton's interpreter under `emugpu.triton.emulate`."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conformance.float_modes import float_mode, in_each_mode

import emugpu
from emugpu.api.observers import observing
from emugpu.testing._limits import PlanLog

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

from emugpu.triton._numbers import fused_multiply_add  # noqa: E402
from recorder.triton_kernels import RUNS, Run, result, sha256  # noqa: E402

DATA = Path(__file__).parents[1] / "data"
HASHES = json.loads((DATA / "h100_triton.json").read_text())


@pytest.mark.parametrize("run", [x for x in RUNS if x.style != "attention"], ids=str)
def test_a_kernel_has_the_hash_that_it_has_on_an_h100(run):
    with emugpu.triton.emulate("h100"):
        assert sha256(result(run, "cpu")) == HASHES[str(run)]


@pytest.mark.parametrize("type_", ["f16", "bf16"])
def test_attention_is_nearly_the_cards(type_):
    with emugpu.triton.emulate("h100"):
        got = result(Run(type_, "attention", out=type_), "cpu").float().numpy()
    expected = np.load(DATA / "h100_triton_attention.npz")[type_]
    assert np.mean(got == expected) > 0.995
    assert np.abs(got - expected).max() <= 2.0 ** {"f16": -11, "bf16": -8}[type_]


def test_the_interpreter_is_its_own_again_after_nested_blocks():
    run = Run("f16", tile=32)
    plain = sha256(result(run, "cpu"))
    with emugpu.triton.emulate("h100"):
        outer = sha256(result(run, "cpu"))
        with emugpu.triton.emulate("arc-b580"):
            inner = sha256(result(run, "cpu"))
        assert sha256(result(run, "cpu")) == outer
    assert sha256(result(run, "cpu")) == plain
    assert len({plain, outer, inner}) == 3


@triton.jit
def _product(a, b, out, BATCH: tl.constexpr):
    places = tl.reshape(tl.arange(0, BATCH * 1024), (BATCH, 32, 32))
    tl.store(out + places, tl.dot(tl.load(a + places), tl.load(b + places)))


@pytest.mark.parametrize("device", ["v100", "a100", "b200", "arc-140v"])
def test_any_unit_with_a_batch(device, rng):
    a, b = rng.standard_normal((2, 2, 32, 32)).astype(np.float16)
    out = torch.empty(2, 32, 32)
    with emugpu.triton.emulate(device):
        _product[(1,)](torch.from_numpy(a), torch.from_numpy(b), out, 2)
    assert np.array_equal(out.numpy(), emugpu.mma(a, b, device=device))


def test_a_type_that_the_matrix_unit_lacks_names_other_devices():
    a = torch.ones(1, 32, 32, dtype=torch.bfloat16)
    with emugpu.triton.emulate("v100"), pytest.raises(Exception, match=r"v100 has no .*a100"):
        _product[(1,)](a, a, torch.empty(1, 32, 32), 1)


@triton.jit
def _convert(x, out, SIZE: tl.constexpr, ROUNDING: tl.constexpr):
    values = tl.load(x + tl.arange(0, SIZE))
    tl.store(out + tl.arange(0, SIZE), values.to(out.dtype.element_ty, ROUNDING))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_round_to_nearest_even_and_fp8_saturates(name, rng):
    type_, x = getattr(ml_dtypes, name), rng.integers(0, 2**32, 4096, np.uint32)
    x[::2] &= 0xFFFF8000 if name == "bfloat16" else 0xFFF80000  # many ties
    x = np.nan_to_num(x.view(np.float32))
    x[::3] = np.clip(x[::3], -1, 1) * rng.standard_normal(len(x[::3]))
    largest = float(ml_dtypes.finfo(type_).max) if "8_" in name else np.inf
    narrow, cut = torch.empty(2, 4096, dtype=getattr(torch, name))
    wide = torch.empty(4096)
    with emugpu.triton.emulate():
        _convert[(1,)](torch.from_numpy(x), narrow, 4096, None)
        _convert[(1,)](torch.from_numpy(x), cut, 4096, "rtz")
        _convert[(1,)](narrow, wide, 4096, None)
    with np.errstate(over="ignore"):
        expected = np.clip(x, -largest, largest).astype(type_).astype(np.float32)
    assert np.array_equal(wide.numpy(), expected)
    assert np.all(np.abs(cut.float().numpy()) <= np.abs(x))
    assert np.all((cut.float().numpy() == expected) | (np.abs(expected) > np.abs(x)))


@triton.jit
def _in_bf16(x, y, out):
    places = tl.arange(0, 64)
    a, b = tl.load(x + places), tl.load(y + places, places < 60, 1.5)
    tl.store(out + places, tl.where(a > b, a * b - a, -b + 0.3))
    tl.store(out + 64, tl.sum(places.to(tl.bfloat16) % 3 - 1.5))


def test_arithmetic_in_bf16():
    a, b = torch.randn(2, 64, generator=torch.manual_seed(0)).bfloat16()
    out = torch.empty(65, dtype=torch.bfloat16)
    with emugpu.triton.emulate():
        _in_bf16[(1,)](a, b, out)
    b[60:] = 1.5
    assert torch.equal(out[:64], torch.where(a > b, a * b - a, -b + torch.tensor(0.3).bfloat16()))
    assert out[64] == -33


def test_a_multiply_add_rounds_once():
    x, y, z = (np.float32([each]) for each in (1 + 2**-12, 1 + 2**-12, 2**-60))
    exact = Fraction(float(x[0])) * Fraction(float(y[0])) + Fraction(float(z[0]))
    assert Fraction(float(fused_multiply_add((x, y), z)[0])) > exact  # just above a tie


def test_an_untested_release_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(emugpu.Unsupported, match=r"Triton 3\.2\.0"), emugpu.triton.emulate():
        pass


def test_the_variable_must_be_set_first(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    script = "import emugpu\nwith emugpu.triton.emulate(): pass"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TRITON_INTERPRET=1 is not set" in done.stderr


def test_the_fixture(emugpu_triton):
    run = Run("bf16")
    assert emugpu_triton.name == "h100"
    assert sha256(result(run, "cpu")) == HASHES[str(run)]


@in_each_mode
def test_a_kernel_ignores_the_callers_floating_point_mode(mode):
    @triton.jit
    def kernel(values, out):
        at = tl.arange(0, 64)
        tl.store(out + at, tl.load(values + at) * 0.3 + 1e-39)

    values = torch.linspace(0, 1e-37, 64)
    expected, got = torch.empty(2, 64)
    with emugpu.triton.emulate("h100+cublas"):
        kernel[(1,)](values, expected)
        with float_mode(mode):
            kernel[(1,)](values, got)
    assert torch.equal(got, expected)


def test_each_dot_is_logged_like_any_other_product(capsys, monkeypatch):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    with emugpu.triton.emulate("h100"):
        result(Run("f16", tile=32), "cpu")
    assert ",matmul,emugpu:triton," in capsys.readouterr().out


def test_a_dot_does_not_count_against_a_budget():
    log = PlanLog()
    with observing(log.add), emugpu.triton.emulate("h100"):
        result(Run("f16", tile=32), "cpu")
        emugpu.matmul(np.ones((1, 1), "f4"), np.ones((1, 1), "f4"), device="h100")
    once = emugpu.plan(*[emugpu.TensorDesc((1, 1), "f32")] * 2, device="h100").predict().seconds
    assert log.violations({"budget_ms": 1.01e3 * once}) == []


@triton.jit
def _into_f16(a, b, out):
    places = tl.reshape(tl.arange(0, 1024), (32, 32))
    a, b, zeros = tl.load(a + places), tl.load(b + places), tl.zeros((32, 32), tl.float16)
    tl.store(out + places, tl.dot(a, b, zeros, input_precision="ieee", out_dtype=tl.float16))


def test_f32_blocks_are_summed_in_f32_even_into_f16(rng):
    a, b = rng.standard_normal((2, 32, 32), np.float32)
    out = torch.zeros(32, 32, dtype=torch.float16)
    with emugpu.triton.emulate("h100"):
        _into_f16[(1,)](torch.from_numpy(a), torch.from_numpy(b), out)
    assert np.array_equal(out.numpy(), emugpu.matmul(a, b, impl="ref_gemm").astype(np.float16))
