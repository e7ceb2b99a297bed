"""oneDNN 2.3, which has generated kernels for Gen9 and Xe-LP."""

from emugpu.planning.intel_evidence import reference_evidence
from emugpu.planning.library import Library
from emugpu.planning.onednn2 import nocopy, ref_gemm
from emugpu.planning.onednn2.time_model import NocopyTimeModel

ONEDNN_2 = Library(
    name="onednn-2.3",
    title="oneDNN 2.3",
    planners={"nocopy": nocopy, "ref_gemm": ref_gemm},
    reference_evidence=reference_evidence,
    time_model=NocopyTimeModel(),
    has_stand_in_kernels=True,
    successor="onednn-3.13",
)
