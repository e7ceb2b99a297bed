"""Gradients that CUDA sums in f32, although the tensors are narrower."""

import pytest

import emugpu

torch = pytest.importorskip("torch")
F = torch.nn.functional


def test_an_embeddings_gradient():
    table = torch.ones(1, 8, dtype=torch.bfloat16, requires_grad=True)
    with emugpu.torch.emulate("h100"):
        F.embedding(torch.zeros(4096, dtype=torch.long), table).sum().backward()
    assert table.grad.tolist() == [[4096] * 8]


def test_a_layer_norms_gradients():
    x, gradient = torch.randn(2, 1024, 64, generator=torch.manual_seed(0))

    def gradients(dtype):
        parameters = torch.ones(2, 64, dtype=dtype, requires_grad=True)
        y = F.layer_norm((x + 30).half().to(dtype), (64,), *parameters)
        y.backward(gradient.half().to(dtype))
        return parameters.grad.double()

    with emugpu.torch.emulate("h100"):
        narrow = gradients(torch.float16)
    # One step of f16, for sums below 128.
    torch.testing.assert_close(narrow, gradients(torch.float64), rtol=0, atol=2**-4)
