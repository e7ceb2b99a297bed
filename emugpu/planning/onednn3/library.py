"""oneDNN 3.13, as OpenVINO and PyTorch's XPU back end call it."""

from emugpu.planning.library import Library
from emugpu.planning.onednn3 import gemmstone, systolic
from emugpu.planning.onednn3.evidence import BEYOND_THE_REFERENCE
from emugpu.planning.onednn3.reference import real_reference
from emugpu.planning.onednn3.time_model import GemmstoneTimeModel

ONEDNN_3 = Library(
    name="onednn-3.13",
    title="oneDNN 3.13",
    planners={"systolic": systolic, "gemmstone": gemmstone},
    reference_evidence=lambda device: BEYOND_THE_REFERENCE,
    own_reference=real_reference,
    time_model=GemmstoneTimeModel(),
    special_cases=("systolic",),
    catalogue_planner="gemmstone",
    catalogue_ids=gemmstone.suitable_ids,
    pytorch_backend="xpu",
)
