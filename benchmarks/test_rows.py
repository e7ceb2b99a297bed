"""Softmax, norms and sums of large tensors under `emulate`, beside PyTorch's CPU kernels."""

import pytest

import emugpu

torch = pytest.importorskip("torch")
F = torch.nn.functional
set_intercepting = pytest.importorskip("emugpu.torch._thread_dispatch").set_intercepting

CASES = {
    "softmax": (lambda x, w: x.softmax(-1), [(4096, 1024), (1024, 4096), (64, 49152)]),
    "layer_norm": (lambda x, w: F.layer_norm(x, w.shape, w, w), [(4096, 768), (1024, 4096)]),
    "mean": (lambda x, w: x.mean(-1), [(4096, 576), (1024, 4096), (1, 2**22)]),
}
WARMING_CALLS = 10  # glibc gives the first few large results fresh pages


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "rows", "length"), [(name, *each) for name in CASES for each in CASES[name][1]]
)
def test_large_tensors(beside, name, rows, length, dtype, threads):
    x = torch.randn(rows, length).to(getattr(torch, dtype))
    call, weight = CASES[name][0], x[0].clone()
    torch.set_num_threads(threads)

    def peer():
        set_intercepting(False)
        call(x, weight)
        set_intercepting(True)

    with emugpu.torch.emulate("h100", strict=True):
        for _ in range(WARMING_CALLS):
            call(x, weight)
        beside(lambda: call(x, weight), peer, f"{name} beside PyTorch's", threads)
