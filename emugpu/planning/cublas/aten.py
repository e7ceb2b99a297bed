"""Products that PyTorch computes on an NVIDIA GPU with kernels of its own, or of cuDNN."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from emugpu.devices.device import Device
from emugpu.planning.cublas.arithmetic import InputFormats, arithmetic_of, input_formats
from emugpu.planning.cublas.evidence import evidence_of_unit
from emugpu.planning.cublas.tiles import likely_tiles
from emugpu.planning.overrides import Overrides
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped, scale_steps
from emugpu.planning.tiling import with_launches, with_overrides
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.evidence import Evidence
from emugpu.plans.limits import input_family
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


@dataclass(frozen=True)
class AtenKernel:
    """A planner for one such kernel. `assumption` says what was not measured on an H100."""

    name: str
    uses_tensor_cores: bool
    levels: tuple[Level, ...] = ()
    starts_from_bias: bool = False
    assumption: str | None = None
    is_fp8: bool = False

    def obstacles(self, problem: Problem, device: Device) -> Iterator[Obstacle]:
        types = (DType.F8_E4M3,) if self.is_fp8 else (DType.F32, DType.F16, DType.BF16)
        if problem.src.type not in types or input_formats(problem, device) is None:
            listed = " or ".join(types)
            yield Obstacle(
                f"it takes {listed}, by weights that are no wider", "convert the operands"
            )

    def plan(self, problem: Problem, device: Device, overrides: Overrides) -> Plan:
        arithmetic, evidence = self._arithmetic(problem, device), evidence_of_unit(device)
        if evidence.level != "measured" and not self.uses_tensor_cores:
            evidence = Evidence("assumed", ("the kernel was measured on an H100 only",))
        if self.assumption:
            evidence = evidence.weakened("assumed", self.assumption)
        tiles = likely_tiles(problem, device, input_family(arithmetic.dot), 1)
        own = Plan(
            problem,
            device,
            device,
            self.name,
            arithmetic,
            tiles,
            (),
            "the kernel has only one order of summation",
        )
        return with_overrides(with_launches(replace(own, evidence=evidence)), overrides)

    def _arithmetic(self, problem: Problem, device: Device) -> Arithmetic:
        formats = (
            input_formats(problem, device) if self.uses_tensor_cores else InputFormats("f32", "f32")
        )
        assert formats is not None
        found = arithmetic_of(problem, device, formats, is_split=False)
        if self.starts_from_bias and found.steps[:1] == (Step("add", "bias"),):
            found = replace(found, start="bias", steps=found.steps[1:])
        if self.is_fp8:  # Its epilogue takes the rows' scales first, where cuBLAS takes them last.
            names = [x for x in INPUT_SCALES if given(problem, x) and not is_grouped(problem, x)]
            return replace(found, steps=tuple(scale_steps(problem, names))) if names else found
        return replace(found, reduction=replace(found.reduction, levels=self.levels))


ATTENTION = AtenKernel("aten.attention", True, assumption="it stands in for a fused kernel")
GROUPED_MM = AtenKernel("aten.grouped_mm", True)
SCALED_GROUPED_MM = AtenKernel("aten.scaled_grouped_mm", True, is_fp8=True)
INT8_MM = AtenKernel("aten.int8mm", False)
# Eight warps take 128 k elements each in turn. A warp adds its instructions' results in f32.
INT4_MM = AtenKernel("aten.int4mm", True, (Level(parts=8, chunk=128, onto="zero"), Level(chunk=16)))
DEPTHWISE_2D = AtenKernel("aten.depthwise2d", False, starts_from_bias=True)
DEPTHWISE_3D = AtenKernel("aten.depthwise3d", False)
CUDNN_DEPTHWISE = AtenKernel(
    "cudnn.depthwise", False, assumption="cuDNN has several depthwise kernels, by an unknown rule"
)

KERNELS = {
    each.name: each
    for each in (
        ATTENTION,
        GROUPED_MM,
        SCALED_GROUPED_MM,
        INT8_MM,
        INT4_MM,
        DEPTHWISE_2D,
        DEPTHWISE_3D,
        CUDNN_DEPTHWISE,
    )
}
