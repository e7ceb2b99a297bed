"""Run an unchanged PyTorch model with a GPU's arithmetic.

with emugpu.torch.emulate(device="h100") as report:
    model(inputs)
print(report)
"""

from emugpu.system import import_extra

import_extra("torch", "torch")

from emugpu.formats.golden import Golden  # noqa: E402
from emugpu.torch._compare import compare  # noqa: E402
from emugpu.torch._drift import Drift, ModuleDrift  # noqa: E402
from emugpu.torch._emulate import emulate  # noqa: E402
from emugpu.torch._golden import GoldenComparison, assert_matches_golden  # noqa: E402
from emugpu.torch._quantize import quantize  # noqa: E402
from emugpu.torch._record import record  # noqa: E402
from emugpu.torch._report import Layer, Missed, Operator, Report  # noqa: E402

__all__ = [
    "Drift",
    "Golden",
    "GoldenComparison",
    "Layer",
    "Missed",
    "ModuleDrift",
    "Operator",
    "Report",
    "assert_matches_golden",
    "compare",
    "emulate",
    "quantize",
    "record",
]
