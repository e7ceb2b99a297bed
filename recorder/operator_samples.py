"""Check `report.exact` on a GPU: where it is true, the GPU must give the emulator's bits.

python -m recorder.operator_samples FILE.jsonl [--device h100] [--processes N]

The calls are PyTorch's own samples (`OpInfo`) of all its operators, which need expecttest.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import warnings
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import emugpu
from emugpu.torch._record import digest

TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64)
_MOST_SAMPLES = 60
_MOST_SHOWN = 3


def is_uninitialised(info: Any) -> bool:
    return "empty" in info.name or info.name.startswith("resize")


def copied_to(device: str, value: Any) -> Any:
    """A copy with the same strides and offset, or the device's name in place of the CPU's."""
    if not torch.is_tensor(value):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    if value.layout != torch.strided or value.is_meta:
        return value if value.is_meta else value.to(device, copy=True)
    storage = value.as_strided([value.untyped_storage().nbytes() // value.itemsize], [1], 0)
    layout = value.shape, value.stride(), value.storage_offset()
    return storage.to(device, copy=True).as_strided(*layout)


def result_on(device: str, info: Any, sample: Any) -> list[Any]:
    call = tree_map(partial(copied_to, device), (sample.input, sample.args, sample.kwargs))
    return [x for x in tree_leaves(info(call[0], *call[1], **call[2])) if torch.is_tensor(x)]


def check(device: str, gpu: str, number: int) -> dict[str, Any]:
    info, counts, wrong = op_db[number], Counter[str](), []
    for dtype in (x for x in TYPES if x in info.supported_dtypes("cpu")):
        for sample in islice(info.sample_inputs("cpu", dtype), _MOST_SAMPLES):
            try:
                with emugpu.torch.emulate(device, compare=False) as report:
                    ours = result_on("cpu", info, sample)
                if report.missed:
                    counts["missed"] += 1
                    continue
                theirs = result_on(gpu, info, sample)
            except (RuntimeError, TypeError, ValueError, IndexError):
                counts["refused"] += 1
                continue
            is_equal = digest(ours) == digest(theirs)
            claim = "exact" if report.exact else "unsure"
            counts[f"{claim} and {'equal' if is_equal else 'different'}"] += 1
            if not is_equal:
                wrong.append(f"{claim}: {sample.summary()}"[:400])
    return {"op": info.full_name, **counts, "wrong": wrong[:: len(wrong) // _MOST_SHOWN + 1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="h100")
    parser.add_argument("--gpu", default="cuda", help="PyTorch's name of the GPU")
    parser.add_argument("--only", default="", help="a part of the operators' names")
    parser.add_argument("--processes", type=int, default=4)
    given = parser.parse_args()
    numbers = [n for n, x in enumerate(op_db) if given.only in x.name and not is_uninitialised(x)]
    context = multiprocessing.get_context("spawn")
    pool = context.Pool(given.processes, warnings.simplefilter, ("ignore",))
    with pool, given.file.open("w") as file:
        for line in pool.imap_unordered(partial(check, given.device, given.gpu), numbers):
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
