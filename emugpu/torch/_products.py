"""Running one block's products on tensors, and entering them in its report."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from emugpu.api.conv import plan_conv, prepare_conv
from emugpu.api.describe import describe
from emugpu.api.execution import own_plan, prepare, prepare_product
from emugpu.api.operands import as_factor
from emugpu.api.options import Options
from emugpu.api.request import Request, collect
from emugpu.devices.architecture import ONEDNN_2
from emugpu.devices.files import as_device
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.foreign import to_torch, torch_type
from emugpu.problem.tensor import view_desc
from emugpu.torch._exact import Error, convolution_error, product_error, product_evaluation
from emugpu.torch._layers import LayerNames
from emugpu.torch._report import Entry, Report
from emugpu.torch._switches import modes_for, strategy_for

_NUMPY_TYPES = (torch.float32, torch.float16, torch.int8, torch.uint8, torch.int32)
_KINDS = {
    **dict.fromkeys(("bmm", "baddbmm"), "batched"),
    **dict.fromkeys(("mv", "addmv", "dot", "vdot"), "vector"),
    **dict.fromkeys(("convolution", "_convolution"), "convolution"),
    "_grouped_mm": "experts",
}


class NotEmulated(Exception):
    """PyTorch keeps the call, for the reason given."""


class Products:
    """An operator calls `begin`, then `matmul` or `conv` for each product, and then `commit`."""

    def __init__(
        self, options: Options, modes: dict[str, Any], compare: bool, strict: bool
    ) -> None:
        device = as_device(options.device)
        self.report, self.layers, self.strict = Report(device.name), LayerNames(), strict
        self._library = device.library
        self._narrow: Any = None
        self._options, self._modes, self._compare = options, modes, compare
        self._in_attention = False
        self._op, self._args = "", ()
        self._done: list[tuple[tuple[tuple[int, ...], ...], Plan, Error | None]] = []

    @contextmanager
    def attending(self, factors: Any = None) -> Iterator[None]:
        """For attention's products. With `factors`, f32 ones are copies of tensors of that type."""
        outer = self._in_attention, self._narrow
        self._in_attention, self._narrow = True, factors
        try:
            yield
        finally:
            self._in_attention, self._narrow = outer

    def begin(self, op: str, args: Any) -> None:
        self._op, self._args, self._done = op, args, []

    def commit(self) -> None:
        layer, is_backward = self.layers.current(self._args)
        kind = "attention" if self._in_attention else _KINDS.get(self._op, "linear")
        kind, narrow = (
            "backward" if is_backward else kind,
            self._narrow and torch_type(self._narrow),
        )
        for shapes, plan, error in self._done:
            entry = Entry(layer, self._op, kind, shapes, narrow or plan.problem.src.type)
            self.report._add(entry, plan, error)
        self._args = ()

    def matmul(self, src: Any, weights: Any, dtype: Any, **keywords: Any) -> Any:
        """A new tensor of `dtype`. src is a tensor, and the keywords are `collect`'s."""
        options = self._options
        # oneDNN 2.3's only fast kernel with f32 sums takes f32 factors.
        if self._narrow is not None and self._library != ONEDNN_2:
            src, weights = src.to(self._narrow), weights.to(self._narrow)
        if options.strategy is None and (strategy := strategy_for(self._library, src.dtype)):
            options = options._replace(strategy=strategy)
        keywords = modes_for(self._library, src.dtype, False) | keywords | self._modes
        left, right = operand(src), operand(weights)
        shape = (*left.shape[:-1], *right.shape[-1:][: right.ndim > 1])
        result = torch.empty(shape, dtype=dtype, device=src.device)
        request, arrays = collect(left, right, operand(result), **keywords)
        error = None
        if src.is_meta:
            plan = prepare(_plan_only, request, options)
        else:
            plan, run = prepare(prepare_product, request, options)
            exact = product_evaluation(plan.problem, arrays) if self._compare else None
            run(arrays)
            error = None if exact is None else product_error(arrays["dst"], exact)
        self._done.append(((tuple(left.shape), tuple(right.shape)), plan, error))
        return result

    def conv(self, image: Any, weights: Any, bias: Any, geometry: Any, layout: Any) -> Any:
        """`geometry` is the stride, the padding, the dilation and the groups."""
        keywords = modes_for(self._library, image.dtype, True) | self._modes
        keywords["bias"] = None if bias is None else operand(bias)
        request, arrays = collect(operand(image), operand(weights), **keywords, as_matrices=False)
        error = None
        if image.is_meta:
            plan, shape = prepare(plan_conv, request, self._options, *geometry)
            result = torch.empty(shape, dtype=image.dtype, device="meta", memory_format=layout)
        else:
            plan, run = prepare(prepare_conv, request, self._options, *geometry)
            # A copy, since memory that NumPy owns could not be resized.
            result = to_torch(run(arrays)).clone(memory_format=layout)
            if self._compare:
                error = convolution_error(result, image, weights, bias, geometry)
        self._done.append(((tuple(image.shape), tuple(weights.shape)), plan, error))
        return result


def operand(value: Any) -> Any:
    """A NumPy view of a tensor, so that its strides select the kernel that they would on the GPU.

    A meta tensor gives a `TensorDesc`. What is no tensor stays as it is.
    """
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_meta:
        type_ = torch_type(value.dtype)
        if type_ is None:
            raise NotEmulated(f"{value.dtype} is not supported")
        return view_desc(tuple(value.shape), type_, value.stride())
    if value.dtype in _NUMPY_TYPES:
        return value.numpy(force=True)
    if value.dtype == torch.bfloat16 and not value.is_neg():
        return value.view(torch.int16).numpy().view(DType.BF16.numpy)
    return as_factor(value, "a tensor")


def _plan_only(request: Request, options: Options) -> Plan:
    return own_plan(describe(request), options)
