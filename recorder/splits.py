"""Record cuBLAS's number of split-K partitions, at some ten thousand shapes a second.

python -m recorder.splits FILE.npz [--seconds S] [--seed N]

Each run of 32 k elements (128 in fp8) starts with a huge product and its negative, which erase the
accumulator, and later has one small marker. So each partial sum equals its last marker. With
markers of 1 the result counts the partitions; with markers that number the runs it locates them.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import time
from collections.abc import Iterator
from itertools import count, groupby, product
from pathlib import Path
from typing import Any

import numpy as np

from recorder.cases import Case, log_uniform, set_switches, torch_type
from recorder.cases import product as multiply

FORMS = (
    ({"type": "bf16"}, 30),
    ({"type": "f16"}, 10),
    ({"type": "bf16", "bias": True}, 12),
    ({"type": "f16", "bias": True}, 4),
    ({"type": "bf16", "layout": "k-"}, 12),
    ({"type": "bf16", "layout": "k-", "bias": True}, 4),
    ({"type": "bf16", "layout": "--"}, 5),
    ({"type": "bf16", "layout": "-k"}, 2),
    ({"type": "bf16", "batch": 1}, 2),
    ({"type": "bf16", "batch": 1, "layout": "k-"}, 2),
    ({"type": "bf16", "split_allowed": False}, 2),
    ({"type": "f8_e4m3", "fast_accum": True, "out": "bf16"}, 5),
    ({"type": "tf32"}, 5),
)
"""The forms of call, and how often each is drawn."""

MODEL_WIDTHS = (
    *(128, 192, 256, 320, 384, 512, 576, 640, 768, 896, 960, 1024, 1152, 1280, 1536, 1792, 2048),
    *(2304, 2560, 3072, 3584, 4096, 4608, 4864, 5120, 5632, 6144, 6912, 7168, 8192, 8960, 9216),
    *(10240, 11008, 12288, 13824, 14336, 16384, 18944, 28672),
)
_MOST_ELEMENTS, _MOST_OUTPUTS, _LONGEST_K, _SHAPES_PER_K = 2**27, 2**23, 2**15, 8


def _size(rng: random.Random, low: int, high: int, multiples: tuple[int, ...]) -> int:
    return log_uniform(rng, low, high, rng.choice(multiples))


def shapes(rng: random.Random) -> Iterator[tuple[int, list[Case]]]:
    """Endless groups of cases that differ only in m, each with its index in `FORMS`."""
    while True:
        (index,) = rng.choices(range(len(FORMS)), [weight for _, weight in FORMS])
        form = FORMS[index][0]
        least = 16 if form["type"] == "f8_e4m3" else 8
        k = _size(rng, rng.choice((128, 1024, 2048)), _LONGEST_K, (least, 64, 128, 256))
        n = _size(rng, rng.choice((16, 256)), 16384, (least, 64, 128, 256))
        if rng.random() < 0.5:
            k, n = rng.choice(MODEL_WIDTHS[rng.choice((0, 16)) :]), rng.choice(MODEL_WIDTHS)
        batch = _size(rng, 2, 64, (1,)) if "batch" in form else 0
        multiples = (8,) if form.get("layout", "k")[0] == "-" else (1, 1, 1, 8, 16)
        heights = {_size(rng, 1, 4096, multiples) for _ in range(_SHAPES_PER_K - 1)}
        cases = [
            Case(0, m=m, k=k, n=n, **form | {"batch": batch})
            for m in heights | {2 ** rng.randrange(3 * (multiples == (8,)), 12)}
            if max(m, n) * k * max(batch, 1) <= _MOST_ELEMENTS
            and m * n * max(batch, 1) <= _MOST_OUTPUTS
        ]
        if cases:
            yield index, cases


def marker_operands(type_: str, device: str) -> tuple[int, Any, Any]:
    """The run length, a row of x, and five rows of w: markers of 1, then four octal digits."""
    import torch

    run, huge, small = (128, 256.0, 1.0) if type_ == "f8_e4m3" else (32, 2.0**15, 2.0**-6)
    x, w = torch.ones(_LONGEST_K // run, run), torch.zeros(5, _LONGEST_K // run, run)
    x[:, :2], w[:, :, 0], w[:, :, 1] = huge, huge, -huge
    w[0, :, run // 2] = small
    for digit in range(4):
        w[1 + digit, :, run // 2] = (torch.arange(len(x)) >> 3 * digit & 7) * small
    return run, *(each.flatten(-2).to(device).to(torch_type(type_)) for each in (x, w))


def survey(seed: int, seconds: float) -> tuple[np.ndarray, list[str]]:
    """`measure`'s rows, and the name of the first kernel that each shape ran."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    torch.zeros(1, device="cuda")
    with profile(activities=[ProfilerActivity.CUDA]) as run:
        rows = measure(seed, seconds)
    events = run.profiler.kineto_results.events()
    on_card = sorted(
        (each.start_ns(), each.name())
        for each in events
        if each.device_type() == torch.autograd.DeviceType.CUDA and "Memset" not in each.name()
    )
    # PyTorch's copy kernels separate one matmul's kernels from the next one's.
    runs = groupby((name for _, name in on_card), lambda x: "at::native" in x or "Memcpy" in x)
    names = [next(names)[:110] for is_copy, names in runs if not is_copy]
    return rows, names if len(names) == len(rows) else [""] * len(rows)


def measure(seed: int, seconds: float) -> np.ndarray:
    """Rows of: form, batch, m, k, n, partitions, and the sum of their last runs' numbers."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x_pool, w_pool = torch.zeros(2, _MOST_ELEMENTS, device=device)
    patterns = {form["type"]: marker_operands(form["type"], device) for form, _ in FORMS}
    found, one = torch.zeros(2**21, 5, device=device), torch.ones(1, 1, device=device)
    zeros = torch.zeros(2**16, device=device)
    rows, places, deadline = [], count(), time.monotonic() + seconds
    for index, cases in shapes(random.Random(seed)):
        if time.monotonic() > deadline:
            break
        first = cases[0]
        (run, x_row, w_rows), type_, k = patterns[first.type], torch_type(first.type), first.k
        w = _matrix(w_pool.view(type_), first, first.n, first.layout[1])
        corner = w[0, :5] if first.batch else w[:5]
        corner.copy_(w_rows[:, :k])
        corner.view(getattr(torch, f"int{8 * w.element_size()}"))[:, k - k % run :] = 0
        given = {"w": w, "x_scale": one, "w_scale": one}
        if first.bias:
            given["bias"] = zeros.view(type_)[: first.n]
        set_switches(first)
        for case in cases:
            x = given["x"] = _matrix(x_pool.view(type_), case, case.m, case.layout[0])
            if case is first or case.layout[0] == "-":
                (x[0, 0] if case.batch else x[0]).copy_(x_row[:k])
            found[next(places)] = multiply(case, given).view(-1)[:5]
            rows.append((index, case.batch, case.m, k, case.n))
    unit = np.array([1.0 if FORMS[row[0]][0]["type"] == "f8_e4m3" else 64 for row in rows])
    sums = found[: len(rows)].cpu().numpy() * unit[:, None]
    return np.column_stack([rows, sums[:, 0], sums[:, 1:] @ [1, 8, 64, 512]]).astype(np.int32)


def _matrix(pool: Any, case: Case, rows: int, letter: str) -> Any:
    sizes, strides = (rows, case.k), (case.k, 1) if letter == "k" else (1, rows)
    if case.batch:
        return pool.as_strided((case.batch, *sizes), (rows * case.k, *strides))
    return pool.as_strided(sizes, strides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=10)
    given = parser.parse_args()
    jobs = product(range(given.seed, given.seed + given.processes), [given.seconds])
    with multiprocessing.Pool(given.processes) as pool:
        found = pool.starmap(survey, jobs)
    rows = np.concatenate([rows for rows, _ in found])
    names, kernels = np.unique([x for _, names in found for x in names], return_inverse=True)
    np.savez_compressed(given.file, columns=rows.T.copy(), names=names, kernels=kernels)
    print(f"{len(rows):,} shapes, of which {np.mean(rows[:, 5] > 1):.1%} were split")


if __name__ == "__main__":
    main()
