"""A linear layer with quantized weights, and the operator that it calls.

Values, scales and zero points are buffers of bytes. So they move, copy and save with the model, and
converting the model to another float type leaves them as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType, types_by_numpy
from emugpu.problem.packed import Packed, pack
from emugpu.problem.quantized import SCHEMES, Quantized
from emugpu.problem.tensor import TensorDesc
from emugpu.torch._calls import NotEmulated
from emugpu.torch._operators import require_floats
from emugpu.torch._products import MatmulRunner, operand


class QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    """What `quantize` turns a linear layer into."""

    bias: Any
    values: Any
    scales: Any
    zero_points: Any
    form: Any  # text that says how to read those bytes
    _like: Any  # empty, with the type that the float weights would have now
    in_features: int
    out_features: int
    scheme: str
    scale_type: str
    groups: tuple[int, ...]

    @classmethod
    def take_over(cls, layer: Any, weights: Quantized, scheme: str, original: Any) -> None:
        """Change the layer itself, so that its hooks and every reference to it stay valid."""
        scales = weights._params[0].values
        rows = np.ascontiguousarray(np.asarray(weights.values).T)
        values = pack(rows).buffer if isinstance(weights.values, Packed) else rows
        del layer.weight
        layer.__class__ = cls
        layer.in_features, layer.out_features = weights.shape
        layer.scheme, layer.groups = scheme, weights.groups
        layer.scale_type = str(types_by_numpy()[scales.dtype])
        arrays = {"values": values, "scales": scales, "zero_points": weights.zero_points}
        for name, x in arrays.items():
            data = None if x is None else np.ascontiguousarray(x).view(np.uint8)
            tensor = None if data is None else torch.tensor(data, device=original.device)
            layer.register_buffer(name, tensor)
        form = f"{scheme} with {layer.scale_type} scales in groups of {layer.groups}".encode()
        layer.register_buffer(
            "form", torch.tensor(list(form), dtype=torch.uint8, device=original.device)
        )
        layer.register_buffer("_like", original.detach().new_empty(0), persistent=False)

    @property
    def weight(self) -> Any:
        """A dequantized copy, n by k."""
        return _dequantized(self._like, *self._operands())

    def forward(self, input: Any) -> Any:
        rows, bias, place = input.reshape(-1, input.shape[-1]), self.bias, input.device.type
        if rows.shape[1] != self.in_features or not rows.is_floating_point():
            raise RuntimeError(
                f"the input is {input.dtype} of shape {tuple(input.shape)}; "
                f"expected floats with {self.in_features} features"
            )
        if torch.amp.is_autocast_available(place) and torch.is_autocast_enabled(place):
            dtype = torch.get_autocast_dtype(place)
            rows, bias = rows.to(dtype), None if bias is None else bias.to(dtype)
        result = _Product.apply(rows, bias, self._operands())
        return result.view(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, scheme={self.scheme}, groups={self.groups}"

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        forms = self.form, state.get(f"{prefix}form", self.form)
        if not any(x.is_meta for x in forms):
            own, given = (bytes(x.tolist()).decode(errors="replace") for x in forms)
            if own != given:
                layer = prefix.removesuffix(".") or "the layer"
                raise InvalidProblem(f"{layer} is {own}, but the state_dict has {given}")
        super()._load_from_state_dict(state, prefix, *args, **kwargs)

    def _operands(self) -> tuple[Any, ...]:
        form = self.scheme, self.scale_type, (self.in_features, self.out_features), self.groups
        return self.values, self.scales, self.zero_points, *form


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """The weights are frozen, but gradients reach the input and the bias."""

    @staticmethod
    def forward(context: Any, rows: Any, bias: Any, operands: tuple[Any, ...]) -> Any:
        context.operands = operands
        return torch.ops.emugpu.quantized_linear(rows, bias, *operands)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        for_rows, for_bias, _ = context.needs_input_grad
        rows = gradient @ _dequantized(gradient, *context.operands) if for_rows else None
        return rows, gradient.sum(0) if for_bias else None, None


def _as_quantized(
    values: Any,
    scales: Any,
    zero_points: Any,
    scheme: str,
    scale_type: str,
    shape: Sequence[int],
    groups: Sequence[int],
) -> Quantized:
    def array(tensor: Any, dtype: Any) -> Any:
        return None if tensor is None else tensor.cpu().numpy().view(dtype)

    type_, stored = SCHEMES[scheme].type, array(values, np.uint8)
    if type_.bits == 4:
        stored = Packed(stored, TensorDesc(tuple(shape), type_, tag="ba"))
    else:
        stored = stored.view(type_.numpy).T
    factors, points = array(scales, DType(scale_type).numpy), array(zero_points, type_.numpy)
    return Quantized(stored, factors, points, tuple(groups))


def _dequantized(like: Any, *operands: Any) -> Any:
    weights = torch.from_numpy(_as_quantized(*operands).dequantize().T)
    return weights.to(like.device, like.dtype)


def _on_the_host(rows: Any, bias: Any, *operands: Any) -> Any:
    return torch.nn.functional.linear(rows, _dequantized(rows, *operands), bias)


def _shape_only(rows: Any, *operands: Any) -> Any:
    return rows.new_empty(rows.shape[0], operands[-2][1])


def _on_the_gpu(runner: MatmulRunner, rows: Any, bias: Any, *operands: Any) -> Any:
    require_floats(rows, bias)
    if rows.is_meta:
        raise NotEmulated("its quantized weights have no values")
    return runner.matmul(rows, _as_quantized(*operands), rows.dtype, bias=operand(bias))


_library = torch.library.Library("emugpu", "FRAGMENT")
_library.define(
    "quantized_linear(Tensor rows, Tensor? bias, Tensor values, Tensor scales, "
    "Tensor? zero_points, str scheme, str scale_type, int[] shape, int[] groups) -> Tensor"
)
for _key, _kernel in (("CompositeExplicitAutograd", _on_the_host), ("Meta", _shape_only)):
    _library.impl("quantized_linear", _kernel, _key)

ADAPTERS: dict[str, Callable[..., Any]] = {"emugpu.quantized_linear": _on_the_gpu}
