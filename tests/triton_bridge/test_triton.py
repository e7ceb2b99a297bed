"""Triton's kernels under `emugpu.triton.emulate`."""

import json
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

from emugpu.triton._numbers import fma  # noqa: E402
from recorder import triton_functions, triton_kernels  # noqa: E402
from recorder.triton_kernels import Run, result, sha256  # noqa: E402

DATA = Path(__file__).parents[1] / "data"
HASHES = json.loads((DATA / "h100_triton.json").read_text())
RECORDED = json.loads((DATA / "h200_triton.json").read_text())  # 3.9 lists only what it changes.
HASHES |= RECORDED["3.6"]
CASES = triton_kernels.CASES | triton_functions.CASES
if triton.__version__.startswith("3.9"):
    HASHES |= RECORDED["3.9"]
    del CASES["rows-layer_norm-f32-2-781-4"]  # The page on Triton gives this as a known difference.
elif not triton.__version__.startswith("3.6"):
    CASES = {name: case for name, case in CASES.items() if name not in RECORDED["3.9"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_has_the_hash_that_it_has_on_the_card(name):
    with emugpu.triton.emulate("h100"):
        assert sha256(CASES[name]("cpu")) == HASHES[name]


def test_triton_is_as_it_was_after_nested_blocks():
    run, owners = (
        Run("f16", tile=32),
        (triton.JITFunction, triton.runtime.Autotuner, triton.testing),
    )
    before = [dict(vars(each)) for each in (*owners, triton.runtime.driver)]
    with emugpu.triton.emulate("h100"):
        outer = sha256(result(run, "cpu"))
        with emugpu.triton.emulate("arc-b580"):
            assert sha256(result(run, "cpu")) != outer
        assert sha256(result(run, "cpu")) == outer
    assert [dict(vars(each)) for each in (*owners, triton.runtime.driver)] == before


@triton.jit
def _product(a, b, out, BATCH: tl.constexpr):
    places = tl.reshape(tl.arange(0, BATCH * 1024), (BATCH, 32, 32))
    tl.store(out + places, tl.dot(tl.load(a + places), tl.load(b + places)))


@pytest.mark.parametrize("device", ["a100", "b200", "arc-140v"])
def test_any_unit_with_a_batch(device, rng):
    a, b = rng.standard_normal((2, 2, 32, 32)).astype(np.float16)
    out = torch.empty(2, 32, 32)
    with emugpu.triton.emulate(device):
        _product[(1,)](torch.from_numpy(a), torch.from_numpy(b), out, 2)
    assert np.array_equal(out.numpy(), emugpu.mma(a, b, device=device))


def test_a_type_that_the_gpu_lacks_is_tritons_own_error():
    a = torch.ones(1, 32, 32).to(torch.float8_e4m3fn)
    with emugpu.triton.emulate("a100"), pytest.raises(triton.CompilationError, match="fp8e4nv"):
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
    fused = (a.double() * b - a).bfloat16()
    assert torch.equal(out[:64], torch.where(a > b, fused, -b + torch.tensor(0.3).bfloat16()))
    assert out[64] == -33


def test_a_multiply_add_rounds_once():
    x, y, z = (np.float32([each]) for each in (1 + 2**-12, 1 + 2**-12, 2**-60))
    exact = Fraction(float(x[0])) * Fraction(float(y[0])) + Fraction(float(z[0]))
    assert Fraction(float(fma(x, y, z)[0])) > exact  # just above a tie


def test_an_untested_release_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(emugpu.Unsupported, match=r"Triton 3\.2\.0"), emugpu.triton.emulate():
        pass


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
