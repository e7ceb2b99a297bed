"""Time cuBLAS on random shapes of every type: the median of one call within a CUDA graph.

python -m recorder.timings FILE.csv [--seconds S] [--seed N]

`warm` repeats a call on the same operands. `cold` gives each call weights that are not in cache.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from emugpu.devices.survey_grid import MODEL_WIDTHS
from recorder.cases import TYPES, Case, log_uniform, product, set_switches, torch_type

_POOL_ELEMENTS = 2**29
_CALLS = 10
_WIDTHS = [each for each in MODEL_WIDTHS if each >= 128]


def shapes(rng: random.Random) -> Iterator[Case]:
    size = partial(log_uniform, rng)
    while True:
        type_ = rng.choice([*TYPES, "bf16"])
        eight_bit = type_ in ("s8", "f8_e4m3")
        m = rng.choice((size(1, 8192, 1), size(16, 8192, 16), 2 ** rng.randrange(14)))
        k, n = (rng.choice((rng.choice(_WIDTHS), size(64, 16384, 16))) for _ in "kn")
        if rng.random() < 0.1:
            m = k = n = size(128, 8192, 64)
        layout = "kk" if eight_bit or m % 8 else rng.choice(("kk", "kk", "kk", "k-", "--"))
        batch = size(2, 64, 1) if rng.random() < 0.15 and not eight_bit else 0
        if batch:
            m, k, n = min(m, 2048), size(32, 1024, 32), size(32, 2048, 32)
        limit = {"f32": 2e11, "tf32": 6e11}.get(type_, 1.2e12)
        if 2 * m * k * n * max(batch, 1) <= limit and n * k <= 2**28 and (m > 16 or type_ != "s8"):
            out = "bf16" if type_ == "f8_e4m3" else ""
            yield Case(0, type_, m, k, n, batch=batch, layout=layout, out=out)


def microseconds(call: Callable[[int], Any], calls: int) -> float:
    import torch

    graph = torch.cuda.CUDAGraph()
    call(0)
    graph.capture_begin()
    for turn in range(calls):
        call(turn)
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    torch.cuda._sleep(200_000)  # the replays then queue up, and launch overhead is not timed
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    times = [events[each].elapsed_time(events[each + 1]) for each in range(3)]
    return float(statistics.median(times) * 1e3 / calls)


def time_case(case: Case, pool: Any, one: Any) -> tuple[float, float]:
    batch = max(case.batch, 1)
    x_size, w_size = batch * case.m * case.k, batch * case.n * case.k
    places = max(1, (len(pool) - x_size) // w_size)

    def matrix(start: int, rows: int, letter: str) -> Any:
        strides = (case.k, 1) if letter == "k" else (1, rows)
        whole = pool.as_strided((batch, rows, case.k), (rows * case.k, *strides), start)
        return whole if case.batch else whole[0]

    def call(turn: int) -> Any:
        x = matrix(len(pool) - x_size, case.m, case.layout[0])
        w = matrix(turn % places * w_size, case.n, case.layout[1])
        return product(case, {"x": x, "w": w, "x_scale": one, "w_scale": one})

    set_switches(case)
    calls = 2 if 2 * x_size * case.n > 3e10 else _CALLS
    warm = microseconds(lambda _: call(0), calls)
    needed = math.ceil(150e6 / (w_size * pool.element_size()))
    is_timed_cold = case.m <= 512 and 1 < needed <= 40
    return warm, microseconds(call, max(calls, needed)) if is_timed_cold else math.nan


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    normal, one = torch.randn(_POOL_ELEMENTS, device="cuda"), torch.ones(1, 1, device="cuda")
    pools = {name: normal.to(torch_type(name)) for name in TYPES if name != "s8"}
    pools["s8"] = (normal * 40).clamp(-128, 127).to(torch.int8)
    torch.cuda.synchronize()
    deadline = time.monotonic() + given.seconds
    with given.file.open("w") as file, torch.cuda.stream(torch.cuda.Stream()):
        print("type,batch,layout,m,k,n,warm_us,cold_us", file=file)
        for number, case in enumerate(shapes(random.Random(given.seed))):
            if time.monotonic() > deadline:
                break
            warm, cold = time_case(case, pools[case.type], one)
            shape = case.type, case.batch, case.layout, case.m, case.k, case.n
            print(*shape, f"{warm:.4g}", f"{cold:.4g}".replace("nan", ""), sep=",", file=file)
            if number % 200 == 0:
                torch.cuda.empty_cache()  # each graph had a pool of its own


if __name__ == "__main__":
    main()
