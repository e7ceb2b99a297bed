"""Runs the random operators of the virtual GPU with its generator."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from emugpu.float_mode import in_default_float_mode
from emugpu.planning.aten import distributions
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.random_launches import FIXED_INCREMENTS
from emugpu.torch import _random_fills as fills
from emugpu.torch import _random_samples as samples
from emugpu.torch._calls import NotEmulated, tensors_in
from emugpu.torch._gpu.generators import gpu_generator
from emugpu.torch._random_fills import Draws

_UNKNOWN = "a GPU draws other random numbers"

# Each of these gives the elements of its first argument, in the order of their addresses.
_FILLS: dict[str, Callable[..., Any]] = {
    "uniform_": fills.uniform,
    "normal_": fills.normal,
    "log_normal_": partial(fills.of_normal, distributions.log_normal),
    "exponential_": partial(fills.of_uniform, distributions.exponential),
    "geometric_": partial(fills.of_uniform, distributions.geometric),
    "cauchy_": partial(fills.of_uniform, distributions.cauchy),
    "bernoulli_.float": fills.bernoulli,
    "random_": fills.any_integers,
    "random_.to": lambda draws, x, high: fills.integers(draws, x, 0, high),
    "random_.from": fills.integers,
}
# Each of these overwrites the result of the CPU's kernel.
_SAMPLES: dict[str, Callable[..., None]] = {
    "bernoulli_.Tensor": lambda draws, out, _, p: samples.bernoulli(draws, out, p),
    "bernoulli.out": samples.bernoulli,
    "multinomial": samples.multinomial,
    "multinomial.out": samples.multinomial,
    "randperm.generator_out": samples.permutation,
    **{
        f"normal.{operands}{out}": samples.normal
        for operands in ("Tensor_float", "float_Tensor", "Tensor_Tensor")
        for out in ("", "_out")
    },
}


@in_default_float_mode
def run_random(
    card: Card, backend: str, op: Any, kernel: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[Any, str | None]:
    """The result, and why it may not be an NVIDIA card's. `kernel` is the CPU's, for its errors."""
    overload, options = op.name().removeprefix("aten::"), dict(kwargs)
    draws = Draws(card, gpu_generator(given_generator(op, args, kwargs), backend))
    args = args[: _generator_position(op)]
    options.pop("generator", None)
    if overload == "native_dropout":
        return samples.dropout(draws, *args), draws.inexact
    # The CPU's kernel gets a generator of its own, which depends only on the GPU's.
    state = b"%d %d" % draws.generator.advance(0)
    seed = int.from_bytes(hashlib.sha256(state).digest()[:8], "little")
    on_host = partial(kernel, **options, generator=torch._C.Generator().manual_seed(seed))
    try:
        if overload in _FILLS and args[0].layout == torch.strided and not args[0].is_nested:
            target, *parameters = args
            # Two elements of each dimension are enough to show an overlap.
            corner = target.as_strided([min(x, 2) for x in target.shape], target.stride())
            on_host(corner, *parameters)
            fills.fill(_FILLS[overload], draws, target, *parameters)
            return target, draws.inexact
    except NotEmulated:
        pass
    if overload in _SAMPLES and op._schema.is_mutable:  # The target may also be an input.
        first = int(overload == "bernoulli_.Tensor")
        args = (*args[:first], *[x.clone() if torch.is_tensor(x) else x for x in args[first:]])
    if op._opname in FIXED_INCREMENTS and args[0].itemsize == 2:  # which the CPU's kernel refuses
        result = on_host(*[x.float() for x in args]).to(args[0].dtype)
    else:
        result = on_host(*args)
    count = tensors_in(result)[0].numel()
    is_idle = op._opname.startswith("rrelu") and not any(args[4:5])  # it is not training
    if overload in _SAMPLES and count:
        _SAMPLES[overload](draws, result, *args)
    elif count and not is_idle:
        words = 2 if tensors_in(result)[0].dtype == torch.float64 else 1
        increment = FIXED_INCREMENTS.get(op._opname) or draws.plan(count, words).increment
        draws.generator.advance(increment)
        draws.inexact = _UNKNOWN
    return result, draws.inexact


def given_generator(op: Any, args: Any, kwargs: Any) -> Any:
    position = _generator_position(op)
    return args[position] if position < len(args) else kwargs.get("generator")


@cache
def _generator_position(op: Any) -> int:
    """Where the generator stands among the operator's arguments, or their count without one."""
    names = [each.name for each in op._schema.arguments]
    return names.index("generator") if "generator" in names else len(names)
