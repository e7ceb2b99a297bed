"""oneDNN's Intel GPU GEMM without the GPU: the same bits on any CPU, at BLAS speed.

The public interface is `__all__` and the modules `bmnk`, `testing` and `torch`.
Everything else is private and may change.
"""

from emugpu.api.matmul import gemm, matmul
from emugpu.api.plans import Plan, plan
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.errors import CheckFailed, InvalidProblem, Unsupported
from emugpu.problem.post_ops import Binary, Dropout, Eltwise, PRelu, Sum
from emugpu.problem.tensor import TensorDesc

__version__ = "0.1.0"

__all__ = [
    "Binary",
    "CheckFailed",
    "Device",
    "Dropout",
    "Eltwise",
    "InvalidProblem",
    "PRelu",
    "Plan",
    "Strategy",
    "Sum",
    "TensorDesc",
    "Unsupported",
    "gemm",
    "matmul",
    "plan",
]
