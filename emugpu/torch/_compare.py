"""`compare`: the error of a model on a device against a reference model, module by module.

The model runs once, and each module's inputs and outputs are saved. The reference then runs twice:
unchanged, to measure the accumulated errors, and with the saved values substituted at every module
boundary, to measure the error that each module adds by itself.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, overload

import torch
from torch.utils import _pytree as pytree

from emugpu.accuracy.error import relative_error
from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.problem.dtypes import as_dtype
from emugpu.torch._calls import FLOATS
from emugpu.torch._conversion import converted_input, converted_model
from emugpu.torch._drift import Drift, ModuleDrift
from emugpu.torch._emulate import emulate, unfused_layers
from emugpu.torch._float64_error import MaxError, error_between
from emugpu.torch._golden import GoldenComparison, GoldenLike, compare_with_golden
from emugpu.torch._layers import Hook, ModuleCall, hooked, named_modules


@overload
def compare(model: Any, *inputs: Any, golden: GoldenLike, **keywords: Any) -> GoldenComparison: ...
@overload
def compare(model: Any, *inputs: Any, golden: None = None, **keywords: Any) -> Drift: ...
@in_default_float_mode
def compare(
    model: Any,
    *inputs: Any,
    device: DeviceLike | None = None,
    dtype: Any = None,
    reference: Any = None,
    against: DeviceLike | None = None,
    golden: GoldenLike | None = None,
    backend: str | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Drift | GoldenComparison:
    """Run `model(*inputs, **keywords)` on `device`, and return each module's error against f32.

    Without `golden`, it runs copies, so neither the model nor the inputs are changed.

    Args:
        dtype: Convert a copy of the model, and the float inputs, to this type first. A transformers
            model keeps the same tensors in f32 as `from_pretrained` would.
        reference: The model to compare with, whose modules have the same names. By default it is
            an f32 copy of `model`, with quantized weights dequantized.
        against: Compare with the same model on this other device, in place of f32 on the CPU.
        golden: What `record` gave on a GPU, or its file. The result then names the first module
            whose bits differ. `model` may be a method such as `model.generate`.
        options: Further keywords for `emulate`, such as `{"fpmath": "tf32"}`.
    """
    if golden is not None:
        if dtype is not None or reference is not None or against is not None:
            raise InvalidProblem("golden cannot be combined with dtype, reference or against")
        options = {"backend": backend, **(options or {})}
        return compare_with_golden(model, inputs, keywords, golden, device, options)
    reference = model if reference is None else reference
    for name, given in (("model", model), ("reference", reference)):
        if not isinstance(given, torch.nn.Module):
            raise InvalidProblem(f"{name} is a {type(given).__name__}; expected a torch.nn.Module")
    dtype = _as_torch_type(dtype)
    ours = converted_model(model, dtype)
    emulating: Any = partial(emulate, backend=backend, compare=False, **options or {})
    if against is None:
        theirs, their_type = _in_f32(reference), torch.float32
    else:
        theirs, their_type = converted_model(reference, dtype), dtype
    root, call = type(model).__name__, (inputs, keywords)

    record = _ModuleValues()
    with emulating(device) as report:
        _run(ours, root, call, dtype, record.save_input, record.save_output)
    for hooks in ((None, record.measure_output), (record.replace_input, record.replace_output)):
        with unfused_layers if against is None else emulating(against):
            _run(theirs, root, call, their_type, *hooks)
    modules = [entry for entry in record.modules.values() if entry.name in record.compared]
    if not modules:
        raise InvalidProblem("no module gave a float tensor of the same shape in both models")
    reference_name = "f32" if against is None else as_device(against).name
    return Drift(report.device, reference_name, modules, report)


class _ModuleValues:
    """The model's saved module inputs and outputs, and the hooks that compare with them."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleDrift] = {}  # in the order in which they finish
        self.compared: set[str] = set()
        self._inputs: dict[ModuleCall, list[Any]] = {}
        self._outputs: dict[ModuleCall, list[Any]] = {}
        self._running: list[str] = []

    def save_input(self, call: ModuleCall, arguments: Any) -> None:
        self._inputs[call] = [x.clone() for x in _floats(arguments)]

    def save_output(self, call: ModuleCall, result: Any) -> None:
        self._outputs[call] = [x.clone() for x in _floats(result)]
        self.modules.setdefault(call[0], ModuleDrift(call[0])).calls += 1

    def measure_output(self, call: ModuleCall, result: Any) -> None:
        for ours, theirs in _pairs(self._outputs.get(call, []), result):
            entry, error = self.modules[call[0]], _error(ours, theirs)
            entry.error = max(entry.error, error[0])
            entry.relative_error = max(entry.relative_error, relative_error(*error))
            entry.finite &= not (theirs.isfinite() & ~ours.isfinite()).any()
            self.compared.add(call[0])

    def replace_input(self, call: ModuleCall, arguments: Any) -> Any:
        """The calling module computed these arguments, so their error is charged to it."""
        caller = self._running[-1] if self._running else call[0]
        self._running.append(call[0])
        return self._replaced(caller, self._inputs.get(call, []), arguments)

    def replace_output(self, call: ModuleCall, result: Any) -> Any:
        self._running.pop()
        return self._replaced(call[0], self._outputs.get(call, []), result)

    def _replaced(self, blamed: str, saved: list[Any], values: Any) -> Any:
        replacements = {}
        for ours, theirs in _pairs(saved, values):
            if (entry := self.modules.get(blamed)) is not None:
                entry.own_error = max(entry.own_error, relative_error(*_error(ours, theirs)))
            wide = ours.to(theirs.dtype, copy=True)
            replacements[id(theirs)] = torch.empty_like(theirs).copy_(
                wide.where(~_is_mask(ours, theirs), theirs)
            )
        return pytree.tree_map(lambda x: replacements.get(id(x), x), values)


def _floats(values: Any) -> list[Any]:
    tensors = (x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor))
    return [x for x in tensors if x.is_floating_point() and x.layout == torch.strided]


def _pairs(saved: list[Any], values: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs of saved and new tensors, less those whose shapes differ, as after MoE routing."""
    pairs = zip(saved, _floats(values), strict=False)
    return ((ours, theirs) for ours, theirs in pairs if ours.shape == theirs.shape)


def _is_mask(ours: Any, theirs: Any) -> Any:
    """Where both tensors hold their type's lowest value, as masked attention positions do."""
    return (ours == torch.finfo(ours.dtype).min) & (theirs == torch.finfo(theirs.dtype).min)


def _error(ours: Any, theirs: Any) -> MaxError:
    masked = _is_mask(ours, theirs)
    got, exact = (x.double().masked_fill(masked, 0).numpy(force=True) for x in (ours, theirs))
    return error_between(got.reshape(-1), exact.reshape(-1))


def _run(model: Any, root: str, call: Any, dtype: Any, before: Hook | None, after: Hook) -> None:
    """Run the model with hooks, on a copy of the inputs. Every run gets the same random numbers."""

    def copied(x: Any) -> Any:
        return converted_input(x, dtype) if isinstance(x, torch.Tensor) else copy.deepcopy(x)

    inputs, keywords = pytree.tree_map(copied, call)
    with torch.no_grad(), torch.random.fork_rng([]), hooked(model, root, before, after):
        model(*inputs, **keywords)


def _as_torch_type(dtype: Any) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, as_dtype(dtype).numpy.name, dtype)
    if dtype is not None and dtype not in FLOATS:
        raise InvalidProblem(
            f"dtype is {dtype}; expected f32, f16 or bf16. Quantize the model first"
        )
    return dtype


def _in_f32(model: Any) -> Any:
    wrapper = torch.nn.Sequential(copy.deepcopy(model))
    for _, module in list(named_modules(wrapper, "")):
        for name, child in module._modules.items():
            if isinstance(child, torch.ao.nn.quantized.dynamic.Linear):
                module._modules[name] = _plain_linear(child)
        for name, weight in module._parameters.items():
            if weight is not None and hasattr(weight, "__tensor_flatten__"):  # such as torchao's
                module._parameters[name] = torch.nn.Parameter(weight.dequantize(), False)
    return wrapper.float()[0]


def _plain_linear(quantized: Any) -> Any:
    layer = torch.nn.Linear(1, 1, device="meta")
    weights, bias = quantized._weight_bias()
    layer.weight = torch.nn.Parameter(weights.dequantize() if weights.is_quantized else weights)
    layer.bias = None if bias is None else torch.nn.Parameter(bias)
    if isinstance(quantized, torch.ao.nn.intrinsic.quantized.dynamic.LinearReLU):
        layer.register_forward_hook(lambda *call: call[2].relu())
    return layer
