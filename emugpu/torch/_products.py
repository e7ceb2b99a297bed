"""Running one block's products on tensors, and entering them in its report."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from emugpu.api.conv import plan_conv, prepare_conv
from emugpu.api.describe import describe
from emugpu.api.execution import own_plan, prepare, prepare_product
from emugpu.api.operands import as_input
from emugpu.api.options import Options
from emugpu.api.request import Request, collect
from emugpu.devices.files import as_device
from emugpu.planning.cublas import aten
from emugpu.planning.cublas.aten import AtenKernel
from emugpu.planning.libraries import library_of
from emugpu.plans.evidence import EvidenceLevel, Hazard
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.foreign import to_torch, torch_type
from emugpu.problem.tensor import view_desc
from emugpu.torch._attention_mark import Attention, attention_of_gradient
from emugpu.torch._exact import Error, convolution_error, product_error, product_evaluation
from emugpu.torch._layers import LayerNames
from emugpu.torch._report import Doubt, Entry, Report
from emugpu.torch._switches import modes_for, obeyed_on_cuda, strategy_for

_NUMPY_TYPES = (torch.float32, torch.float16, torch.int8, torch.uint8, torch.int32)
_KINDS = {
    **dict.fromkeys(("bmm", "baddbmm"), "batched"),
    **dict.fromkeys(("mv", "addmv", "dot", "vdot"), "vector"),
    **dict.fromkeys(("convolution", "_convolution"), "convolution"),
    "_grouped_mm": "experts",
}
_ATTENTION = (
    "attention ran as two products with an f32 softmax between them; "
    "a GPU's fused kernel can differ in the last bits, and takes less time"
)
_OTHER_LAYOUT = "a tensor starts off a 16-byte boundary or out has gaps, so the kernel may differ"


class NotEmulated(Exception):
    """PyTorch keeps the call, for the reason given."""


class Products:
    """An operator calls `begin`, then `matmul` or `conv` for each product, and then `commit`."""

    def __init__(
        self, options: Options, modes: dict[str, Any], compare: bool, strict: bool
    ) -> None:
        device = as_device(options.device)
        self.report, self.layers, self.strict = Report(device.name), LayerNames(), strict
        self.backend, self.unit = library_of(device).pytorch_backend, device.unit
        self.is_cuda = self.backend == "cuda"  # otherwise the XPU back end's rules apply
        self.target: Any = None  # the operator's `out`, or the tensor that it updates
        self._options, self._modes, self._compare = options, modes, compare
        self._attention: Attention | None = None
        self._op, self._args = "", ()
        self._done: list[tuple[tuple[tuple[int, ...], ...], Plan, Error | None]] = []
        self._doubts: tuple[Doubt, ...] = ()
        self._hazards: tuple[Hazard, ...] = ()

    @contextmanager
    def attending(self, attention: Attention) -> Iterator[None]:
        outer, self._attention = self._attention, attention
        try:
            yield
        finally:
            self._attention = outer

    def begin(self, op: str, args: Any, target: Any) -> None:
        self._op, self._args, self.target, self._done = op, args, target, []
        self._doubts, self._hazards = (), ()

    def doubt(self, level: EvidenceLevel, note: str) -> None:
        """Weaken the evidence of this operator's products, for a reason that no plan knows."""
        if (level, note) not in self._doubts:
            self._doubts += ((level, note),)

    def hazard(self, hazard: Hazard) -> None:
        self._hazards += (hazard,)

    def commit(self) -> None:
        layer, is_backward = self.layers.current(self._args)
        kind = "attention" if self._attention else _KINDS.get(self._op, "linear")
        kind = "backward" if is_backward else kind
        narrow = self._attention and torch_type(self._attention.dtype)
        for shapes, plan, error in self._done:
            dtype = narrow or plan.problem.src.type
            entry = Entry(layer, self._op, kind, shapes, dtype, self._doubts, self._hazards)
            self.report._add(entry, plan, error)
        self._args, self.target = (), None

    def matmul(
        self,
        src: Any,
        weights: Any,
        dtype: Any,
        kernel: AtenKernel | None = None,
        /,
        **keywords: Any,
    ) -> Any:
        """A new tensor of `dtype`. src is a tensor, and the keywords are `collect`'s.

        `kernel` is the one that PyTorch runs on CUDA, if that is not cuBLAS's.
        """
        if attention := self._attention or attention_of_gradient():
            self.doubt("assumed", _ATTENTION)
            kernel = aten.ATTENTION if attention.is_fused else None
            # oneDNN 2.3's only fast kernel with f32 sums takes f32 factors.
            if self._attention and self.backend is not None:
                src, weights = src.to(attention.dtype), weights.to(attention.dtype)
        options, keywords = self._choices(src.dtype, kernel, False, keywords)
        if self.is_cuda and not self._is_as_recorded(src, weights):
            self.doubt("predicted", _OTHER_LAYOUT)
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

    def report_weights(self, src: Any, weights: Any, kernel: AtenKernel, **keywords: Any) -> None:
        """The last product's weights were dequantized from these, which its kernel would read."""
        options, keywords = self._choices(src.dtype, kernel, False, keywords)
        request, _ = collect(operand(src), weights, dtype=src.dtype, **keywords)
        shapes, _, error = self._done.pop()
        self._done.append((shapes, prepare(_plan_only, request, options), error))

    def conv(
        self,
        image: Any,
        weights: Any,
        bias: Any,
        geometry: Any,
        layout: Any,
        kernel: AtenKernel | None,
    ) -> Any:
        """`geometry` is the stride, the padding, the dilation and the groups."""
        options, keywords = self._choices(image.dtype, kernel, True, {"bias": operand(bias)})
        request, arrays = collect(operand(image), operand(weights), **keywords, as_matrices=False)
        error = None
        if image.is_meta:
            plan, shape = prepare(plan_conv, request, options, *geometry)
            result = torch.empty(shape, dtype=image.dtype, device="meta", memory_format=layout)
        else:
            plan, run = prepare(prepare_conv, request, options, *geometry)
            # A copy, since memory that NumPy owns could not be resized.
            result = to_torch(run(arrays)).clone(memory_format=layout)
            if self._compare:
                error = convolution_error(result, image, weights, bias, geometry)
        self._done.append(((tuple(image.shape), tuple(weights.shape)), plan, error))
        return result

    def _choices(
        self, dtype: Any, kernel: AtenKernel | None, is_convolution: bool, keywords: dict[str, Any]
    ) -> tuple[Options, dict[str, Any]]:
        """The options and keywords, with PyTorch's switches and then the block's own modes."""
        options = self._options
        keywords = modes_for(self.backend, dtype, is_convolution) | keywords | self._modes
        if not self.is_cuda:
            return options, keywords
        if kernel is not None and options.impl is not None:
            self.doubt("assumed", f"PyTorch runs {kernel.name} here, and not {options.impl}")
        elif kernel is not None:
            options = options._replace(impl=kernel.name)
        elif not is_convolution and options.strategy is None and (chain := strategy_for(dtype)):
            options = options._replace(strategy=chain)
        return options, obeyed_on_cuda(keywords, self._op, kernel is None)

    def _is_as_recorded(self, *factors: Any) -> bool:
        """cuBLAS looks at addresses, and at the layout of a result that the plan does not see."""
        if self.target is not None and not self.target.is_contiguous():
            return False
        tensors = (x for x in (*factors, self.target) if isinstance(x, torch.Tensor))
        return not any(x.storage_offset() * x.element_size() % 16 for x in tensors)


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
    return as_input(value, "a tensor")


def _plan_only(request: Request, options: Options) -> Plan:
    return own_plan(describe(request), options)
