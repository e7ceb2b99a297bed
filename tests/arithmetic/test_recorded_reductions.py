"""An H100's reductions, softmax and norms, from the planners and the engine, without PyTorch."""

import json
import lzma
import math
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from seeds import seeds

from emugpu.backends.cpu import load_rows
from emugpu.devices.files import as_device
from emugpu.planning.aten.card import card_of
from emugpu.planning.aten.layer_norm import RMS_EPSILON, plan_layer_norm, plan_rms_norm
from emugpu.planning.aten.reduce_kernel import plan_reduction
from emugpu.planning.aten.softmax import plan_softmax
from emugpu.problem.strided import Strided
from emugpu.problem.tags import dense_strides
from recorder.seeded_tensors import NUMPY_TYPES, Stored, digest, operator_inputs

FAMILIES = ["sum", "mean", "var", "norm", "softmax", "log_softmax", "layer_norm", "rms_norm"]
CASES_PER_FAMILY = 12


@cache
def cases_of(family):
    """Those that are quick under an emulator, and call nothing but the operator."""
    with lzma.open(Path(__file__).parents[1] / "data/h100_cuda_operators.jsonl.xz", "rt") as lines:
        cases = [json.loads(line) for line in lines if f'"family":"{family}"' in line]
    small = [case for case in cases if math.prod(case["inputs"]["x"]["shape"]) <= 300_000]
    return [case for case in small if "full_like" not in case["call"]]


class Tensor:
    """The few methods that the recorded calls use. Each returns a list of arrays."""

    def __init__(self, type, stored):
        self.array, self.shape = stored.view, stored.shape
        self.layout = Strided(type, stored.shape, stored.strides, stored.offset)
        self.softmax, self.log_softmax = partial(self._softmax, False), partial(self._softmax, True)
        for name in ("sum", "mean", "var", "std"):
            setattr(self, name, partial(self.reduce, name))

    def new(self, shape, type=None):
        type = type or self.layout.type
        memory = np.empty(math.prod(shape), NUMPY_TYPES[type])
        return Tensor(type, Stored(memory, tuple(shape), dense_strides(shape), 0))

    def reduce(self, operator, dims, keepdim=False, dtype=None, correction=1, results=1):
        dims = {dim % len(self.shape) for dim in np.ravel(dims)}
        kept = [size for dim, size in enumerate(self.shape) if dim not in dims]
        outputs = [self.new(kept, dtype) for _ in range(results)]
        card, layouts = card_of(as_device("h100")), [each.layout for each in outputs]
        plan = plan_reduction(card, operator, self.layout, dims, layouts, correction)
        return run(plan, outputs, self)

    def _softmax(self, logarithm, dim, dtype=None):
        x, out = self, self.new(self.shape, dtype)
        if dtype and self.layout.type == "bf16":
            x = self.new(self.shape, dtype)
            x.array[...] = self.array
        return run(plan_softmax(x.layout, dim % len(x.shape), out.layout, logarithm), [out], x)


def run(plan, outputs, *inputs):
    load_rows(plan).run(*(each.array.ctypes.data for each in (*outputs, *inputs) if each))
    return [each.array for each in outputs]


def layer_norm(x, row, weight=None, bias=None, eps=1e-5):
    out, parameters = x.new(x.shape), [each and each.layout for each in (weight, bias)]
    plan = plan_layer_norm(x.layout, len(row), *parameters, eps, [out.layout])
    return run(plan, [out], x, weight, bias)


def rms_norm(x, row, weight=None, eps=RMS_EPSILON):
    out = x.new(x.shape)
    plan = plan_rms_norm(x.layout, len(row), weight and weight.layout, eps, out.layout)
    return run(plan, [out], x, weight)


def vector_norm(x, order, dims, dtype=None):
    return x.reduce(f"norm{order}", dims, dtype=dtype)


def var_mean(x, dims, correction):
    return x.var(dims, correction=correction, results=2)


NAMES = {
    "f32": "f32",
    "F": SimpleNamespace(layer_norm=layer_norm, rms_norm=rms_norm),
    "torch": SimpleNamespace(var_mean=var_mean, linalg=SimpleNamespace(vector_norm=vector_norm)),
}


@pytest.mark.parametrize("seed", seeds(6, CASES_PER_FAMILY))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample_of_the_recorded_calls(cpu_paths, family, seed):
    cases = cases_of(family)
    case = cases[seed * len(cases) // CASES_PER_FAMILY]
    inputs = {k: Tensor(case["inputs"][k]["type"], x) for k, x in operator_inputs(case).items()}
    for label in cpu_paths(threads=(3,)):
        assert digest(eval(case["call"], NAMES | inputs)) == case["result"], (label, case)
