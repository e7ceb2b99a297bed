"""Print how many results of `recorder.results` emugpu reproduces, and any misses called "measured".

python -m recorder.check FILE.jsonl [--device NAME]
"""

from __future__ import annotations

import argparse
import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import emugpu
from recorder.cases import Case, draw


def call_of(case: Case) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """The src, weights and keywords of the `matmul` call that matches the PyTorch call."""
    drawn = draw(case)
    own = {"s8": "s32", "tf32": "f32", "f8_e4m3": "f32"}.get(case.type, case.type)
    options: dict[str, Any] = {"dtype": case.out or own, "bias": drawn.get("bias")}
    if case.type == "tf32":
        options["fpmath"] = "tf32"
    if case.fast_accum:
        options["accumulate"] = "relaxed"
    if not case.split_allowed and case.type in ("f16", "bf16"):
        options["strategy"] = emugpu.Strategy(split_k=1)
    if case.scales != "none":
        options["scales"] = {"src": drawn["x_scale"], "weights": drawn["w_scale"]}
    if case.alpha != 1:  # output_scale would also scale a bias
        options |= {"scales": {"src": case.alpha}} if case.bias else {"output_scale": case.alpha}
    if case.beta:
        options |= {"out": drawn["c"], "post_ops": [emugpu.Sum(case.beta)]}
    return drawn["x"], drawn["w"].swapaxes(-1, -2), options


def outcome(line: dict[str, Any], device: Any = "h100", **changes: Any) -> tuple[bool, bool]:
    """Whether emugpu reproduces the GPU's bits, and whether its evidence is below "measured"."""
    src, weights, options = call_of(Case(**{x: line[x] for x in Case._fields if x in line}))
    options |= {"device": device, **changes}
    warned = emugpu.plan(src, weights, **options).evidence.level != "measured"
    result = np.ascontiguousarray(emugpu.matmul(src, weights, **options))
    return hashlib.sha256(result.tobytes()).hexdigest() == line["sha256"], warned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="h100")
    given = parser.parse_args()
    tallies: dict[str, Counter[str]] = {}
    for line in map(json.loads, given.file.read_text().splitlines()):
        exact, warned = outcome(line, given.device)
        kind = [line["type"], "default" if line.get("split_allowed", True) else "split off"]
        kind += ["unaligned"] * bool(line["k"] % 8 or line["n"] % 8)
        tally = tallies.setdefault(", ".join(kind), Counter())
        tally.update(cases=1, exact=int(exact), warned=int(warned), silent=int(not exact | warned))
    for name, tally in sorted(tallies.items()):
        print(
            f"{name:<28} exact in {tally['exact']} of {tally['cases']}; warned of "
            f"{tally['warned']}; missed without a warning {tally['silent']}"
        )


if __name__ == "__main__":
    main()
