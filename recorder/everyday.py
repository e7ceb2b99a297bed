"""Record the hashes of seeded matmuls of the kinds that models make, or count those that are exact.

python -m recorder.everyday record FILE.jsonl --seed N --count C [--odd-widths]   (needs a GPU)
python -m recorder.everyday check FILE.jsonl DEVICE

They are linear layers, decoding steps, output heads, gradients and eager attention. With
--odd-widths, the widths and the heads are drawn freely, so that few are on a survey's grid.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recorder.operators import digest, evaluate

_KINDS = ("linear", "linear", "decode", "addmm", "head", "input gradient", "weight gradient")
_KINDS += ("scores", "values")
_TYPES = ("bf16", "f16", "f32", "bf16", "tf32")
_WIDTHS = (64, 128, 256, 312, 384, 512, 640, 768, 896, 1024, 1152, 1280, 1536, 2048, 2560, 3072)
_WIDTHS += (4096, 4864, 5120)
_CLASSES = (2, 10, 1000, 30522, 50257)


def everyday_line(seed: int, has_odd_widths: bool = False) -> dict[str, Any]:
    """A call in the format of `recorder.operators`."""
    state, kind, type_ = np.random.RandomState(seed), _KINDS[seed % 9], _TYPES[seed % 5]
    m = int(2 ** state.uniform(1, 9.5))
    k, n = (_WIDTHS[at] for at in state.randint(len(_WIDTHS), size=2))
    heads, size, queries, classes = (
        int(state.choice(each)) for each in ((6, 12, 16, 32), (64, 80, 128), (1, m), _CLASSES)
    )
    has_bias = state.randint(2)
    if has_odd_widths:
        k, n, size = (8 * int(2 ** state.uniform(3, most)) for most in (9.3, 9.3, 4.5))
        heads, classes = state.randint(2, 100), int(2 ** state.uniform(1, 15.6))
    if kind == "head":
        m, k, n = min(m, 64), min(k, 1024), classes
    m, t = 1 if kind == "decode" else m, type_.replace("tf32", "f32")
    product = f"{t}({m}, {k}) @ {t}({k}, {n})"
    with_bias = f"addmm(mat1={t}({m}, {k}), mat2={t}({k}, {n}), input={t}({n}))"
    linear = f"nn.functional.linear({t}({m}, {k}), {t}({n}, {k}){f', {t}({n})' * has_bias})"
    call = {
        "addmm": with_bias if has_bias else product,
        "input gradient": product,
        "weight gradient": f"{t}({m}, {n}).T @ {t}({m}, {min(k, 2048)})",
        "scores": f"{t}({heads}, {queries}, {size}) @ {t}({heads}, {m}, {size}).mT",
        "values": f"{t}({heads}, {queries}, {m}) @ {t}({heads}, {m}, {size})",
    }.get(kind, linear)
    return {"seed": seed + 1, "call": call, "switch": "tf32" * (type_ == "tf32")}


def outcome(line: dict[str, Any], device: Any) -> tuple[bool, str]:
    """Whether the PyTorch bridge gives the card's bits, and its weakest level of evidence."""
    import emugpu.torch

    with emugpu.torch.emulate(device, compare=False, strict=True) as report:
        is_exact = digest(evaluate(line)) == line["sha256"]
    levels = {layer.evidence.level for layer in report.layers}
    return is_exact, min(levels - {"measured"}, default="measured")


def type_of(line: dict[str, Any]) -> str:
    return line["switch"] or ("16 bits" if "f16" in line["call"] else "f32")


def _recorded(line: dict[str, Any]) -> dict[str, Any]:
    return line | {"sha256": digest(evaluate(line, "cuda"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("file", type=Path)
    parser.add_argument("device", nargs="?", default="h100")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=900)
    parser.add_argument("--odd-widths", action="store_true")
    given = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool() as pool:
        if given.action == "record":
            seeds = range(given.seed, given.seed + given.count)
            lines = pool.map(_recorded, [everyday_line(x, given.odd_widths) for x in seeds], 8)
            given.file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
            return
        lines = [json.loads(line) for line in given.file.read_text().splitlines()]
        outcomes = pool.map(partial(outcome, device=given.device), lines, 8)
    exact, total = Counter[str](), Counter[str]()
    for line, (is_exact, level) in zip(lines, outcomes, strict=True):
        total.update(groups := ("all", type_of(line), level))
        exact.update(groups * is_exact)
        if not is_exact:
            print(f"missed, {level}: {line['call']} {line['switch']}")
    for group, count in sorted(total.items()):
        print(f"{group:<10} {exact[group]} of {count} exact, {exact[group] / count:.1%}")


if __name__ == "__main__":
    main()
