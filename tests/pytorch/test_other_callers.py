"""A block's report has the products and kernels that do not pass through PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emugpu
from emugpu.api.observers import KernelLaunch, report_launch
from emugpu.plans.evidence import Evidence

torch = pytest.importorskip("torch")

A, B = np.ones((16, 32), np.float16), np.ones((32, 8), np.float16)
IMAGE = np.ones((1, 4, 3, 3), np.float16)
CALLS = {
    "matmul": lambda: emugpu.matmul(A, B, device="h100"),
    "int4": lambda: emugpu.matmul(A, emugpu.quantize(B, "u4"), device="h100"),
    "gemm": lambda: emugpu.gemm(A, B, alpha=2, device="h100+cublas"),
    "einsum": lambda: emugpu.einsum("mk,kn->mn", A, B, device="h100"),
    "conv": lambda: emugpu.conv(IMAGE, IMAGE, device="h100"),
    "mma": lambda: emugpu.mma(A, B, device="h100"),
    "plan": lambda: emugpu.plan(A, B, device="h100").run(A, B),
}


class Calling(torch.nn.Module):
    def forward(self, call):
        return call()


@pytest.mark.parametrize("name", CALLS)
def test_each_call_counts_once_under_its_layer(name):
    CALLS[name]()  # A repeated call takes a shorter path.
    with emugpu.torch.emulate("h100", strict=True) as report:
        Calling()(lambda: [CALLS[name]() for _ in range(2)])
    CALLS[name]()
    assert [(x.name, x.op, x.calls) for x in report.layers] == [("Calling", "emugpu.matmul", 2)]
    assert report.predicted_seconds == report.layers[0].predicted_seconds > 0


def test_another_thread_counts_and_pytorchs_product_does_not_count_twice():
    with emugpu.torch.emulate("h100") as report, ThreadPoolExecutor(1) as pool:
        pool.submit(CALLS["matmul"]).result()
        torch.from_numpy(A) @ torch.from_numpy(B)
    assert [(x.op, x.calls) for x in report.layers] == [("emugpu.matmul", 1), ("mm", 1)]


def test_a_launch_is_a_row_with_its_time():
    with emugpu.torch.emulate("h100") as report:
        for _ in range(2):
            report_launch(KernelLaunch("add", "h100", (4,), Evidence("measured"), None, 0.25))
    assert (report.exact, report.predicted_seconds) == (True, 0.5)
    assert "2 Triton calls on h100" in str(report)


def test_another_gpus_work_is_not_this_ones():
    with emugpu.torch.emulate("h100") as report:
        emugpu.matmul(A, B, device="arc-b580")
        report_launch(KernelLaunch("add", "a100", (4,), Evidence("measured"), None, 0.25))
    assert (report.exact, report.predicted_seconds, len(report.layers)) == (False, 0, 2)
    assert "the arithmetic of arc-b580" in str(report)
    assert "the arithmetic of a100" in str(report)
