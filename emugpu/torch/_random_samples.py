"""The random operators that take tensors, and `randperm`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from emugpu.backends.cpu import random_values
from emugpu.planning.aten import distributions
from emugpu.planning.aten import random_launches as launches
from emugpu.plans.launches import round_up
from emugpu.plans.philox_plan import PhiloxPlan
from emugpu.plans.row_order import WARP
from emugpu.torch import _random_fills as fills
from emugpu.torch._calls import FLOATS, is_dense
from emugpu.torch._cuda_operators import ADAPTERS
from emugpu.torch._random_fills import Draws


def _on_card(draws: Draws, overload: str, outputs: Any, *args: Any) -> None:
    """Fill the outputs as the card's kernel for another operator does."""
    planned = ADAPTERS[overload](draws.card, outputs, *args)
    assert planned is not None
    draws.inexact = draws.inexact or planned.varies
    planned.run(*outputs, *[x for x in args if isinstance(x, torch.Tensor)])


def _units(draws: Draws, plan: PhiloxPlan) -> Any:
    return torch.from_numpy(fills.apply(distributions.unit, "f32", draws.words(plan)))


def dropout(draws: Draws, x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    mask = torch.empty_like(x, dtype=torch.bool)
    if train is False or not x.numel():
        return x.clone(), mask.fill_(True)
    if p == 1:
        return torch.zeros_like(x), mask.fill_(False)
    if not x.is_floating_point():
        name = x.type().rpartition(".")[2].removesuffix("Tensor")
        raise NotImplementedError(f"\"fused_dropout\" not implemented for '{name}'")
    order = launches.memory_order(x.shape, x.stride())
    vector = launches.dropout_vector(x.numel(), x.itemsize, x.storage_offset(), is_dense(x))
    units = _units(draws, launches.plan_dropout(draws.card, x.numel(), vector))
    ordered = mask.permute(order) if vector > 1 else mask
    if x.dtype == torch.float64:
        ordered.copy_(units.double().view(ordered.shape) < 1 - p)
        return x * mask * (1 / (1 - p)), mask
    ordered.copy_(units.view(ordered.shape) < 1 - p)
    result, scale = torch.empty_like(x), distributions.dropout_scale(p)
    _on_card(draws, "native_dropout_backward", (result,), x, mask, scale)
    return result, mask


def bernoulli(draws: Draws, out: Any, p: Any) -> None:
    p = p.to(torch.float64 if out.dtype == torch.float64 else torch.float32).expand(out.shape)
    order = launches.memory_order(out.shape, out.stride(), p.stride())
    out, p = out.permute(order), p.permute(order)
    out.copy_(_units(draws, launches.plan_bernoulli(out.numel())).view(out.shape) <= p)


def normal(draws: Draws, out: Any, mean: Any, std: Any = 1) -> None:
    is_scaled = not isinstance(std, torch.Tensor)
    fills.fill(fills.normal, draws, out, 0, std if is_scaled else 1)
    if not is_scaled:
        out.mul_(std)
    out.add_(mean if isinstance(mean, torch.Tensor) else out.new_full((), mean))


def multinomial(draws: Draws, out: Any, p: Any, count: int, replacement: bool = False) -> None:
    if p.dtype not in FLOATS:
        p, draws.inexact = p.float(), f"{p.dtype} is not supported"
    if replacement and count > 1:
        out.copy_(_with_replacement(draws, p.reshape(-1, p.shape[-1]), count).view(out.shape))
        return
    # The categories race, each with a time that is exponentially distributed.
    speeds = torch.empty_like(p)
    fills.fill(partial(fills.of_uniform, distributions.exponential), draws, speeds)
    torch.div(p, speeds, out=speeds)
    if count == 1:
        out.copy_(speeds.argmax(-1, keepdim=True))
    else:
        _on_card(draws, "topk", (p.new_empty(out.shape), out), speeds, count)


def _with_replacement(draws: Draws, p: Any, count: int) -> Any:
    shares, sums = (p / _row_sums(p)).contiguous(), p.new_empty(p.shape)
    _on_card(draws, "cumsum", (sums,), shares, 1)
    units = _units(draws, launches.plan_samples(len(p), count)).view(len(p), -1)[:, :count]
    found = torch.searchsorted(sums, units.to(p.dtype).contiguous()).clamp_(max=p.shape[1] - 1)
    # A category that has no probability gives way to the last one before it that has.
    categories = torch.arange(p.shape[1], device="cpu") * (shares != 0)
    return categories.cummax(1).values.gather(1, found)


def _row_sums(p: Any) -> Any:
    """In p's own type: each thread adds its elements, and then warps and the block halve theirs."""
    threads = launches.normalising_threads(p.shape[1])
    turns = torch.nn.functional.pad(p, (0, -p.shape[1] % threads)).view(len(p), -1, threads)
    sums = torch.nn.functional.pad(sum(turns.unbind(1)), (0, WARP * WARP - threads))
    sums = sums.view(len(p), WARP, WARP)
    for dim in (2, 1):
        while sums.shape[dim] > 1:
            sums = torch.add(*sums.chunk(2, dim))
    return sums[:, 0]


def permutation(draws: Draws, out: Any, count: int) -> None:
    bits = launches.permutation_key_bits(count)
    limit = 1 << (31 if bits <= 32 else 63)
    keys = random_values.integers(draws.words(draws.plan(count, 2)), 2, -limit, 2 * limit - 1)
    seed, offset = draws.generator.advance(round_up(count, 4))
    fills.store(random_values.permutation(keys, bits, seed, offset), out)
