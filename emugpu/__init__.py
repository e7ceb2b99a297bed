"""Runs a GPU's work on a CPU, with the GPU's own rounding.

The public interface is `__all__` and the modules `bmnk`, `testing`, `torch` and `triton`.
Everything else is private and may change.
"""

import importlib
from types import ModuleType

from emugpu.api.conv import conv
from emugpu.api.einsum import einsum
from emugpu.api.matmul import gemm, matmul
from emugpu.api.mma import mma
from emugpu.api.plans import Plan, plan
from emugpu.api.reorder import reorder
from emugpu.api.virtual_gpu import virtual_gpu
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.errors import CheckFailed, InvalidProblem, Unsupported
from emugpu.problem.groups import DynamicScale, Grouped
from emugpu.problem.packed import Packed, pack
from emugpu.problem.post_ops import Binary, Dropout, Eltwise, PRelu, Select, Stochastic, Sum
from emugpu.problem.quantized import quantize
from emugpu.problem.tensor import TensorDesc
from emugpu.tools.probe.search import probe

__version__ = "0.1.0"

__all__ = [
    "Binary",
    "CheckFailed",
    "Device",
    "Dropout",
    "DynamicScale",
    "Eltwise",
    "Grouped",
    "InvalidProblem",
    "PRelu",
    "Packed",
    "Plan",
    "Select",
    "Stochastic",
    "Strategy",
    "Sum",
    "TensorDesc",
    "Unsupported",
    "conv",
    "einsum",
    "gemm",
    "matmul",
    "mma",
    "pack",
    "plan",
    "probe",
    "quantize",
    "reorder",
    "virtual_gpu",
]


def __getattr__(name: str) -> ModuleType:
    """The public modules load on first use, since some of them need other packages."""
    if name in ("bmnk", "testing", "torch", "triton"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
