"""Attention plans in the CPU engine, against an H100's results. PyTorch takes no part."""

import numpy as np
import pytest
from conformance.attention_cases import cost, operands_of, recorded_cases, sha256
from seeds import seeds

from emugpu.backends.cpu.attention import load_attention
from emugpu.devices.files import as_device
from emugpu.planning.aten.attention import PRIORITY, choose_backend, plan_attention
from emugpu.planning.aten.card import card_of
from emugpu.problem.attention import Attention
from emugpu.problem.dtypes import DType
from emugpu.problem.strided import Strided

TYPES = {each.numpy: each for each in (DType.F32, DType.F16, DType.BF16)} | {np.dtype(bool): "bool"}
FUSED = [case for case in recorded_cases() if case["kernel"] != "math" and case["explained"]]


def strided(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Strided(TYPES[array.dtype], array.shape, strides)


def planned(operands, backend=None, scale=None, causal=False, device="h100", race_seed=None):
    scale = 1 / np.sqrt(operands[0].shape[-1]) if scale is None else scale
    problem = Attention(*(None if x is None else strided(x) for x in operands), scale, causal)
    backend = choose_backend(problem, [backend] if backend else PRIORITY)
    return plan_attention(problem, backend, card_of(as_device(device)), race_seed)


def run(plan, operands):
    """The result, the logsumexp, and whether a row was hidden."""
    shape, strides, type_ = plan.result.shape, plan.result.strides, operands[0].dtype
    memory = np.empty(1 + np.dot(np.subtract(shape, 1), strides), type_)
    result = np.ndarray(
        shape, type_, memory.view(np.uint8), 0, np.multiply(strides, type_.itemsize)
    )
    logsumexp = np.empty(shape[:3], np.float32)
    addresses = (0 if x is None else x.ctypes.data for x in (*operands, result, logsumexp))
    return result, logsumexp, load_attention(plan).run(*addresses)


def check(case, settings=("",)):
    operands = operands_of(case)
    plan = planned(operands, case["force"], case["scale"], case["causal"])
    assert (plan.kernel, plan.tile, plan.parts.count) == (
        case["kernel"],
        case["tile"],
        case["parts"],
    )
    for setting in settings:
        result, logsumexp, _ = run(plan, operands)
        if case.get("lse_sha256"):
            assert sha256(logsumexp) == case["lse_sha256"], (case["seed"], setting)
        assert sha256(result) == case["sha256"], (case["seed"], setting)


@pytest.mark.parametrize("seed", seeds(1, 20))
def test_recorded_results_and_logsumexps(seed):
    """Seed 0 has the cheapest case of each kind, and the others share all the cases."""
    for case in FUSED[seed - 1 :: 19] if seed else cheapest_of_each_kind():
        check(case)


def cheapest_of_each_kind():
    kinds = {}
    for case in sorted(FUSED, key=cost):
        kind = case["kernel"], case["type"], case["tile"], case["parts"] > 1
        kinds.setdefault((*kind, case["mask"] is None, case["causal"]), case)
    return [case for case in kinds.values() if cost(case) < 3e7]
