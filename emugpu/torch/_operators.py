"""Adapters that translate PyTorch's floating-point matmul operators into emugpu calls.

An adapter takes a `MatmulRunner` and the operator's arguments, and returns a new tensor. It raises
`NotEmulated` for any call that it is unsure of, and PyTorch then computes or refuses it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import is_expandable_to
from torch._prims_common.wrappers import _maybe_resize_out

from emugpu.torch import _addmm
from emugpu.torch._calls import FLOATS, NotEmulated, on_another_device
from emugpu.torch._products import MatmulRunner, product_shape


class NoProduct(Exception):
    """The call multiplies nothing, so PyTorch's own result is right for every device."""


def require_dense(args: Any, target: Any) -> None:
    """Every tensor must be dense and unquantized, and all must be on the CPU or all be meta."""
    is_meta = args[0].is_meta
    for tensor in (*args, target):
        if isinstance(tensor, torch.Tensor):
            if not (tensor.is_meta if is_meta else tensor.is_cpu):
                raise on_another_device(tensor.device)
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
                raise NotEmulated("a tensor is sparse, nested, quantized or opaque")


def store_result(result: Any, target: Any, in_place: bool) -> Any:
    """Copy the result into `target`, the operator's `out` or in-place tensor, if there is one."""
    if target is None:
        return result
    if target.dtype != result.dtype:
        raise NotEmulated(f"out is {target.dtype}")
    if in_place and target.shape != result.shape:
        raise NotEmulated("the shapes do not fit")
    return _maybe_resize_out(target, result.shape).copy_(result)


def require_floats(*tensors: Any) -> None:
    """The tensors must share one type: f32, f16 or bf16. Those that are None are skipped."""
    dtype = tensors[0].dtype
    if dtype not in FLOATS or any(x is not None and x.dtype != dtype for x in tensors):
        raise unsupported(*tensors)


def unsupported(*tensors: Any) -> NotEmulated:
    types = dict.fromkeys(str(x.dtype) for x in tensors if x is not None)
    return NotEmulated(f"{' and '.join(types)} is not supported")


def require_ranks(left: Any, right: Any, ranks: tuple[int, int]) -> None:
    if (left.ndim, right.ndim) != ranks or (ranks[0] == 3 and left.shape[0] != right.shape[0]):
        raise NotEmulated("the shapes do not fit")


def result_type(left: Any, asked: Any) -> Any:
    if asked not in (None, left.dtype, torch.float32):
        raise NotEmulated(f"a result of {asked} is not supported")
    return asked or left.dtype


def _multiply(
    ranks: tuple[int, int], runner: MatmulRunner, left: Any, right: Any, out_dtype: Any = None
) -> Any:
    require_floats(left, right)
    require_ranks(left, right, ranks)
    return runner.matmul(left, right, result_type(left, out_dtype))


def _real(scalar: Any) -> Any:
    """PyTorch takes a complex scalar for real tensors if it has no imaginary part."""
    if not isinstance(scalar, complex):
        return scalar
    if scalar.imag:
        raise NotEmulated("alpha or beta is complex")
    return scalar.real


def _multiply_add(
    ranks: tuple[int, int],
    runner: MatmulRunner,
    addend: Any,
    left: Any,
    right: Any,
    out_dtype: Any = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    activation: str | None = None,
) -> Any:
    dtype = result_type(left, out_dtype)
    require_floats(left, right, None if addend.dtype == dtype else addend)
    require_ranks(left, right, ranks)
    alpha, beta = _real(alpha), _real(beta)
    if alpha == 0:
        raise NoProduct
    if not is_expandable_to(addend.shape, product_shape(left, right)):
        raise NotEmulated("the shapes do not fit")
    lower = _addmm.on_cuda if runner.is_cuda else _addmm.on_xpu
    return lower(runner, _addmm.Addmm(addend, left, right, dtype, alpha, beta, activation))


def _addmm_activation(
    runner: MatmulRunner, *args: Any, use_gelu: bool = False, **scalars: Any
) -> Any:
    activation = "gelu" if use_gelu else "relu"
    return _multiply_add((2, 2), runner, *args, **scalars, activation=activation)


ADAPTERS: dict[str, Callable[..., Any]] = {
    "mm": partial(_multiply, (2, 2)),
    "bmm": partial(_multiply, (3, 3)),
    "mv": partial(_multiply, (2, 1)),
    "dot": partial(_multiply, (1, 1)),
    "vdot": partial(_multiply, (1, 1)),
    "addmm": partial(_multiply_add, (2, 2)),
    "baddbmm": partial(_multiply_add, (3, 3)),
    "addmv": partial(_multiply_add, (2, 1)),
    "_addmm_activation": _addmm_activation,
}
