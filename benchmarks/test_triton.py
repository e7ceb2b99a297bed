"""A 1024-cubed Triton product under `emulate`. The peer is the plain interpreter."""

import os

import pytest

import emugpu

os.environ["TRITON_INTERPRET"] = "1"
torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")

from recorder.triton_kernels import matmul  # noqa: E402


@pytest.mark.parametrize(("type_", "tile"), [("float16", 128), ("float32", 128), ("float16", 256)])
def test_product(beside, type_, tile):
    x, w, out = torch.randn(3, 1024, 1024).to(getattr(torch, type_))

    def plain():
        grid = 1024 // tile, 1024 // tile, 1
        matmul[grid](x, w, x, out, 1024, 1024, 1024, 1.0, "added", "tf32", False, tile, 64)

    def emulated():
        with emugpu.triton.emulate():
            plain()

    beside(emulated, plain, "Triton", threads=1)
