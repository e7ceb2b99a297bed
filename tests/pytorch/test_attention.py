"""`scaled_dot_product_attention` inside `emulate`, on an NVIDIA GPU."""

import contextlib

import numpy as np
import pytest
from conformance.attention_cases import cost, operands_of, recorded_cases, sha256
from seeds import seeds

import emugpu
from emugpu.problem.foreign import to_torch

torch = pytest.importorskip("torch")
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

attend = torch.nn.functional.scaled_dot_product_attention
FORCED = {"flash": SDPBackend.FLASH_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}


def repeated(case):
    """The hash of a recorded call's result, and the report."""
    operands = [None if x is None else to_torch(x) for x in operands_of(case)]
    options = {"is_causal": case["causal"], "scale": case["scale"]}
    forced = sdpa_kernel(FORCED[case["force"]]) if case["force"] else contextlib.nullcontext()
    with emugpu.torch.emulate("h100", compare=False) as report, forced:
        result = attend(*operands, **options, enable_gqa=case["h"] != case["hk"])
    return sha256(result.contiguous().view(torch.uint8).numpy()), report


def test_small_recorded_calls():
    for case in recorded_cases():
        if case["kernel"] != "math" and cost(case) < 1e6:
            found, report = repeated(case)
            assert (found, report.layers[0].impl) == (case["sha256"], case["kernel"])
