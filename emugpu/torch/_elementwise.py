"""The adapters of elementwise operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from emugpu.backends.cpu import load_rows
from emugpu.planning.aten import activations, arithmetic, distributions
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.elementwise import POSITION, Formula, plan_elementwise, step
from emugpu.problem.strided import Strided
from emugpu.torch._calls import FLOATS, INPUT_TYPES, Adapter, NotEmulated, PlannedCall, strided
from emugpu.torch._signatures import ByAddress

_FUNCTIONS = "cos erf exp exp2 expm1 log log1p log2 rsqrt sigmoid silu sin sqrt tanh"


def is_rounded(result: Any) -> bool:
    """Whether the result holds floats. Those of a type that no plan takes are refused."""
    if not result.numel() or not (result.is_floating_point() or result.is_complex()):
        return False
    if result.dtype not in FLOATS:
        raise NotEmulated(f"its arithmetic in {result.dtype} is not known")
    return True


def _operand(value: Any) -> Any:
    operand = strided(value) if isinstance(value, torch.Tensor) else value
    if isinstance(operand, Strided) and operand.type not in INPUT_TYPES:
        raise NotEmulated(f"{value.dtype} is not supported")
    if isinstance(operand, complex):
        raise NotEmulated("complex numbers are not supported")
    return operand


def _loaded(formula: Formula, output: Any, *args: Any, **kwargs: Any) -> Callable[..., object]:
    """A function of the output's address, and then of the inputs'."""
    operands = [_operand(each) for each in args]
    return load_rows(plan_elementwise(formula, strided(output), operands, kwargs)).run


def formula_adapter(formula: Formula, is_ieee: bool = False) -> Adapter:
    """With `is_ieee`, the operator is one IEEE operation, which a CPU does alike in f64."""

    def adapt(card: Card, outputs: Any, *args: Any, **kwargs: Any) -> PlannedCall | None:
        (output,) = outputs
        if is_ieee and output.dtype == torch.float64 and kwargs.get("alpha", 1) == 1:
            return None
        if not is_rounded(output):
            return None
        if not any(isinstance(each, torch.Tensor) for each in args):
            raise NotEmulated("no operand is a tensor")
        run = _loaded(formula, output, *args, **kwargs)
        return PlannedCall(ByAddress(run), card.evidence)

    return adapt


def _div(
    card: Card, outputs: Any, x: Any, y: Any, rounding_mode: str | None = None
) -> PlannedCall | None:
    if rounding_mode is not None and is_rounded(outputs[0]):
        raise NotEmulated(f"its arithmetic with rounding_mode={rounding_mode!r} is not known")
    return formula_adapter(arithmetic.div, isinstance(y, torch.Tensor))(card, outputs, x, y)


def _glu(card: Card, outputs: Any, x: Any, dim: int = -1) -> PlannedCall | None:
    if not is_rounded(outputs[0]):
        return None
    half = strided(x)._replace(shape=tuple(outputs[0].shape))
    gate = half.shape[dim] * half.strides[dim] * x.itemsize
    run = _loaded(activations.glu, outputs[0], half, half)
    return PlannedCall(
        lambda out, x: run(out.data_ptr(), x.data_ptr(), x.data_ptr() + gate), card.evidence
    )


def _log_sigmoid(card: Card, outputs: Any, x: Any) -> PlannedCall | None:
    """The second output is what the CPU's backward kernel needs."""
    if not is_rounded(outputs[0]):
        return None
    formulas = (activations.log_sigmoid, activations.exp_of_minus_abs)
    first, second = (_loaded(f, out, x) for f, out in zip(formulas, outputs, strict=True))

    def run(out: Any, buffer: Any, x: Any) -> None:
        first(out.data_ptr(), x.data_ptr())
        second(buffer.data_ptr(), x.data_ptr())

    return PlannedCall(run, card.evidence)


def _range_adapter(formula: Formula) -> Adapter:
    def adapt(card: Card, outputs: Any, *args: Any, out: Any) -> PlannedCall | None:
        is_whole = all(isinstance(each, int) and abs(each) <= 1 << 24 for each in args)
        is_exact = formula is arithmetic.arange and is_whole and out.itemsize >= 4
        if formula is arithmetic.linspace and not out.is_floating_point():
            raise NotEmulated(f"its arithmetic in {out.dtype} is not known")
        if formula is arithmetic.linspace and out.numel() > 1 << 24:
            raise NotEmulated("it has more than 2**24 steps")
        if is_exact or not is_rounded(out):
            return None
        positions = torch.arange(out.numel(), device="cpu").float().view(out.shape)
        operands = (strided(positions)._replace(type=POSITION), *args)
        run = load_rows(plan_elementwise(formula, strided(out), operands, {})).run
        return PlannedCall(lambda out: run(out.data_ptr(), positions.data_ptr()), card.evidence)

    return adapt


_IEEE_FORMULAS: dict[str, Formula] = {
    "add.Tensor": arithmetic.add,
    "sub.Tensor": arithmetic.sub,
    "rsub.Tensor": arithmetic.rsub,
    "mul.Tensor": arithmetic.mul,
    "reciprocal": partial(step, "reciprocal"),
}
_FORMULAS: dict[str, Formula] = {
    **{name: partial(step, name) for name in _FUNCTIONS.split()},
    "addcmul": arithmetic.addcmul,
    "addcdiv": arithmetic.addcdiv,
    "lerp.Scalar": arithmetic.lerp,
    "lerp.Tensor": arithmetic.lerp,
    "pow.Tensor_Tensor": partial(step, "pow"),
    "pow.Tensor_Scalar": arithmetic.power_by_number,
    "pow.Scalar": arithmetic.power_of_number,
    "maximum": partial(step, "maximum"),
    "minimum": partial(step, "minimum"),
    "fmax": partial(step, "max"),
    "fmin": partial(step, "min"),
    "clamp": arithmetic.clamp_by_numbers,
    "clamp.Tensor": arithmetic.clamp,
    "clamp_min": arithmetic.clamp,
    "clamp_min.Tensor": arithmetic.clamp,
    "clamp_max": arithmetic.clamp_max,
    "clamp_max.Tensor": arithmetic.clamp_max,
    "native_dropout_backward": distributions.dropout,
    "relu": activations.relu,
    "hardtanh": activations.hardtanh,
    "threshold": activations.threshold,
    "leaky_relu": activations.leaky_relu,
    "_prelu_kernel": activations.leaky_relu,
    "elu": activations.elu,
    "gelu": activations.gelu,
    "hardsigmoid": activations.hardsigmoid,
    "hardswish": activations.hardswish,
    "mish": activations.mish,
    "softplus": activations.softplus,
}

ADAPTERS: dict[str, Adapter] = {
    **{name: formula_adapter(formula, is_ieee=True) for name, formula in _IEEE_FORMULAS.items()},
    **{name: formula_adapter(formula) for name, formula in _FORMULAS.items()},
    "div.Tensor": _div,
    "div.Tensor_mode": _div,
    "glu": _glu,
    "log_sigmoid_forward": _log_sigmoid,
    "arange.start_out": _range_adapter(arithmetic.arange),
    "linspace.out": _range_adapter(arithmetic.linspace),
}
