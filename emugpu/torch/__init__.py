"""Run an unchanged PyTorch model with a GPU's arithmetic.

with emugpu.torch.emulate(device="h100") as report:
    model(inputs)
print(report)
"""

from emugpu.system import import_extra

import_extra("torch", "torch")

from emugpu.torch._compare import compare  # noqa: E402
from emugpu.torch._drift import Drift, ModuleDrift  # noqa: E402
from emugpu.torch._emulate import emulate  # noqa: E402
from emugpu.torch._report import Layer, Missed, Operator, Report  # noqa: E402

__all__ = ["Drift", "Layer", "Missed", "ModuleDrift", "Operator", "Report", "compare", "emulate"]
