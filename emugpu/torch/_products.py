"""Runs the matmuls and convolutions of one `emulate` block, and adds them to its report."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch

from emugpu.api.conv import plan_conv, prepare_conv
from emugpu.api.describe import describe
from emugpu.api.execution import own_plan, prepare, prepare_product
from emugpu.api.observers import Runner
from emugpu.api.operands import as_input
from emugpu.api.options import Options
from emugpu.api.request import Arrays, Request, collect
from emugpu.devices.files import as_device
from emugpu.errors import Unsupported
from emugpu.planning.aten.card import Card, card_of
from emugpu.planning.cublas import aten
from emugpu.planning.cublas.aten import AtenKernel
from emugpu.planning.libraries import library_of
from emugpu.plans.evidence import EvidenceLevel, Hazard
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.foreign import to_torch, torch_type
from emugpu.problem.tensor import view_desc
from emugpu.tools.survey.settings import differing_settings
from emugpu.torch._attention_tag import AttentionTag, attention_of_gradient
from emugpu.torch._calls import NotEmulated
from emugpu.torch._float64_error import MaxError, convolution_error, evaluation_for, product_error
from emugpu.torch._layers import LayerNames, innermost_module, is_fused_on_a_gpu
from emugpu.torch._report import GRADIENTS, CallInfo, Caveat, Report
from emugpu.torch._signatures import ArrayLayout, signature_of
from emugpu.torch._switches import matmul_switches, modes_for, modes_honoured_on_cuda, strategy_for

_NUMPY_TYPES = (torch.float32, torch.float16, torch.int8, torch.uint8, torch.int32)
_KINDS = {
    **dict.fromkeys(("bmm", "baddbmm"), "batched"),
    **dict.fromkeys(("mv", "addmv", "dot", "vdot"), "vector"),
    **dict.fromkeys(("convolution", "_convolution"), "convolution"),
    **dict.fromkeys(("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"), "experts"),
}
_ATTENTION_NOTE = (
    "attention ran as two products with an f32 softmax between them; "
    "a GPU's fused kernel can differ in the last bits, and takes less time"
)
_FUSED_MODULE_NOTE = "on a GPU, PyTorch may run this module with fused kernels of its own"
_LAYOUT_NOTE = "a tensor is not 16-byte aligned or out is not dense, so the kernel may differ"
_MOST_REPEATS = 1024
_CPU, _empty_strided = torch.device("cpu"), torch.empty_strided  # which a virtual GPU wraps
_current_autograd_node = torch._C._current_autograd_node

_Done = tuple[tuple[tuple[int, ...], ...], Plan, MaxError | None]


class _Repeat(NamedTuple):
    """`views` has each array's name, its tensor's place in `(*args, result)`, and its layout."""

    run: Runner
    views: list[tuple[str, int, ArrayLayout]]
    layout: tuple[Any, Any]
    dtype: Any
    report: tuple[str, list[_Done], tuple[Caveat, ...], tuple[Hazard, ...]]


class MatmulRunner:
    """An operator calls `begin`, then `matmul` or `conv` for each product, and then `commit`."""

    def __init__(
        self,
        options: Options,
        modes: dict[str, Any],
        compare: bool,
        strict: bool,
        all_operators: bool = False,
    ) -> None:
        device = self.device = as_device(options.device)
        self.layers, self.strict = LayerNames(), strict
        self.backend, self.unit = library_of(device).pytorch_backend, device.unit
        self.is_cuda = self.backend == "cuda"  # otherwise the XPU back end's rules apply
        # There is a card where all operators are emulated, and not only products.
        self.card: Card | None = card_of(device) if all_operators and self.is_cuda else None
        self.report = Report(device.name, only_products=self.card is None)
        self.has_reader = True  # Otherwise only the report's total time is needed.
        self.target: Any = None  # the operator's `out`, or the tensor that it updates
        self.compares, self.race_seed = compare, modes.get("race_seed")
        self._options, self._modes = options, modes
        self._attention: AttentionTag | None = None
        self._op, self._args = "", ()
        self._done: list[_Done] = []
        self._caveats: tuple[Caveat, ...] = ()
        self._hazards: tuple[Hazard, ...] = ()
        self._last_run: tuple[Runner, Arrays] | None = None
        self._repeats: dict[Hashable, _Repeat] = {}

    @cached_property
    def _settings(self) -> Sequence[str]:
        return differing_settings(self.device)  # It reads the survey, which would delay a start.

    @contextmanager
    def inside_attention(self, attention: AttentionTag) -> Iterator[None]:
        outer, self._attention = self._attention, attention
        try:
            yield
        finally:
            self._attention = outer

    def begin(self, op: str, args: Any, target: Any) -> None:
        self._op, self._args, self.target, self._done = op, args, target, []
        self._caveats, self._hazards, self._last_run = (), (), None

    def key_of(self, op: str, args: tuple[Any, ...]) -> Hashable | None:
        """All that decides how an operator on dense tensors runs, or None if it cannot repeat."""
        if self.compares or self._attention or _current_autograd_node() is not None:
            return None
        # src is the last tensor but one.
        switches = matmul_switches(self.backend, getattr(args[-2], "dtype", None))
        return signature_of((op, switches), args)[0]

    def remember(self, key: Hashable, result: Any) -> None:
        """Keep the operator that has just run, if it was one matmul of its own tensors."""
        if self._last_run is None or len(self._done) != 1:
            return
        (run, arrays), tensors = self._last_run, (*self._args, result)
        addresses = [x.data_ptr() if isinstance(x, torch.Tensor) else None for x in tensors]
        views = []
        for name, array in arrays.items():
            if addresses.count(array.ctypes.data) != 1:
                return
            views.append((name, addresses.index(array.ctypes.data), ArrayLayout(array)))
        if len(self._repeats) >= _MOST_REPEATS:
            self._repeats.clear()
        layout = result.shape, result.stride()
        report = self._op, self._done, self._caveats, self._hazards
        self._repeats[key] = _Repeat(run, views, layout, result.dtype, report)

    def repeat(self, key: Hashable, args: tuple[Any, ...]) -> Any:
        """Run and report an operator that was remembered. Returns None for any other."""
        known = self._repeats.get(key)
        if known is None:
            return None
        result = _empty_strided(*known.layout, dtype=known.dtype, device=_CPU)
        tensors = *args, result
        known.run({name: layout.view(tensors[at]) for name, at, layout in known.views})
        self._op, self._done, self._caveats, self._hazards = known.report
        self._args = args
        self.commit()
        return result

    def add_caveat(self, level: EvidenceLevel, note: str) -> None:
        """Lower the evidence level of the current operator, for a reason that its plans lack."""
        if (level, note) not in self._caveats:
            self._caveats += ((level, note),)

    def add_hazard(self, add_hazard: Hazard) -> None:
        self._hazards += (add_hazard,)

    def miss(self, op: str, args: Any, reason: str) -> None:
        """Report a call that PyTorch computed itself."""
        layer = self.layers.current(args)[0]
        self.report._add_missed(layer, op, reason)
        if self.strict:
            raise missed_error(layer, op, reason)

    def commit(self) -> None:
        if self.has_reader:
            self._report_products()
        else:
            for _, plan, _ in self._done:
                self.report._add_time(plan)
        self._args, self.target, self._last_run = (), None, None

    def _report_products(self) -> None:
        module = innermost_module()
        layer, is_backward = self.layers.inside(module, self._args)
        if self.card is not None and is_backward:
            self.add_caveat("assumed", GRADIENTS)
        if self.card is not None and is_fused_on_a_gpu(module):
            self.add_caveat("assumed", _FUSED_MODULE_NOTE)
        kind = "attention" if self._attention else _KINDS.get(self._op, "linear")
        kind = "backward" if is_backward else kind
        attention_type = self._attention and torch_type(self._attention.dtype)
        for shapes, plan, error in self._done:
            dtype = attention_type or plan.problem.src.type
            entry = CallInfo(layer, self._op, kind, shapes, dtype, self._caveats, self._hazards)
            self.report._add(entry, plan, error)

    def matmul(
        self,
        src: Any,
        weights: Any,
        dtype: Any,
        kernel: AtenKernel | None = None,
        /,
        **keywords: Any,
    ) -> Any:
        """`src @ weights` as a new tensor of `dtype`. The keywords go to `collect`.

        `kernel` is the one that PyTorch runs on CUDA, if it does not call cuBLAS.
        """
        attention = self._attention or attention_of_gradient()
        if attention and attention.is_stand_in:
            if self._attention or self.card is None:  # with a card, gradients have their own note
                self.add_caveat("assumed", _ATTENTION_NOTE)
            kernel = aten.ATTENTION if attention.is_fused else None
            # oneDNN 2.3's only fast kernel with f32 sums takes f32 operands.
            if self._attention and self.backend is not None:
                src, weights = src.to(attention.dtype), weights.to(attention.dtype)
        options, keywords = self._call_options(src.dtype, kernel, False, keywords)
        if self.is_cuda:
            self.check_alignment(src, weights)
            if self._settings and kernel is None and src.is_floating_point():
                differing = " ".join(self._settings)
                self.add_caveat("predicted", f"the survey's environment differs in {differing}")
        left, right = operand(src), operand(weights)
        result = torch.empty(product_shape(left, right), dtype=dtype, device=src.device)
        request, arrays = collect(left, right, operand(result), **keywords)
        error = None
        if src.is_meta:
            plan = prepare(_plan_only, request, options)
        else:
            plan, run = prepare(prepare_product, request, options)
            exact = evaluation_for(plan.problem, arrays) if self.compares else None
            self._last_run = run, dict(arrays)
            run(arrays)
            error = None if exact is None else product_error(arrays["dst"], exact)
        self._done.append(((tuple(left.shape), tuple(right.shape)), plan, error))
        return result

    def report_weights(self, src: Any, weights: Any, kernel: AtenKernel, **keywords: Any) -> None:
        """Report the last matmul with these quantized weights, which the GPU's kernel reads."""
        options, keywords = self._call_options(src.dtype, kernel, False, keywords)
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
        options, keywords = self._call_options(image.dtype, kernel, True, {"bias": operand(bias)})
        request, arrays = collect(operand(image), operand(weights), **keywords, as_matrices=False)
        error = None
        if image.is_meta:
            plan, shape = prepare(plan_conv, request, options, *geometry)
            result = torch.empty(shape, dtype=image.dtype, device="meta", memory_format=layout)
        else:
            plan, run = prepare(prepare_conv, request, options, *geometry)
            # A copy, since memory that NumPy owns could not be resized.
            result = to_torch(run(arrays)).clone(memory_format=layout)
            if self.compares:
                error = convolution_error(result, image, weights, bias, geometry)
        self._done.append(((tuple(image.shape), tuple(weights.shape)), plan, error))
        return result

    def _call_options(
        self, dtype: Any, kernel: AtenKernel | None, is_convolution: bool, keywords: dict[str, Any]
    ) -> tuple[Options, dict[str, Any]]:
        """Apply PyTorch's settings to a call, and then the modes given to `emulate`."""
        options = self._options
        keywords = modes_for(self.backend, dtype, is_convolution) | keywords | self._modes
        if not self.is_cuda:
            return options, keywords
        if kernel is not None and options.impl is not None:
            self.add_caveat("assumed", f"PyTorch runs {kernel.name} here, and not {options.impl}")
        elif kernel is not None:
            options = options._replace(impl=kernel.name)
        elif is_convolution and options.impl is None and not torch.backends.cudnn.enabled:
            options = options._replace(impl="cublas")
        elif not is_convolution and options.strategy is None and (unsplit := strategy_for(dtype)):
            options = options._replace(strategy=unsplit)
        return options, modes_honoured_on_cuda(keywords, self._op, kernel is None or kernel.is_fp8)

    def check_alignment(self, *operands: Any) -> None:
        """Add a caveat unless the tensors are aligned and `out` is dense, as cuBLAS's were."""
        tensors = (x for x in (*operands, self.target) if isinstance(x, torch.Tensor))
        is_dense = self.target is None or self.target.is_contiguous()
        if not is_dense or any(x.storage_offset() * x.element_size() % 16 for x in tensors):
            self.add_caveat("predicted", _LAYOUT_NOTE)


def missed_error(layer: str, op: str, reason: str) -> Unsupported:
    return Unsupported(f"{op} in {layer} was not emulated: {reason}; strict=False allows that")


def operand(value: Any) -> Any:
    """A NumPy view of a tensor, so that its strides select the same kernel as on the GPU.

    A meta tensor gives a `TensorDesc`. Any other value is returned unchanged.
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


def product_shape(left: Any, right: Any) -> tuple[int, ...]:
    return (*left.shape[:-1], right.shape[-1]) if right.ndim > 1 else tuple(left.shape[:-1])


def _plan_only(request: Request, options: Options) -> Plan:
    return own_plan(describe(request), options)
