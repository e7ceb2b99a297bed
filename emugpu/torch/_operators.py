"""PyTorch's floating-point products, each in emugpu's terms.

An adapter takes the block's `Products` and the operator's arguments, and returns a new tensor.
It raises `NotEmulated` for any call that it is unsure of, and PyTorch then computes or refuses it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common.wrappers import _maybe_resize_out

from emugpu.planning.cublas import aten
from emugpu.torch import _addmm
from emugpu.torch._products import NotEmulated, Products
from emugpu.torch._switches import groups_in_cublas

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class NoProduct(Exception):
    """The call multiplies nothing, so PyTorch's own result is every device's."""


def require_dense(args: Any, target: Any) -> None:
    """Every tensor must be an ordinary one, and all on the CPU or all meta."""
    is_meta = args[0].is_meta
    for tensor in (*args, target):
        if isinstance(tensor, torch.Tensor):
            if not (tensor.is_meta if is_meta else tensor.is_cpu):
                raise NotEmulated(f"a tensor is on {tensor.device}")
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
                raise NotEmulated("a tensor is sparse, nested, quantized or opaque")


def deliver(result: Any, target: Any, in_place: bool) -> Any:
    """What the operator returns, where `target` is its `out` or the tensor that it updates."""
    if target is None:
        return result
    if target.dtype != result.dtype:
        raise NotEmulated(f"out is {target.dtype}")
    if in_place and target.shape != result.shape:
        raise NotEmulated("the shapes do not fit")
    return _maybe_resize_out(target, result.shape).copy_(result)


def require_floats(*tensors: Any) -> None:
    """They must all have one of the three types. A tensor that was left out is None."""
    dtype = tensors[0].dtype
    if dtype not in FLOATS or any(x is not None and x.dtype != dtype for x in tensors):
        raise unsupported(*tensors)


def unsupported(*tensors: Any) -> NotEmulated:
    types = dict.fromkeys(str(x.dtype) for x in tensors if x is not None)
    return NotEmulated(f"{' and '.join(types)} is not supported")


def require_ranks(left: Any, right: Any, ranks: tuple[int, int]) -> None:
    if (left.ndim, right.ndim) != ranks or (ranks[0] == 3 and left.shape[0] != right.shape[0]):
        raise NotEmulated("the shapes do not fit")


def _result_type(left: Any, asked: Any) -> Any:
    if asked not in (None, left.dtype, torch.float32):
        raise NotEmulated(f"a result of {asked} is not supported")
    return asked or left.dtype


def _multiply(
    ranks: tuple[int, int], products: Products, left: Any, right: Any, out_dtype: Any = None
) -> Any:
    require_floats(left, right)
    require_ranks(left, right, ranks)
    return products.matmul(left, right, _result_type(left, out_dtype))


def _real(scalar: Any) -> Any:
    """PyTorch takes a complex scalar for real tensors if it has no imaginary part."""
    if not isinstance(scalar, complex):
        return scalar
    if scalar.imag:
        raise NotEmulated("alpha or beta is complex")
    return scalar.real


def _multiply_add(
    ranks: tuple[int, int],
    products: Products,
    addend: Any,
    left: Any,
    right: Any,
    out_dtype: Any = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    activation: str | None = None,
) -> Any:
    dtype = _result_type(left, out_dtype)
    require_floats(left, right, None if addend.dtype == dtype else addend)
    require_ranks(left, right, ranks)
    alpha, beta = _real(alpha), _real(beta)
    if alpha == 0:
        raise NoProduct
    shape = (*left.shape[:-1], *right.shape[-1:][: right.ndim > 1])
    sizes = zip(reversed(addend.shape), reversed(shape), strict=False)
    if addend.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
        raise NotEmulated("the shapes do not fit")
    lower = _addmm.on_cuda if products.is_cuda else _addmm.on_xpu
    return lower(products, _addmm.Addmm(addend, left, right, dtype, alpha, beta, activation))


def _addmm_activation(
    products: Products, *args: Any, use_gelu: bool = False, **scalars: Any
) -> Any:
    activation = "gelu" if use_gelu else "relu"
    return _multiply_add((2, 2), products, *args, **scalars, activation=activation)


def _grouped_kernel(products: Products, *types: Any) -> aten.AtenKernel | None:
    """Without a kernel of its own, PyTorch calls `mm` for each group."""
    if groups_in_cublas():
        products.doubt("assumed", "cuBLASLt's grouped product is taken to be one chain")
    elif set(types) != {torch.bfloat16} or products.unit not in ("hopper", "blackwell"):
        return None
    return aten.GROUPED_MM


def _grouped_mm(
    products: Products, left: Any, right: Any, offs: Any = None, bias: Any = None, out: Any = None
) -> Any:
    """A product for each group. Where a factor is 2-D, `offs` has the end of each group in it."""
    require_floats(left, right)
    ranks, dtype = (left.ndim, right.ndim), _result_type(left, out)
    if bias is not None or not {*ranks} <= {2, 3} or (offs is None) != (ranks == (3, 3)):
        raise NotEmulated("a bias or these ranks are not supported")
    kernel = _grouped_kernel(products, left.dtype, dtype) if products.is_cuda else None

    def multiply(src: Any, weights: Any) -> Any:
        return products.matmul(src, weights, dtype, kernel)

    if ranks == (3, 3):
        require_ranks(left, right, ranks)
        return multiply(left, right)
    length = (
        left.shape[0] if ranks == (2, 3) else right.shape[1] if ranks == (3, 2) else left.shape[1]
    )
    whole = next((x for x in (left, right) if x.ndim == 3), offs)
    if offs.ndim != 1 or offs.dtype != torch.int32 or len(offs) != len(whole):
        raise NotEmulated("offs does not have one int32 for each group")
    if ranks == (2, 3) and left.is_meta:  # the rows are taken to spread evenly, in one launch
        busy = max(1, min(len(offs), length))
        multiply(left.new_empty(busy, -(-length // busy), left.shape[1]), right[:busy])
        return left.new_empty(length, right.shape[2], dtype=dtype)
    if left.is_meta:
        raise NotEmulated("the groups' sizes are not known")
    ends = offs.tolist()
    if ends != sorted(ends) or not all(0 <= end <= length for end in ends):
        raise NotEmulated("offs does not rise within the tensor")
    shape = (len(ends),) * (ranks == (2, 2)) + (left.shape[-2], right.shape[-1])
    result = left.new_zeros(shape, dtype=dtype)
    for group, part in enumerate(map(slice, [0, *ends], ends)):
        if part.start == part.stop:
            continue
        if ranks == (2, 3):
            result[part] = multiply(left[part], right[group])
        elif ranks == (3, 2):
            result[:, part] = multiply(left[group], right[:, part])
        else:
            result[group] = multiply(left[:, part], right[part])
    return result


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
    "_grouped_mm": _grouped_mm,
}
