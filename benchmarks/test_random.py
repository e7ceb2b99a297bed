"""Random numbers for a large tensor on the virtual GPU, beside PyTorch's CPU kernels."""

import pytest

torch = pytest.importorskip("torch")

DRAWS = {"rand": torch.rand_like, "randn": torch.randn_like}
DRAWS["dropout"] = torch.nn.functional.dropout


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", DRAWS)
def test_draw(beside, name, dtype):
    from emugpu.torch._emulate import only_the_gpu

    draw, on_host = DRAWS[name], torch.ones(2048, 2048, dtype=getattr(torch, dtype))
    torch.set_num_threads(1)
    with only_the_gpu("h100"):
        on_gpu = on_host.cuda()
        beside(lambda: draw(on_gpu), lambda: draw(on_host), f"{name} in {dtype}", 1)
