"""Record the hash of cuBLAS's result, and its kernels, for seeded products of every form.

python -m recorder.results FILE.jsonl [--seed N] [--shapes COUNT]

With --shapes they are instead 16-bit products of random aligned shapes, to check the planner.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
import random
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from recorder.cases import Case, draw, log_uniform, result_bytes

_WIDTHS = (64, 128, 256, 384, 512, 576, 768, 1024, 1536)
_HEIGHTS = (2, 4, 8, 16, 32, 50, 77, 128, 197, 256, 512)


def forms(rng: random.Random) -> Iterator[dict[str, Any]]:
    """Each form of call. A short k with many outputs reveals how the epilogue rounds."""

    def sizes() -> dict[str, int]:
        return {"m": rng.choice(_HEIGHTS), "k": rng.choice(_WIDTHS), "n": rng.choice(_WIDTHS)}

    wide = {"m": 1024, "k": 64, "n": 1024}
    for type_, layout in product(("f16", "bf16", "tf32", "f32"), ("kk", "k-", "-k", "--")):
        for _ in range(4):
            shape = sizes() | {"m": rng.choice((8, 16, 64, 128, 256))}
            yield {"type": type_, "layout": layout, **shape}
            yield {"type": type_, "layout": layout, **sizes(), "batch": rng.choice((2, 8, 12))}
    for type_, (alpha, beta), batch in product(
        ("f16", "bf16", "tf32", "f32"), ((0.3, 0), (1, 1), (1, 0.7), (0.3, 0.7), (0.3, 1)), (0, 2)
    ):
        for shape in (wide, sizes(), {"m": 32, "k": 8192, "n": 512}):
            yield {"type": type_, "alpha": alpha, "beta": beta, "batch": batch, **shape}
    for type_ in ("f16", "bf16", "tf32", "f32"):
        yield {"type": type_, "alpha": 0.3, "bias": True, **wide}
    for scales, fast, out, bias in product(("tensor", "row"), (0, 1), ("", "bf16", "f16"), (0, 1)):
        for shape in (wide | {"k": 256}, sizes()) * (not bias or out != ""):
            extra = {"scales": scales, "fast_accum": bool(fast), "out": out, "bias": bool(bias)}
            yield {"type": "f8_e4m3", **extra, **shape}
    for _ in range(6):
        yield {"type": "s8", **sizes(), "m": rng.choice((32, 77, 512))}
    for type_, allowed, _ in product(("f16", "bf16"), (False, True), range(30)):
        shape = sizes()
        shape[rng.choice("kkn")] += rng.randrange(1, 8)
        yield {"type": type_, "split_allowed": allowed, "bias": rng.random() < 0.3, **shape}


def new_shapes(rng: random.Random) -> Iterator[dict[str, Any]]:
    """Endless `linear` and `bmm` calls with m > 1, half of them with PyTorch's defaults."""

    size = partial(log_uniform, rng)
    while True:
        multiple, batch = rng.choice((8, 64, 256)), rng.choice((0, 0, 0, size(2, 16, 1)))
        m, k, n = size(2, 1024, 1), size(256, 16384, multiple), size(128, 4096, multiple)
        if max(batch, 1) * k * (m + n) <= 2**24 and max(batch, 1) * m * k * n <= 2**31:
            form = {"type": rng.choice(("f16", "bf16")), "split_allowed": rng.random() < 0.5}
            form |= {"batch": batch, "bias": not batch and rng.random() < 0.4}
            yield form | {"m": m, "k": k, "n": n}


def record(case: Case) -> dict[str, Any]:
    import torch
    from torch.profiler import ProfilerActivity, profile

    line = {name: x for name, x in case._asdict().items() if x != Case._field_defaults.get(name)}
    on_card = torch.cuda.is_available()
    try:
        with profile(
            activities=[ProfilerActivity.CUDA if on_card else ProfilerActivity.CPU]
        ) as run:
            result = result_bytes(case, draw(case), "cuda" if on_card else "cpu")
    except (RuntimeError, ValueError) as error:
        return line | {"refused": str(error)[:120]}
    names = [x.name[:130] for x in run.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    kernels = [name for name in names if not name.startswith(("Memcpy", "void at::native"))]
    return line | {"kernels": kernels, "sha256": hashlib.sha256(result).hexdigest()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--shapes", type=int)
    given = parser.parse_args()
    rng = random.Random(given.seed)
    chosen = islice(new_shapes(rng), given.shapes) if given.shapes else forms(rng)
    drawn = enumerate(chosen, given.seed)
    with multiprocessing.Pool(given.processes) as pool, given.file.open("w") as file:
        for line in pool.imap(record, [Case(seed, **form) for seed, form in drawn], 8):
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
