"""Running a plan on NumPy arrays: allocating the result, and handling operands that overlap it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from emugpu.api.operands import unbroadcast
from emugpu.api.request import Arrays
from emugpu.backends import checked, cpu, dynamic
from emugpu.backends.cpu.resources import memory_limit
from emugpu.errors import InvalidProblem
from emugpu.planning.dynamic_scale import product_pass, scaling_pass
from emugpu.plans.plan import Plan
from emugpu.problem.packed import Packed
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import TensorDesc, format_shape

_Result = TypeVar("_Result")
_OUTPUTS = ("dst", "mask")

# Past this effort, NumPy gives up on proving that two views are disjoint.
_OVERLAP_EFFORT = 100_000


def emulator_runner(plan: Plan, check: bool) -> Callable[[Arrays], np.ndarray]:
    load: Callable[[Plan], Callable[[Arrays], object]] = checked.load if check else cpu.load
    return host_runner(plan.problem, load_passes(plan, load))


def load_passes(plan: Plan, load: Callable[[Plan], dynamic.Run[_Result]]) -> dynamic.Run[_Result]:
    """Load the plan on a back end. With a dynamic dst scale, a second pass runs on the CPU."""
    if plan.problem.attrs.dynamic_scale is None:
        return load(plan)
    return dynamic.load(plan.problem, load(product_pass(plan)), cpu.load(scaling_pass(plan)))


def host_runner(
    problem: Problem, run: Callable[[Arrays], object]
) -> Callable[[Arrays], np.ndarray]:
    """Wrap `run`, which writes dst in place, as a runner that allocates dst and returns it."""
    dst, is_dynamic = problem.dst, problem.attrs.dynamic_scale is not None
    outputs = output_names(is_dynamic)
    shape, dtype = dst.shape, dst.dtype
    fits = math.prod(shape) * dtype.itemsize <= memory_limit()

    def runner(arrays: Arrays) -> np.ndarray:
        has_other_outputs = "mask" in arrays or is_dynamic
        if has_other_outputs or ("dst" in arrays and not cpu.is_dense_and_apart(arrays, "dst")):
            check_outputs(arrays, outputs)
            _copy_overlapped_inputs(arrays, outputs)
        if "dst" not in arrays:
            arrays["dst"] = np.empty(shape, dtype) if fits else allocate(dst)
        result: np.ndarray = arrays["dst"]
        if "old" in arrays:
            np.copyto(result, arrays["old"])
        run(arrays)
        return result

    return runner


def allocate(desc: TensorDesc, name: str = "the result") -> np.ndarray:
    """A new dense array. One too large for memory is refused here: the system would overcommit."""
    require_memory(
        math.prod(desc.shape) * desc.dtype.itemsize, f"{name}, {format_shape(desc.shape)},"
    )
    return np.empty(desc.shape, desc.dtype)


def require_memory(size: int, what: str) -> None:
    if size > memory_limit():
        raise MemoryError(
            f"{what} needs {size / 2**30:,.1f} GiB of memory, "
            f"and this machine has {memory_limit() / 2**30:,.1f} GiB"
        )


def output_names(dynamic_scale: bool) -> tuple[str, ...]:
    """The operands that a run writes, if they are given."""
    return (*_OUTPUTS, "dst_scale") if dynamic_scale else _OUTPUTS


def check_outputs(arrays: Arrays, names: tuple[str, ...] = _OUTPUTS) -> None:
    """Raise if an output array is read-only, or overlaps itself or another output."""
    outputs = {name: arrays[name] for name in names if isinstance(arrays.get(name), np.ndarray)}
    for name, array in outputs.items():
        if not array.flags.writeable:
            raise InvalidProblem(f"{label(name)} is read-only; expected a writable array")
        if not array.flags.forc and _overlaps_itself(array):
            raise InvalidProblem(
                f"{label(name)} overlaps itself: its strides {array.strides} "
                "give several elements the same memory"
            )
    for one, other in itertools.combinations(outputs, 2):
        if _overlap(outputs[one], outputs[other]):
            raise InvalidProblem(f"{label(other)} overlaps {label(one)}; expected separate arrays")


def _copy_overlapped_inputs(arrays: Arrays, names: tuple[str, ...]) -> None:
    for output in [arrays[name] for name in names if name in arrays]:
        for name, array in arrays.items():
            if type(array) is Packed:
                if _overlap(array.buffer, output):
                    arrays[name] = Packed(array.buffer.copy(), array.desc)
            elif name not in names and _overlap(array, output):
                arrays[name] = np.broadcast_to(unbroadcast(array).copy(order="K"), array.shape)


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    return np.may_share_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]


def _overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements share memory. Each dim's first slice is compared with the others."""
    while array.ndim and array.size:
        if _overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
