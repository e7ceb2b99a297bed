"""`emugpu.matmul` with an H100's default plans, on seeded products of the kinds that models make.

Both types are timed beside `numpy.matmul` in f32.
"""

import re
import statistics
import time

import numpy as np
import pytest
from workloads import THREADS, random

import emugpu
from emugpu.api.execution import prepare, prepare_product
from emugpu.api.options import resolve_options
from emugpu.api.request import collect
from emugpu.problem.dtypes import DType
from recorder.everyday import everyday_line

F32_SEEDS, BF16_SEEDS = range(2, 227, 5), range(0, 225, 5)
PLANNED_SEEDS = range(900)


def operands(seed, make=random):
    """The src and the weights of an everyday call, in its layout."""
    call = everyday_line(seed)["call"]
    (type_, src), (_, weights), *_ = re.findall(r"(b?f\d\d)\(([\d, ]+)\)", call)
    src, weights = (make(tuple(map(int, x.split(","))), type_) for x in (src, weights))
    is_transposed = "linear" in call or call.endswith(".mT")
    return src.T if ".T @" in call else src, weights.mT if is_transposed else weights


def empty(shape, type_):
    return np.empty(shape, DType(type_).numpy)


@THREADS
@pytest.mark.parametrize("seed", [*F32_SEEDS, *BF16_SEEDS])
def test_product(beside, seed, threads):
    src, weights = operands(seed)
    in_f32 = src.astype(np.float32), weights.astype(np.float32)
    beside(
        lambda: emugpu.matmul(src, weights, device="h100"),
        lambda: np.matmul(*in_f32),
        f"everyday {src.dtype}, threads: {threads}",
        threads,
    )


def seconds_to_load(src, weights, fpmath):
    """The time to choose the kernel, plan and load: the least of three, each with no cache."""
    times = []
    for _ in range(3):
        prepare.cache_clear()
        start = time.perf_counter()
        request, arrays = collect(src, weights, fpmath=fpmath)
        prepare_product(request, resolve_options(arrays, "h100"))
        times.append(time.perf_counter() - start)
    return min(times)


def test_new_plan(capsys):
    lines = {seed: everyday_line(seed) for seed in PLANNED_SEEDS}
    times = {
        seed: seconds_to_load(*operands(seed, empty), line["switch"] or None)
        for seed, line in lines.items()
    }
    worst = max(times, key=times.get)
    with capsys.disabled():
        print(f"\na new plan: median {statistics.median(times.values()) * 1e3:.2f} ms")
        print(f"at worst {times[worst] * 1e3:.2f} ms, for {lines[worst]['call']}")
