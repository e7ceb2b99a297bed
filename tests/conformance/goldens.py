"""The stored goldens, as arguments of `emugpu.matmul`."""

import csv
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided
from oracle import BF16

import emugpu

DATA = Path(__file__).parents[1] / "data"
NOCOPY_INDEX = list(csv.DictReader((DATA / "nocopy_goldens/index.csv").read_text().splitlines()))
MATMUL_CASES = json.loads((DATA / "matmul_goldens.json").read_text())["cases"]


@dataclass
class Golden:
    src: np.ndarray
    weights: np.ndarray
    options: dict
    buffer: np.ndarray  # All of dst, with its gaps. options["out"] is a view of it.
    expected: np.ndarray  # What `buffer` must hold afterwards.
    facts: dict

    def run(self, **options):
        emugpu.matmul(self.src, self.weights, **self.options, **options)
        return self.buffer

    def plan(self, **options):
        return emugpu.plan(self.src, self.weights, **self.options, **options)


def view(buffer, shape, strides):
    return as_strided(buffer, shape, [stride * buffer.itemsize for stride in strides])


@cache
def load(path):
    with np.load(DATA / path) as file:
        return dict(file)


def nocopy_golden(name):
    """A column-major GEMM as the row-major product whose src is B and whose weights are A."""
    arrays = load(f"nocopy_goldens/{name}")
    p = json.loads(str(arrays["params"]))
    m, n, k = p["m"], p["n"], p["k"]

    def matrix(buffer, letter, shape):
        ld = p[f"ld{letter}"]
        strides = (1, ld) if p.get(f"trans{letter}") else (ld, 1)
        return view(buffer, (*p["batch_dims"], *shape), (*p[f"stride_{letter}"], *strides))

    def vector(form):
        return arrays["co"].reshape({"scalar": (), "m": (m,), "n": (n, 1)}[form])

    buffer = arrays["c_in"].copy()
    options = {
        "out": matrix(buffer, "c", (n, m)),
        "output_scale": p["alpha"],
        "post_ops": [emugpu.Sum(p["beta"])] if p["beta"] else [],
        "device": emugpu.Device(
            arch=p["arch"], eu_count=p["hw_threads"] // 7, hw_threads=p["hw_threads"]
        ),
    }
    if p["eltwise"] != "none":
        numbers = (p[f"eltwise_{part}"] for part in ("alpha", "beta", "scale"))
        options["post_ops"].append(emugpu.Eltwise(p["eltwise"], *numbers))
    if p["bias"] != "none":
        options["bias"] = vector(p["bias"])
    if p["c_type"] == "s32":
        options["zero_points"] = {"src": p["bo"], "weights": p["ao"]}
    if p["c_offset"] != "none":
        options["zero_points"]["dst"] = vector(p["c_offset"])
    src, weights = matrix(arrays["b"], "b", (n, k)), matrix(arrays["a"], "a", (k, m))
    return Golden(src, weights, options, buffer, arrays["c_out"], p)


def matmul_array(key, type_name="u8"):
    array = load("matmul_goldens.npz")[key]
    return array.view(BF16) if type_name == "bf16" else array


def _tensor(entry):
    return view(matmul_array(entry["array"], entry["dt"]), entry["dims"], entry["strides"])


def _per_tensor(entries):
    return {
        "weights" if name == "wei" else name: matmul_array(entry["array"], entry["dt"])
        for name, entry in entries.items()
    }


def post_op(entry, tensor=_tensor):
    match entry["kind"]:
        case "sum":
            return emugpu.Sum(entry["scale"], entry["zero_point"])
        case "eltwise":
            return emugpu.Eltwise(entry["alg"], entry["alpha"], entry["beta"])
        case "binary":
            return emugpu.Binary(entry["alg"], tensor(entry["src1"]))
    return emugpu.PRelu(tensor(entry["weights"]))


def matmul_golden(case):
    dst, dropout = case["dst"], case["dropout"]
    buffer = matmul_array(dst["array"], dst["dt"]).copy()
    options = {
        "impl": "ref_matmul",
        "out": view(buffer, dst["dims"], dst["strides"]),
        "bias": _tensor(case["bias"]) if case["bias"] else None,
        "scales": _per_tensor(case["scales"]),
        "zero_points": _per_tensor(case["zero_points"]),
        "post_ops": [post_op(entry) for entry in case["post_ops"]],
    }
    if dropout:
        mask = np.full(dst["dims"], 7, np.uint8)
        options["dropout"] = emugpu.Dropout(dropout["p"], dropout["seed"], mask)
    expected = matmul_array(case["expected"], dst["dt"])
    return Golden(_tensor(case["src"]), _tensor(case["wei"]), options, buffer, expected, case)


def assert_within_tolerance(golden):
    got, expected = golden.buffer.astype(np.float64), golden.expected.astype(np.float64)
    np.testing.assert_allclose(got, expected, golden.facts["rtol"], golden.facts["atol"])
