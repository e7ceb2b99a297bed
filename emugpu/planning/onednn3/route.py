"""Whether gemmstone runs a problem alone, with a second pass for the epilogue, or not at all."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from emugpu.devices.device import Device
from emugpu.planning.onednn3.choice import Choice, choose
from emugpu.planning.onednn3.describe import gpu_of, matmul_of
from emugpu.planning.onednn3.query import Matmul, query_of
from emugpu.planning.onednn3.scope import beyond_scope
from emugpu.planning.onednn3.support import beyond_a_second_pass, product_obstacles, unfused
from emugpu.planning.scaling import INPUT_SCALES, is_grouped, zero_point_obstacles
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Declined
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


class Route(NamedTuple):
    """How oneDNN runs a problem. `matmul` is what the kernel computes.

    If there is a `second_pass`, it says why the kernel only sums. If `is_real` is false, that pass
    is emugpu's own, for a problem that is beyond oneDNN or the model of it.
    """

    matmul: Matmul | None
    choice: Choice | None
    obstacles: tuple[Obstacle, ...] = ()
    second_pass: str | None = None
    is_real: bool = True

    @property
    def is_compiled(self) -> bool:
        """Whether oneDNN's kernel in OpenCL C applies the epilogue."""
        return self.second_pass is not None and self.is_real

    @property
    def declined(self) -> Declined:
        if self.second_pass is None:
            return ()
        remedy = "apply the epilogue afterwards"
        return (("gemmstone with its steps", (Obstacle(self.second_pass, remedy),)),)


@lru_cache(maxsize=8)  # each planner asks twice
def route_of(problem: Problem, device: Device) -> Route:
    if obstacle := _first_obstacle(problem):
        return Route(None, None, (obstacle,))
    matmul = matmul_of(problem)
    if found := tuple(product_obstacles(problem, matmul)):
        return Route(None, None, found)
    feature = next(unfused(problem, matmul, device.arch), None)
    beyond = " and ".join(beyond_scope(problem))
    if beyond and not (feature and problem.attrs.rounding):
        return _stand_in(problem, matmul, device, beyond)
    if feature is None and (choice := _choose(matmul, device)):
        return Route(matmul, choice)
    reason = (
        f"the kernel does not take {feature}" if feature else _no_kernel(problem, device).reason
    )
    if excluded := next(beyond_a_second_pass(problem, matmul), None):
        reason += f", and a second pass does not take {excluded}"
        return Route(matmul, None, (Obstacle(reason, f"avoid {feature or excluded}"),))
    bare = _bare(matmul, DType.S32 if matmul.is_integer else DType.F32)
    declined = next(unfused(problem, bare, device.arch), "").startswith("a result")
    if declined or (choice := _choose(bare, device)) is None:
        return Route(bare, None, (_no_kernel(problem, device),), reason)
    return Route(bare, choice, (), reason)


def _first_obstacle(problem: Problem) -> Obstacle | None:
    if problem.has_runtime_dims:
        return Obstacle("dims or strides are run-time", "plan with the real sizes")
    if 0 in problem.dst.shape or problem.src.shape[-1] == 0:
        return Obstacle("the problem is empty, and no kernel is launched", "use sizes of 1 or more")
    is_narrow = max(problem.src.type.bits, problem.weights.type.bits) <= 8
    if is_narrow and any(problem.attrs.group_along_k(name) % 16 for name in INPUT_SCALES):
        return Obstacle("a scale changes along k within 16 elements", "use groups of 16, 32 ...")
    return next(zero_point_obstacles(problem), None)


def _stand_in(problem: Problem, matmul: Matmul, device: Device, beyond: str) -> Route:
    is_scaled = any(is_grouped(problem, name) for name in INPUT_SCALES)
    is_exact = matmul.is_integer and matmul.accumulate not in ("f32", "relaxed") and not is_scaled
    bare = _bare(matmul, DType.S32 if is_exact else DType.F32)
    declines = device.arch == "xe_lp" and (
        bare.group or (not bare.weights.type.is_float and not is_exact)
    )
    if declines or (choice := _choose(bare, device)) is None:
        return Route(None, None, (_no_kernel(problem, device),), is_real=False)
    return Route(bare, choice, (), f"oneDNN's choice is not modelled for {beyond}", is_real=False)


def _bare(matmul: Matmul, dst: DType) -> Matmul:
    return matmul._replace(dst=dst, epilogue=(), beta=0.0, has_dst_zero_point=False)


def _choose(matmul: Matmul, device: Device) -> Choice | None:
    return choose(query_of(matmul, gpu_of(device)))


def _no_kernel(problem: Problem, device: Device) -> Obstacle:
    return Obstacle(
        f"no kernel of the catalogue takes {problem.src.type} x {problem.weights.type} "
        f"with this layout and these attributes on {device.arch}",
        "give src and the weights one type, or use 16-bit src with 4- or 8-bit weights",
    )
