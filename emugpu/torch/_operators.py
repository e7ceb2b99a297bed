"""PyTorch's product operators, each in emugpu's terms."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

import emugpu

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# An operator with one of these words in its name multiplies matrices.
_PRODUCT_WORDS = frozenset(
    (
        *("mm", "bmm", "addmm", "addbmm", "baddbmm", "mv", "addmv", "dot", "vdot", "matmul"),
        *("smm", "hspmm", "sspaddmm", "gemm", "linear", "qlinear", "trilinear", "cdist"),
        *("euclidean", "conv", "conv1d", "conv2d", "conv3d", "qconv", "qconv1d", "qconv2d"),
        *("qconv3d", "convolution", "attention", "transformer", "rnn", "lstm", "gru"),
    )
)

# The ranks of the two factors, which follow the addend if there is one.
_RANKS = {
    **dict.fromkeys(("mm", "addmm", "_int_mm"), (2, 2)),
    **dict.fromkeys(("bmm", "baddbmm"), (3, 3)),
    **dict.fromkeys(("mv", "addmv"), (2, 1)),
    **dict.fromkeys(("dot", "vdot"), (1, 1)),
}
_WITH_ADDEND = ("addmm", "baddbmm", "addmv")
_CONVOLUTIONS = ("convolution", "_convolution")


class NotEmulated(Exception):
    """PyTorch keeps the call, for the reason given."""


@cache
def is_product(op: Any) -> bool:
    words = op.overloadpacket.__name__.split("_")
    return not _PRODUCT_WORDS.isdisjoint(words) and not {"prepack", "unpack"} & set(words)


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def product_name(op: Any) -> str:
    return str(op.overloadpacket).removeprefix("aten.")


class Call:
    """One call of a product operator. Creating it raises `NotEmulated` if emugpu cannot take it."""

    def __init__(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.name = product_name(op).removesuffix("_")
        known = self.name in (*_RANKS, *_CONVOLUTIONS)
        if not known or op._overloadname not in ("default", "out"):
            raise NotEmulated("emugpu has no counterpart of this operator")
        self._args, self._scalars = args, dict(kwargs)
        self._in_place = self.name != product_name(op)
        self._target = args[0] if self._in_place else self._scalars.pop("out", None)
        self._factors = args[1:3] if self.name in _WITH_ADDEND else args[:2]
        self.shapes = tuple(tuple(factor.shape) for factor in self._checked_factors())
        self._dtype = torch.int32 if self.name == "_int_mm" else args[0].dtype
        if self._target is not None and self._target.dtype != self._dtype:
            raise NotEmulated(f"out is {self._target.dtype}")

    def _checked_factors(self) -> Any:
        tensors = [x for x in self._args if isinstance(x, torch.Tensor)]
        for tensor in tensors:
            if tensor.device.type != "cpu":
                raise NotEmulated(f"a tensor is on {tensor.device}")
            if not is_dense(tensor):
                raise NotEmulated("a tensor is sparse, nested, quantized or opaque")
        left, right = self._factors
        if self.name == "_int_mm":
            supported = left.dtype in (torch.int8, torch.uint8) and right.dtype == torch.int8
        else:
            supported = left.dtype in _FLOATS and all(x.dtype == left.dtype for x in tensors)
        if not supported:
            types = " and ".join(dict.fromkeys(str(x.dtype) for x in tensors))
            raise NotEmulated(f"{types} is not supported")
        if self.name in _CONVOLUTIONS:
            if self._args[6]:
                raise NotEmulated("a transposed convolution is not supported")
        elif (left.ndim, right.ndim) != _RANKS[self.name] or left.shape[:-2] != right.shape[:-2]:
            raise NotEmulated("the shapes do not fit")
        return self._factors

    def emulated(self, choices: dict[str, Any]) -> Any:
        if self.name in _CONVOLUTIONS:
            return _convolve(*self._args, **choices)
        result = self._multiply(choices)
        if self._in_place and result.shape != self._target.shape:
            raise NotEmulated("the shapes do not fit")
        return result

    def _multiply(self, choices: dict[str, Any]) -> Any:
        left, right = map(_as_array, self._factors)
        alpha, beta = self._scalars.get("alpha", 1), self._scalars.get("beta", 1)
        if self.name not in _WITH_ADDEND:
            return _as_tensor(emugpu.matmul(left, right, **choices))
        addend = _as_array(self._args[0])
        if self.name == "addmm" and addend.ndim == 1 and alpha == beta == 1:
            return _as_tensor(emugpu.matmul(left, right, bias=addend, **choices))
        return _as_tensor(emugpu.gemm(left, right, addend, alpha=alpha, beta=beta, **choices))

    def in_float64(self) -> Any:
        wide = [x.double() if isinstance(x, torch.Tensor) else x for x in self._args]
        op = getattr(torch.ops.aten, "mm" if self.name == "_int_mm" else self.name)
        return op(*wide, **self._scalars)

    def deliver(self, result: Any) -> Any:
        if self._target is None:
            return result
        if self._target.shape != result.shape:
            self._target.resize_(result.shape)
        return self._target.copy_(result)


def _convolve(image: Any, weights: Any, bias: Any, *geometry: Any, **choices: Any) -> Any:
    stride, padding, dilation = (
        tuple(values) if len(values) > 1 else values[0] for values in geometry[:3]
    )
    result = emugpu.conv(
        _as_array(image),
        _as_array(weights),
        bias=None if bias is None else _as_array(bias),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=geometry[5],
        **choices,
    )
    # Models call `.view` on the result, so it must have the layout that PyTorch gives it.
    layouts = {torch._prims_common.suggest_memory_format(x) for x in (image, weights)}
    return _as_tensor(result, *layouts - {torch.contiguous_format})


def _as_array(tensor: Any) -> Any:
    """A view, so that a transposed weight selects the kernel that it would on the GPU."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def _as_tensor(result: Any, layout: Any = torch.contiguous_format) -> Any:
    """A copy: memory that NumPy owns could not be resized."""
    array = np.asarray(result)
    if array.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    return tensor.clone(memory_format=layout)
