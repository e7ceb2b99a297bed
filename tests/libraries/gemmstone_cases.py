"""The recorded gemmstone cases, as arguments of `emugpu.plan` and `emugpu.matmul`."""

import csv
from pathlib import Path

import emugpu

with (Path(__file__).parents[1] / "data/gemmstone_cases.csv").open() as file:
    CASES = [
        {name: int(x) if x.lstrip("-").isdigit() else x for name, x in row.items()}
        for row in csv.DictReader(file)
    ]


def described(shape, type_, transposed=False):
    tag = {2: "ba", 3: "acb"}[len(shape)] if transposed else None
    return emugpu.TensorDesc(shape, type_, tag=tag)


def arguments(case, make=described):
    """src, the weights and the keywords. `make(shape, type, transposed)` makes each operand."""
    m, n, k = case["m"], case["n"], case["k"]
    batch, ones = ((case["batch"],), (1,)) if case["batch"] > 1 else ((), ())

    def per_group(group, type_):
        shape = (1, 1) if group == -1 else (k // group, n)
        return {"weights": make(ones + shape, type_)}

    device = case["device"] + "+onednn-3.13"
    options = {"device": device, "dtype": case["dst"], "deterministic": bool(case["deterministic"])}
    options |= {"fpmath": case["fpmath"], "accumulate": case["acc_mode"]}
    if case["scale_group"]:
        options["scales"] = per_group(case["scale_group"], case["scale_type"])
    if case["zp_group"]:
        options["zero_points"] = per_group(case["zp_group"], case["zp_type"])
    if case["bias"]:
        options["bias"] = make((*ones, 1, n), case["dst"] if "f16" in case["dst"] else "f32")
    if case["post_op"] == "add":
        options["post_ops"] = [emugpu.Binary("add", make((*ones, 1, n), "f32"))]
    elif case["post_op"] != "none":
        options["post_ops"] = [emugpu.Sum() if case["post_op"] == "sum" else emugpu.Eltwise("relu")]
    src = make((*batch, m, k), case["src"], case["trans_src"])
    return src, make((*batch, k, n), case["weights"], case["trans_weights"]), options
