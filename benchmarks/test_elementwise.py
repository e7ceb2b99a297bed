"""SiLU on large tensors under `emulate`, beside PyTorch's CPU kernel."""

import pytest

import emugpu

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_silu(beside, dtype, threads):
    from emugpu.torch._thread_dispatch import set_intercepting

    def silu(is_emulated):
        set_intercepting(is_emulated)  # opening a block for each call would be timed too
        torch.nn.functional.silu(x)

    x = torch.randn(2048, 2048, generator=torch.manual_seed(0)).to(getattr(torch, dtype))
    torch.set_num_threads(threads)
    with emugpu.torch.emulate("h100", strict=True):
        beside(lambda: silu(True), lambda: silu(False), f"SiLU in {dtype}", threads)
