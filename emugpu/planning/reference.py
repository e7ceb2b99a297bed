"""oneDNN's reference matmul, extended to take any problem that the other planners decline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.library import Library
from emugpu.planning.overrides import Overrides
from emugpu.planning.scaling import INPUT_ZERO_POINTS
from emugpu.planning.tiling import with_overrides
from emugpu.plans.arithmetic import Arithmetic, Staging, Step
from emugpu.plans.dot import vector_dot
from emugpu.plans.launches import Launch, ceil_div, whole_launch
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc, is_transposed
from emugpu.problem.problem import Problem, beta_of
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import varying_dims

_GROUP_SIZE = 32
_TILES_PER_GROUP = 1024
_OLDER_TYPES = (DType.F32, DType.F16, DType.BF16, DType.S32, DType.S8, DType.U8)
_K_AXES = {"src_scale": -1, "src_zero_point": -1, "weights_scale": -2, "weights_zero_point": -2}


@dataclass(frozen=True)
class ReferencePlanner:
    library: Library

    def obstacles(self, problem: Problem, device: Device) -> Iterator[Obstacle]:
        """There are none: every well-formed problem runs."""
        return iter(())

    def plan(self, problem: Problem, device: Device, overrides: Overrides) -> Plan:
        arithmetic, evidence = self.library.own_reference(problem, device) or (
            _arithmetic(GemmDesc(problem), self.library.saturates_fp8),
            self.library.reference_evidence(device),
        )
        why = "each work-item strides over 4x2 tiles of the result"
        plan = Plan(
            problem, device, device, "ref_matmul", arithmetic, *_schedule(problem, device), why
        )
        return with_overrides(replace(plan, evidence=evidence), overrides)


def _schedule(problem: Problem, device: Device) -> tuple[Strategy, tuple[Launch, ...]]:
    gemm = GemmDesc(problem)
    strategy = Strategy(
        unroll_m=2,
        unroll_n=4,
        unroll_k=2,
        subgroup_size=architectures()[device.arch].subgroup_size,
        wg_m=_GROUP_SIZE,
        wg_n=1,
        block_k=0 if gemm.k == RUNTIME else gemm.k,
        kind="strided",
    )
    # oneDNN computes the work size with the tile's sides exchanged, unless dst is transposed.
    halved, quartered = (gemm.m, gemm.n) if is_transposed(problem.dst) else (gemm.n, gemm.m)
    work = gemm.batch * ceil_div(halved, 2) * ceil_div(quartered, 4)
    items = _GROUP_SIZE * ceil_div(work, _TILES_PER_GROUP)
    return strategy, whole_launch(gemm, beta_of(problem), (items, 1, 1), (_GROUP_SIZE, 1, 1))


def _arithmetic(gemm: GemmDesc, saturates_fp8: bool) -> Arithmetic:
    problem = gemm.problem
    steps = finishing_steps(problem, fp8_store="saturate" if saturates_fp8 else "through_f16")
    if _is_low_precision(problem):
        return _by_groups(problem, gemm.k, steps)
    if gemm.c_type == DType.BF16:
        steps.append(Step("flush_subnormal"))
    return Arithmetic(
        dot=vector_dot(DType.F32),
        reduction=Reduction(gemm.k),
        steps=tuple(steps),
        start=None if problem.bias is None else "bias",
        src=_staging(problem, "src", scaled=True),
        weights=_staging(problem, "weights", scaled=True),
    )


def _is_low_precision(problem: Problem) -> bool:
    """Whether src or the weights need what came after oneDNN 3.7: a newer type, or groups."""
    params = [param for name, param in problem.attrs.params().items() if name in _K_AXES]
    descs = [problem.src, problem.weights, *(param.desc for param in params)]
    # In a grouped convolution, the axis of the channels is split into two.
    most_axes = 1 + (problem.window is not None)
    return any(desc.type not in _OLDER_TYPES for desc in descs) or any(
        len(axes := varying_dims(param.desc)) > most_axes
        or any(param.group(axis) > 1 for axis in axes)
        for param in params
    )


def _by_groups(problem: Problem, k: int, steps: list[Step]) -> Arithmetic:
    """A partial sum for each range of k with the same scales and zero points.

    An integer operand that multiplies floats is dequantized first. Other scales multiply the
    partial sums.
    """
    params = problem.attrs.params()
    types = {"src": problem.src.type, "weights": problem.weights.type}
    in_integers = all(not type_.is_float and type_.bits <= 8 for type_ in types.values()) and all(
        not params[name].desc.type.is_float for name in INPUT_ZERO_POINTS if name in params
    )
    dequantized = {side: not in_integers and not type_.is_float for side, type_ in types.items()}
    sum_scales = tuple(
        f"{side}_scale" for side in types if not dequantized[side] and f"{side}_scale" in params
    )
    groups = {params[name].group(axis) for name, axis in _K_AXES.items() if name in params} - {0}
    chunk = min(groups, default=None)
    irregular = chunk is not None and any(group % chunk for group in groups)
    cuts = irregular and sorted({cut for group in groups for cut in range(group, k, group)})
    level = Level(
        chunk=chunk,
        cuts=tuple(cuts) if cuts else None,
        scales=sum_scales,
        type=DType.F32,
        onto="zero",
    )
    bias = [] if problem.bias is None else [Step("add", "bias")]
    return Arithmetic(
        dot=vector_dot(DType.S32 if in_integers else DType.F32),
        reduction=Reduction(k, (level,) if groups or sum_scales or in_integers else ()),
        steps=(*bias, *steps),
        src=_staging(problem, "src", scaled=dequantized["src"]),
        weights=_staging(problem, "weights", scaled=dequantized["weights"]),
    )


def _staging(problem: Problem, tensor: str, *, scaled: bool) -> Staging:
    names = (f"{tensor}_zero_point", f"{tensor}_scale")
    zero_point, scale = (name if name in problem.attrs.params() else None for name in names)
    return Staging(zero_point, scale if scaled else None)
