"""The dispatcher kernels that give each random operator the generator of its tensors' device."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from emugpu.planning.aten.card import card_of
from emugpu.torch._dispatcher import BACKEND_KEYS, LAST_KEY, name_of, register
from emugpu.torch._gpu.generators import is_drawn_on_gpu, require_host_generator
from emugpu.torch._gpu.keys import LEAF
from emugpu.torch._gpu.placement import place_product
from emugpu.torch._operator_runner import report_emulated
from emugpu.torch._random import given_generator, run_random
from emugpu.torch._this_thread import _this, current_gpu, not_emulated

_NAMES = """
    bernoulli bernoulli_ binomial cauchy_ exponential_ geometric_ log_normal_ multinomial
    native_dropout normal normal_ poisson random_ randperm rrelu_with_noise rrelu_with_noise_
    uniform_ _sample_dirichlet _standard_gamma
"""
_DROPOUT = torch.ops.aten.dropout.default
_XPU = "an Intel GPU's random numbers are not known"


def random_operators() -> list[Any]:
    """The overloads that draw numbers themselves. All others call these."""
    packets = [getattr(torch.ops.aten, name) for name in _NAMES.split()]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return [x for x in overloads if torch._C._dispatch_has_kernel(x.name()) and _has_cpu_kernel(x)]


def _has_cpu_kernel(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU"))


def register_random_kernels() -> None:
    for op in random_operators():
        register(op, LAST_KEY, partial(_random_kernel, op))
    for key in ("AutogradCPU", LAST_KEY):
        register(_DROPOUT, key, _dropout_kernel)


def _random_kernel(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if keys.has(LEAF):
        return place_product(op, partial(_random_kernel, op), keys, args, kwargs)
    kernel, gpu, runner = partial(op.redispatch, keys & BACKEND_KEYS), current_gpu(), _this.runner
    if _this.is_busy:
        return kernel(*args, **kwargs)
    if gpu is None or runner is None or not is_drawn_on_gpu(*args, *kwargs.values()):
        require_host_generator(given_generator(op, args, kwargs))
        return kernel(*args, **kwargs)
    card = runner.card or card_of(gpu.hardware)
    with not_emulated():
        result, inexact = run_random(card, gpu.backend, op, kernel, args, kwargs)
    if gpu.backend == "xpu":
        runner.miss(name_of(op), args, _XPU)
    elif runner.card is not None and inexact:
        runner.miss(name_of(op), args, inexact)
    elif runner.card is not None:
        report_emulated(runner, name_of(op), args, card.evidence)
    return result


def _dropout_kernel(_: Any, x: Any, p: float, train: bool) -> Any:
    """A GPU has one kernel where the CPU draws a mask and multiplies."""
    if train and 0 < p < 1 and is_drawn_on_gpu(x) and x.numel():
        return torch.native_dropout(x, p, train)[0]
    return _DROPOUT._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, x, p, train)
