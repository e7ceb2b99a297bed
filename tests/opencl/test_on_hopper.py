"""What only an H100 or an H200 can show. `emugpu verify` covers the rest of their kernels."""

from functools import partial

import numpy as np
import oracle
import pytest
from conformance.arrays import random

import emugpu
from emugpu.api.execution import prepare
from emugpu.backends.opencl import ptx_patch
from emugpu.problem.dtypes import DType
from emugpu.tools.verify import verify

pytestmark = [pytest.mark.opencl, pytest.mark.needs_hardware]

NO_SPLIT_K = {"device": "h100", "strategy": emugpu.Strategy(split_k=1)}


@pytest.fixture(autouse=True)
def _needs_the_card(session):
    if session.dialect.unit != "hopper":
        pytest.skip("needs an H100 or an H200")


@pytest.mark.parametrize("weights", ["f16", "bf16", "f8_e4m3", "u4"])
def test_a_rows_bits_do_not_depend_on_the_number_of_rows(weights, rng):
    dtype = DType("f16" if weights == "u4" else weights).numpy
    src, w = (rng.normal(size=(rows, 4096)).astype(dtype) for rows in (4096, 1024))
    w = emugpu.quantize(w.T, "u4", group=128) if weights == "u4" else w.T
    expected = emugpu.matmul(src[:64], w, dtype="f32", **NO_SPLIT_K)
    for rows in (1, 7, 64, 4096):
        found = emugpu.matmul(src[:rows], w, dtype="f32", backend="opencl", **NO_SPLIT_K)
        oracle.assert_same_bits(found[:64], expected[:rows])


@pytest.mark.parametrize("type_", ["float16", "bfloat16"])
@pytest.mark.parametrize("sizes", [(512, 4096, 4096), (16, 8192, 1024), (2000, 776, 3000)])
def test_without_split_k_equals_the_emulator_and_pytorch(type_, sizes, monkeypatch, rng):
    torch = pytest.importorskip("torch")
    for name in ("fp16", "bf16"):
        switch = f"allow_{name}_reduced_precision_reduction"
        monkeypatch.setattr(torch.backends.cuda.matmul, switch, (False, False))
    torch.backends.cuda.preferred_blas_library("cublaslt")
    (m, k, n), dtype = sizes, np.dtype(type_)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in ((m, k), (n, k), (n,))]
    tensors = (torch.from_numpy(x.view("i2")).view(getattr(torch, type_)).cuda() for x in arrays)
    theirs = torch.nn.functional.linear(*tensors).view(torch.int16).cpu().numpy().view(dtype)
    for backend in ("opencl", "emulator"):
        ours = emugpu.matmul(arrays[0], arrays[1].T, bias=arrays[2], backend=backend, **NO_SPLIT_K)
        oracle.assert_same_bits(ours, theirs)


def test_tensor_maps_hold_for_other_buffers_and_are_never_another_programs(session, rng):
    """Each round frees its programs, so that the next one's maps take the same addresses."""
    put = partial(session.cl.array.to_device, session.queue)
    for side in (264, 520, 136, 520, 264):
        prepare.cache_clear()
        for _ in range(3):
            src, weights, out = random(rng, (3, side, side), np.float16)
            found = emugpu.matmul(put(src), put(weights), out=put(out), **NO_SPLIT_K)
            oracle.assert_same_bits(found.get(), emugpu.matmul(src, weights, **NO_SPLIT_K))


def test_a_refused_patch_warns_and_keeps_the_bits(session, pretend, monkeypatch, rng):
    pretend()
    session.kernels.cache_clear()
    monkeypatch.setattr(ptx_patch, "_MARK", "//")  # which makes code of every comment
    operands = random(rng, (200, 520), np.float16), random(rng, (520, 264), np.float16)
    with pytest.warns(RuntimeWarning, match="Slower kernels with the same bits"):
        found = emugpu.matmul(*operands, backend="opencl", **NO_SPLIT_K)
    oracle.assert_same_bits(found, emugpu.matmul(*operands, **NO_SPLIT_K))
    groups = ["tensor/odd", "tensor/split/bf16", "tensor/narrow/u4"]
    assert {outcome.status for outcome in verify("opencl", only=groups)} == {"passed"}
