"""However a block's first tensor gets to the GPU, what is computed from it is there too."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import emugpu

torch = pytest.importorskip("torch")
from emugpu.torch._gpu.memory import used_blocks  # noqa: E402

_tensor, _to = torch.tensor, torch.Tensor.to  # as a program imports them, before any block


def in_inference_mode(x):
    with torch.inference_mode():
        return x.cuda()


def on_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(x.cuda).result()


def in_an_inner_block(x):
    with emugpu.torch.emulate("a100"):
        return x.cuda()


def in_a_backward_hook(x):
    moved = []
    x.requires_grad_().register_hook(lambda grad: moved.append(grad.cuda()))
    x.sum().backward()
    return moved[0]


def by_an_imported_function(x):
    return _tensor(x.tolist(), device="cuda")


def by_an_imported_method(x):
    return _to(x, "cuda")


def as_an_exported_graph_does(x):
    return torch.ops.aten.to.dtype_layout(x, device="cuda")


@pytest.fixture
def _no_gpu_tensors():
    """Hides those that other tests have left."""
    gc.collect()
    left, used_blocks.current = used_blocks.current, 0
    yield
    used_blocks.current += left


@pytest.mark.parametrize(
    "move",
    [
        in_inference_mode,
        on_another_thread,
        in_an_inner_block,
        in_a_backward_hook,
        by_an_imported_function,
        by_an_imported_method,
        as_an_exported_graph_does,
    ],
)
@pytest.mark.usefixtures("_no_gpu_tensors")
def test_a_result_is_on_the_gpu(move):
    with emugpu.torch.emulate("h100"):
        assert (move(torch.ones(2)) * 2).is_cuda


@pytest.mark.slow
def test_an_inner_block_may_be_the_first_with_its_kind_of_gpu():
    """It needs a new process, since kernels stay registered."""
    script = """
import emugpu, torch
with emugpu.torch.emulate("h100"), emugpu.torch.emulate("arc-b580"):
    print(torch.ones(2, device="xpu").device, torch.ops.aten.zeros([2], device="xpu").device)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "xpu:0 xpu:0\n"
