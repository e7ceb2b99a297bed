"""Completing the arguments of `plan.run`, and checking that they match the plan."""

from __future__ import annotations

from typing import Any

from emugpu.api.options import MODES
from emugpu.api.request import without_operands
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, Attributes
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Dropout, operand_of
from emugpu.problem.problem import Problem, label
from emugpu.problem.quantized import Quantized
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape, is_runtime

_NO_ATTRIBUTES = Attributes()


def with_known_values(planned: Problem, data: dict[str, Any], *inputs: Any) -> dict[str, Any]:
    """`matmul`'s keywords from `data`, with the planned problem's for those that are left out."""
    attrs = planned.attrs
    known: dict[str, Any] = {"dtype": planned.dst.type}
    if attrs == _NO_ATTRIBUTES:
        return known | {name: value for name, value in data.items() if value is not None}
    known |= {name: getattr(attrs, name) for name in MODES}
    if all(operand_of(op) is None for op in attrs.post_ops):
        known["post_ops"] = attrs.post_ops
    if attrs.dropout is not None:
        known["dropout"] = Dropout(attrs.dropout.p, attrs.dropout.seed)
    pairs = zip(("src", "weights"), inputs, strict=True)
    quantized = [name for name, matrix in pairs if isinstance(matrix, Quantized)]
    for name, param in attrs.params().items():
        if param.value is not None and name == "output_scale":
            known[name] = param.value
        elif param.value is not None and PARAMS[name] not in quantized:
            tensor, kind = name.split("_", 1)
            known.setdefault(f"{kind}s", {})[tensor] = param.desc.dtype.type(param.value)
    for name, value in data.items():
        if isinstance(value, dict) and isinstance(known.get(name), dict):
            known[name] = known[name] | value
        elif value is not None:
            known[name] = value
    return known


def require_like(planned: Problem, given: Problem) -> None:
    """Raise unless `given` has the operands, types, shapes and modes that were planned."""
    ours, theirs = planned.attrs, given.attrs
    expected, found = planned.operands(), given.operands()
    if list(map(without_operands, ours.post_ops)) != list(map(without_operands, theirs.post_ops)):
        raise InvalidProblem(f"post_ops are not the plan's; expected {ours.post_ops}")
    for name in ("dropout", "rounding"):
        if getattr(ours, name) is None and getattr(theirs, name) is not None:
            raise InvalidProblem(f"{name} was given, but the plan has none")
    for name in ("fpmath", "accumulate", "deterministic"):
        if getattr(ours, name) != getattr(theirs, name):
            raise InvalidProblem(f"{name} is fixed by the plan; make another plan to change it")
    for name in found.keys() - expected.keys():
        raise InvalidProblem(f"{label(name)} was given, but the plan has none")
    for name, desc in expected.items():
        if name in found:
            _require_like_tensor(name, desc, found[name])
        elif name not in theirs.neutral:
            raise InvalidProblem(f"{label(name)} is missing; the plan needs {desc}")
    if ours.dynamic_scale != theirs.dynamic_scale:
        wanted = (
            f"a DynamicScale of mode {ours.dynamic_scale!r}" if ours.dynamic_scale else "values"
        )
        raise InvalidProblem(f"scales['dst'] is not the plan's kind; expected {wanted}")
    for name, param in theirs.params().items():
        groups = ours.params()[name].groups
        if param.groups != groups and not planned.has_runtime_dims:
            raise InvalidProblem(
                f"{label(name)} has the groups {param.groups}; the plan is for {groups}"
            )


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
