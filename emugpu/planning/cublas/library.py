"""cuBLAS, as PyTorch's CUDA back end calls it."""

from emugpu.planning.cublas import aten, cudnn, planner
from emugpu.planning.cublas.evidence import evidence_of_unit
from emugpu.planning.cublas.time_model import CublasTimeModel
from emugpu.planning.library import Library
from emugpu.plans.evidence import Evidence

_NO_SUCH_PRODUCT = "cuBLAS has no such product, so a reference kernel computes it"

CUBLAS = Library(
    name="cublas",
    title="cuBLAS",
    planners={"cudnn": cudnn, "cublas": planner},
    special_cases=("cudnn",),
    reference_evidence=lambda device: Evidence("assumed", (_NO_SUCH_PRODUCT,)),
    best_evidence=lambda device: evidence_of_unit(device).level,
    time_model=CublasTimeModel(),
    saturates_fp8=True,
    pytorch_backend="cuda",
    pytorch_kernels=aten.KERNELS,
)
