"""Tests that need a GPU, as a project would write them. Nothing here refers to emugpu.

emugpu exec --device h100 -- pytest examples/test_cuda_layer.py
"""

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(768, 768, device="cuda")


def test_mixed_precision_stays_close_to_f32(layer):
    x = torch.randn(64, 768, device="cuda")
    with torch.autocast("cuda"):
        y = layer(x)
    assert y.dtype == torch.float16
    torch.testing.assert_close(y.float(), layer(x), rtol=0, atol=4e-3)


def test_inputs_must_be_on_the_gpu(layer):
    with pytest.raises(RuntimeError, match="same device"):
        layer(torch.ones(1, 768))


def test_inference_keeps_no_activations(layer):
    x = torch.ones(64, 768, device="cuda")
    with torch.inference_mode():
        layer(x)  # A real GPU allocates cuBLAS's workspace here.
        before = torch.cuda.memory_allocated()
        y = layer(layer(x))
    assert torch.cuda.memory_allocated() - before == y.nbytes
