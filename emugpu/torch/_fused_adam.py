"""Runs `_fused_adam_` and `_fused_adamw_`, which optimizers call with `fused=True`."""

from __future__ import annotations

from typing import Any

import torch

from emugpu.planning.aten import adam
from emugpu.torch._calls import FLOATS, NotEmulated, is_dense, loaded, strided

NAMES = ("_fused_adam_", "_fused_adamw_")


def update(
    name: str, *lists: Any, lr: Any, grad_scale: Any = None, found_inf: Any = None, **options: Any
) -> None:
    """Raises `NotEmulated` before it changes anything."""
    settings = adam.Adam(**options)
    if settings.weight_decay and name == "_fused_adam_":
        raise NotEmulated("how a GPU rounds its weight decay is not known")
    *vectors, steps = lists if settings.amsgrad else (*lists[:4], lists[5])
    if any(len(each) != len(steps) for each in vectors):
        raise NotEmulated("the lists differ in length")
    groups = list(zip(*vectors, strict=True))
    for group in groups:
        _require_alike(group)
    if found_inf is not None and found_inf.item() == 1:
        return
    numbers = [0, 0, float(lr), 1 if grad_scale is None else grad_scale.item()]
    scalars = torch.tensor(numbers, dtype=torch.float32, device="cpu").unbind()
    corrections = loaded(adam.plan_bias_corrections, settings)
    for group, number in zip(groups, steps, strict=True):
        if not (weights := group[0]).numel():
            continue
        scalars[0].copy_(number.view(()))
        corrections.run(*[x.data_ptr() for x in (*scalars[:2], scalars[0])])
        results = [torch.empty_like(x) for x in group]
        program = loaded(adam.plan_update, settings, strided(weights).type, weights.numel())
        program.run(*[x.data_ptr() for x in (*results, *group, *scalars)])
        for target, result in zip(group, results, strict=True):
            target.copy_(result)


def _require_alike(group: tuple[Any, ...]) -> None:
    if group[0].dtype not in FLOATS or any(x.dtype != group[0].dtype for x in group):
        raise NotEmulated("its arithmetic in these types is not known")
    if not all(x.is_cpu and is_dense(x) for x in group):
        raise NotEmulated("a tensor is not dense")
    layouts = {
        (x.shape, *(s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1)) for x in group
    }
    if len(layouts) > 1:
        raise NotEmulated("a parameter's tensors differ in layout")
