"""Whether the data given to `plan.run` is what was planned for."""

from __future__ import annotations

from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import with_operand
from emugpu.problem.problem import Problem, label
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape, is_runtime


def require_like(planned: Problem, given: Problem) -> None:
    expected, found = planned.operands(), given.operands()
    if [with_operand(op, None) for op in planned.attrs.post_ops] != [
        with_operand(op, None) for op in given.attrs.post_ops
    ]:
        raise InvalidProblem(f"post_ops are not the plan's; expected {planned.attrs.post_ops}")
    if planned.attrs.dropout is None and given.attrs.dropout is not None:
        raise InvalidProblem("dropout was given, but the plan has none")
    for name in found.keys() - expected.keys():
        raise InvalidProblem(f"{label(name)} was given, but the plan has none")
    for name, desc in expected.items():
        if name in found:
            _require_like_tensor(name, desc, found[name])
        elif name not in given.attrs.neutral:
            raise InvalidProblem(f"{label(name)} is missing; the plan needs {desc}")


def _require_like_tensor(name: str, planned: TensorDesc, given: TensorDesc) -> None:
    same_shape = planned.ndim == given.ndim and all(
        ours in (theirs, RUNTIME) for ours, theirs in zip(planned.shape, given.shape, strict=True)
    )
    same_type = planned.type == given.type or name in PARAMS
    if not same_shape or not same_type:
        raise InvalidProblem(
            f"{label(name)} is {format_shape(given.shape)} {given.type}; "
            f"the plan is for {format_shape(planned.shape)} {planned.type}"
        )
    # Transposition selects the kernel, and so can change the bits.
    fixed_layout = name in ("src", "weights") and not is_runtime(planned)
    if fixed_layout and 0 not in given.shape and is_transposed(planned) != is_transposed(given):
        layouts = ("row-major", "transposed")
        raise InvalidProblem(
            f"{name} is {layouts[is_transposed(given)]}; "
            f"the plan is for a {layouts[is_transposed(planned)]} one"
        )
