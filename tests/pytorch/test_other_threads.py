"""PyTorch's dispatcher is the whole process's, and other threads use it while blocks change it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import emugpu

torch = pytest.importorskip("torch")
attend = torch.nn.functional.scaled_dot_product_attention


def test_strict_covers_other_threads():
    worker = threading.Thread(target=torch.mm, args=(torch.ones(2, 2), torch.ones(2, 2)))

    def run():
        with emugpu.torch.emulate(strict=True):
            worker.start()
            worker.join()

    with pytest.raises(emugpu.Unsupported, match="another thread"):
        run()


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_blocks_come_and_go_while_another_thread_multiplies(frequent_switches):
    x, stop = torch.ones(1, 1, 8, 8), threading.Event()

    def multiply():
        results = set()
        while not stop.is_set():
            results.add(((x @ x).sum().item(), attend(x, x, x).sum().item()))
        return results

    with ThreadPoolExecutor() as pool:
        worker = pool.submit(multiply)
        try:
            for _ in range(100):
                with emugpu.torch.emulate() as report:
                    x @ x
                assert [layer.calls for layer in report.layers] == [1]
        finally:
            stop.set()
    assert worker.result() == {(512, 64)}


def test_kernels_stay_only_while_another_thread_exists():
    script = """
import threading, torch, emugpu.torch
def after_a_block():
    with emugpu.torch.emulate():
        pass
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")
stop = threading.Event()
other = threading.Thread(target=stop.wait)
other.start()
print(after_a_block())
stop.set()
other.join()
print(after_a_block())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr
