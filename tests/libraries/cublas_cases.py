"""The products that were recorded on a card, as calls of emugpu."""

import hashlib
import json
from pathlib import Path

import numpy as np

import emugpu
from recorder.cases import Case, draw


def recorded(name):
    lines = (Path(__file__).parents[1] / "data" / name).read_text().splitlines()
    return [json.loads(line) for line in lines]


def case_of(line):
    return Case(**{name: line[name] for name in Case._fields if name in line})


def call_of(case, device="h100+cublas"):
    """src, the weights and the keywords of `matmul` that say what PyTorch was asked."""
    drawn = draw(case)
    own = {"s8": "s32", "tf32": "f32", "f8_e4m3": "f32"}.get(case.type, case.type)
    options = {"device": device, "dtype": case.out or own, "bias": drawn.get("bias")}
    if case.type == "tf32":
        options["fpmath"] = "tf32"
    if case.fast_accum:
        options["accumulate"] = "relaxed"
    if not case.split_allowed and case.type in ("f16", "bf16"):
        options["strategy"] = emugpu.Strategy(split_k=1)
    if case.scales != "none":
        options["scales"] = {"src": drawn["x_scale"], "weights": drawn["w_scale"]}
    if case.alpha != 1 and case.bias:  # addmm does not scale its first operand
        drawn["c"] = np.broadcast_to(options.pop("bias"), (case.m, case.n))
    if case.alpha != 1:
        options["output_scale"] = case.alpha
    if "c" in drawn:
        options |= {"out": drawn["c"].copy(), "post_ops": [emugpu.Sum(case.beta or 1)]}
    return drawn["x"], drawn["w"].swapaxes(-1, -2), options


def sha256(result):
    return hashlib.sha256(np.ascontiguousarray(result).tobytes()).hexdigest()
