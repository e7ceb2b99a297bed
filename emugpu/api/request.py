"""Separating a call's arrays from the rest of it, which is a hashable key of the cache.

This runs on every call, so it does as little as it can. `describe` validates the request.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.operands import (
    Operand,
    as_condition,
    as_input,
    as_numbers,
    as_output,
    as_tensor,
    as_zero_point,
    converted,
    is_resident,
    with_axis,
)
from emugpu.backends.cpu import Layouts
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, SCALES, TENSORS, Attributes, ScalarKind, kind_of
from emugpu.problem.dtypes import DType, as_dtype, types_by_numpy
from emugpu.problem.foreign import torch_type
from emugpu.problem.groups import DynamicScale, Grouped
from emugpu.problem.post_ops import (
    Dropout,
    Eltwise,
    PostOp,
    Select,
    Stochastic,
    Sum,
    as_integer,
    condition_name,
    operand_of,
    post_op_name,
    with_operand,
)
from emugpu.problem.problem import label
from emugpu.problem.quantized import Quantized
from emugpu.problem.tensor import Strided, TensorDesc

Arrays = dict[str, Operand]
"""Operands by their names in `Problem.operands`. Each may lack leading dims of size 1.

Only src and the weights may be `Packed`. Without "dst", the back end allocates the result. With
"old", which has dst's type, dst starts as a broadcast copy of it.
"""


class Extras(NamedTuple):
    """The attributes that most calls do not have."""

    scalars: tuple[tuple[str, ScalarKind], ...]  # the scales and zero points that are one number
    groups: tuple[tuple[str, tuple[int, ...]], ...]  # the group sizes that were given
    post_ops: tuple[PostOp, ...]  # without their operands
    dropout: Dropout | None  # without its mask
    modes: tuple[tuple[str, Any], ...]  # fields of `Attributes`, such as fpmath


_NO_EXTRAS = Extras((), (), (), None, ())


class Request(NamedTuple):
    """A call without its data."""

    operands: Layouts | tuple[tuple[str, TensorDesc | Strided], ...]
    dtype: DType | None
    vectors: tuple[bool, bool]  # whether src and weights were 1-D, and have been given a dim
    extras: Extras


def collect(
    src: Any,
    weights: Any,
    out: Any = None,
    dtype: Any = None,
    bias: Any = None,
    output_scale: Any = None,
    scales: Mapping[str, Any] | None = None,
    zero_points: Mapping[str, Any] | None = None,
    post_ops: Iterable[PostOp] = (),
    dropout: Dropout | None = None,
    fpmath: str | None = None,
    accumulate: str | None = None,
    deterministic: bool = False,
    race_seed: int | None = None,
    rounding: Stochastic | None = None,
    old: Any = None,
    as_matrices: bool = True,
) -> tuple[Request, Arrays]:
    """The request and the arrays of `matmul`'s arguments. `old` is `gemm`'s c.

    With `as_matrices`, a 1-D src or weights gets the dim that `numpy.matmul` would add.
    """
    arrays = {"src": src, "weights": weights}
    if type(src) is not np.ndarray or type(weights) is not np.ndarray:
        scales, zero_points = _unwrap_inputs(arrays, scales, zero_points)
    if dtype is not None:
        dtype = dtype if type(dtype) is DType else torch_type(dtype) or as_dtype(dtype)
    if out is not None:
        arrays["dst"] = as_output(out, "dst")
    groups: dict[str, tuple[int, ...]] = {}
    scalars: Any = ()
    modes: Any = ()
    if not (
        fpmath is None
        and accumulate is None
        and deterministic is False
        and race_seed is None
        and rounding is None
    ):
        modes = _modes(fpmath, accumulate, deterministic, race_seed, rounding)
    if output_scale is not None or scales is not None or zero_points is not None:
        scalars, dynamic = _add_params(arrays, groups, output_scale, scales, zero_points)
        modes += dynamic
    if bias is not None:
        arrays["bias"] = _as_bias(bias, arrays, dtype)
    post_ops = _add_post_ops(arrays, post_ops) if post_ops else ()
    if dropout is not None:
        dropout = _add_dropout(arrays, dropout)
    if old is not None:
        arrays["old"] = _as_old(old, result_type(_types(arrays), dtype))
    vectors = (False, False)
    if as_matrices and (arrays["src"].ndim == 1 or arrays["weights"].ndim == 1):
        vectors = (arrays["src"].ndim == 1, arrays["weights"].ndim == 1)
        _promote_vectors(arrays, groups, *vectors)
    extras = _NO_EXTRAS
    if scalars or groups or post_ops or dropout or modes:
        extras = Extras(scalars, tuple(groups.items()), post_ops, dropout, modes)
    # The named tuple's own constructor would take a twentieth of a tiny call's time.
    return tuple.__new__(Request, (Layouts(arrays), dtype, vectors, extras)), arrays


def result_type(types: Mapping[str, DType | None], dtype: DType | None) -> DType:
    """The type of dst, given the operands' types and the `dtype` argument."""
    src, weights, out = types["src"], types["weights"], types.get("dst")
    if None not in (out, dtype) and out != dtype:
        raise InvalidProblem(f"dtype is {dtype}, but out is {out}")
    scaled = "output_scale" in types or types.keys() & SCALES.keys()
    if not scaled and all(x and not x.is_float and x.bits <= 8 for x in (src, weights)):
        natural = DType.S32
    else:
        natural = src if src and src.is_float and src.bits > 8 and src == weights else DType.F32
    return out or dtype or natural


def _types(arrays: Arrays) -> dict[str, DType | None]:
    return {name: types_by_numpy().get(array.dtype) for name, array in arrays.items()}


def _unwrap_inputs(arrays: Arrays, scales: Any, zero_points: Any) -> tuple[Any, Any]:
    """Convert src and the weights, and add a `Quantized` one's scales and zero points."""
    given = {"scales": scales, "zero_points": zero_points}
    for name, value in arrays.items():
        if isinstance(value, Quantized):
            for kind, own in zip(given, value._params, strict=True):
                others = _as_mapping(given[kind], kind)
                if others.get(name) is not None:
                    raise InvalidProblem(f"{name} is quantized, and so takes no {kind}[{name!r}]")
                given[kind] = {**others, name: own}
            value = value.values
        arrays[name] = as_input(value, name)
    return given["scales"], given["zero_points"]


def _modes(
    fpmath: Any, accumulate: Any, deterministic: Any, race_seed: Any, rounding: Any
) -> tuple[tuple[str, Any], ...]:
    if not isinstance(deterministic, bool | np.bool_) and deterministic not in (None, 0, 1):
        raise InvalidProblem(f"deterministic is {deterministic!r}; expected True or False")
    if rounding is not None and not isinstance(rounding, Stochastic):
        raise InvalidProblem(f"rounding is {rounding!r}; expected emugpu.Stochastic(seed)")
    if not isinstance(fpmath, str | None) or not isinstance(accumulate, str | None):
        Attributes(fpmath=fpmath, accumulate=accumulate)  # raises, with the valid choices
    modes = {
        "fpmath": fpmath,
        "accumulate": accumulate,
        "deterministic": bool(deterministic) or None,
        "race_seed": None if race_seed is None else as_race_seed(race_seed, "race_seed"),
        "rounding": rounding,
    }
    return tuple((name, value) for name, value in modes.items() if value is not None)


def as_race_seed(value: Any, argument: str) -> int:
    return as_integer(value, argument, -(2**63), 2**64 - 1)


def _as_mapping(given: Any, argument: str) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InvalidProblem(f"{argument} is {given!r}; expected a dict with keys in {TENSORS}")
    return given or {}


def _add_params(
    arrays: Arrays, groups: dict[str, Any], output_scale: Any, scales: Any, zero_points: Any
) -> tuple[Any, Any]:
    """Put scales and zero points in `arrays`. Returns `Extras.scalars`, and any dynamic mode."""
    params, dynamic = {}, ()
    if output_scale is not None:
        params["output_scale"] = as_numbers(output_scale, "output_scale")
    for kind, given in (("scale", scales), ("zero_point", zero_points)):
        if given is None:
            continue
        for tensor, value in _as_mapping(given, f"{kind}s").items():
            if tensor not in TENSORS:
                raise InvalidProblem(f"{kind}s has the key {tensor!r}; expected one of {TENSORS}")
            name = f"{tensor}_{kind}"
            if isinstance(value, Grouped | DynamicScale) and value.groups:
                groups[name] = value.groups
            if isinstance(value, DynamicScale):
                arrays[name] = _dynamic_scales(value, name, groups)
                dynamic = (("dynamic_scale", value.mode),)  # type: ignore[assignment]
            elif value is not None:
                value = value.values if isinstance(value, Grouped) else value
                if kind == "scale":
                    params[name] = as_numbers(value, name)
                else:
                    of = types_by_numpy().get(arrays[tensor].dtype) if tensor in arrays else None
                    params[name] = as_zero_point(value, name, of)
    arrays.update(params)
    return tuple([(name, kind_of(x)) for name, x in scalar_values(params).items()]), dynamic


def scalar_values(arrays: Arrays) -> dict[str, float]:
    """The value of each scale and zero point that is a single number."""
    return {
        name: float((array.get() if is_resident(array) else array).item())
        for name, array in arrays.items()
        if name in PARAMS and not isinstance(array, TensorDesc) and array.size == 1
    }


def _dynamic_scales(scale: DynamicScale, name: str, groups: dict[str, Any]) -> Operand:
    if name != "dst_scale":
        raise InvalidProblem(f"{label(name)} is a DynamicScale; only scales['dst'] can be one")
    out = scale.out
    if isinstance(out, Grouped):
        groups[name], out = out.groups, out.values
    array = as_output(out, name)
    if not as_dtype(array.dtype, label(name)).is_float:
        raise InvalidProblem(f"{label(name)} is {array.dtype}; expected a float type, such as e8m0")
    return array


def _as_bias(bias: Any, arrays: Arrays, dtype: DType | None) -> Operand:
    """The bias as an array. Python numbers become f16 in an f16 problem, as nocopy needs."""
    bias = bias if type(bias) is np.ndarray else as_tensor(bias, "bias")
    if bias.dtype in types_by_numpy():
        return bias
    types = _types(arrays)
    half = types["src"] == types["weights"] == result_type(types, dtype) == DType.F16
    return as_numbers(bias, "bias", DType.F16 if half else DType.F32)


def _as_old(old: Any, type_: DType) -> Operand:
    old = as_tensor(old, "c")
    if types_by_numpy().get(old.dtype) == type_:
        return old
    if not isinstance(old, np.ndarray):
        raise InvalidProblem(f"c is {old.dtype}; expected the result's type, {type_}")
    return converted(old, "c", type_)


def as_post_ops(post_ops: Any) -> tuple[PostOp, ...]:
    is_many = type(post_ops) in (list, tuple) or isinstance(post_ops, Iterable)
    ops = tuple(post_ops) if is_many else (post_ops,)
    for index, op in enumerate(ops):
        if not isinstance(op, PostOp):
            raise InvalidProblem(
                f"{post_op_name(index)} is {op!r}; expected a Sum, Eltwise, Binary, PRelu or Select"
            )
    return ops


def without_operands(op: PostOp) -> PostOp:
    return Select(None, None) if isinstance(op, Select) else with_operand(op, None)


def with_operands(op: PostOp, index: int, operands: Mapping[str, Any]) -> PostOp:
    """The post-op number `index`, with its tensors looked up by name in `operands`."""
    operand = operands.get(post_op_name(index))
    if isinstance(op, Select):
        return Select(operands.get(condition_name(index)), operand)
    return with_operand(op, operand)


def _add_post_ops(arrays: Arrays, post_ops: Any) -> tuple[PostOp, ...]:
    bare: list[PostOp] = []
    for index, op in enumerate(as_post_ops(post_ops)):
        if type(op) is Eltwise or type(op) is Sum:
            bare.append(op)
            continue
        bare.append(without_operands(op))
        if bare[-1] is not op:
            arrays[post_op_name(index)] = as_numbers(operand_of(op), post_op_name(index))
        if isinstance(op, Select):
            arrays[condition_name(index)] = as_condition(op.condition, condition_name(index))
    return tuple(bare)


def _add_dropout(arrays: Arrays, dropout: Any) -> Dropout:
    if not isinstance(dropout, Dropout):
        raise InvalidProblem(f"dropout is {dropout!r}; expected a Dropout(p, seed)")
    if dropout.mask is not None:
        arrays["mask"] = as_output(dropout.mask, "mask")
    return Dropout(dropout.p, dropout.seed)


def _promote_vectors(
    arrays: Arrays, groups: dict[str, Any], src_is_vector: bool, weights_is_vector: bool
) -> None:
    """Give every operand the dim of size 1 that `numpy.matmul` adds for a 1-D operand."""
    for name, array in arrays.items():
        tensor = name if name in TENSORS else PARAMS.get(name, "dst")
        if weights_is_vector and tensor != "src":
            array = with_axis(array, 0)
            if name in groups:
                groups[name] += (1,)
        if src_is_vector and tensor != "weights" and array.ndim:
            array = with_axis(array, 1)
            if name in groups:
                groups[name] = (*groups[name][:-1], 1, groups[name][-1])
        arrays[name] = array


def without_vector_dims(result: Operand, vectors: tuple[bool, bool]) -> Operand:
    index = [0 if is_vector else slice(None) for is_vector in vectors]
    return result[(*[slice(None)] * (result.ndim - 2), *index)]
