"""The table of operators that PyTorch runs with its own CUDA kernels, and their other forms."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from emugpu.torch import _elementwise, _line_sums, _reductions, _sorts
from emugpu.torch._calls import Adapter
from emugpu.torch._dispatcher import name_of

ADAPTERS: dict[str, Adapter] = {
    **_elementwise.ADAPTERS,
    **_line_sums.ADAPTERS,
    **_reductions.ADAPTERS,
    **_sorts.ADAPTERS,
}


def _widens_f16(values: Any, dim: int, dtype: Any = None) -> bool:
    return bool(values.dtype == torch.float16 and dtype == torch.float32)


WHOLE_ON_CUDA: dict[Any, Callable[..., bool]] = {
    torch.ops.aten.softmax.int: _widens_f16,
    torch.ops.aten.log_softmax.int: _widens_f16,
    torch.ops.aten.rms_norm.default: _reductions.has_rms_norm_kernel,
}
"""Composite operators, and the calls of them for which CUDA has one kernel and the CPU several."""

FUSED_ON_CUDA = (torch.ops.aten.gru_cell.default, torch.ops.aten.lstm_cell.default)
"""The same, where the kernel's arithmetic is not known."""


class Form(NamedTuple):
    """How an overload is emulated. An in-place or `out` form has a `functional` one's adapter."""

    name: str
    overload: str
    adapter: Adapter | None = None
    functional: Any = None
    is_mutable: bool = False
    is_random: bool = False


@cache
def form_of(op: Any) -> Form:
    overload, schema = _overload_name(op), op._schema
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    form = Form(name_of(op), overload, ADAPTERS.get(overload), None, schema.is_mutable, is_random)
    if form.adapter is None and schema.is_mutable and op.namespace == "aten":
        packet = getattr(torch.ops.aten, op._opname.removesuffix("_"), None)
        for other in (getattr(packet, x) for x in (packet.overloads() if packet else ())):
            adapter = ADAPTERS.get(_overload_name(other))
            if adapter and not other._schema.is_mutable and _inputs(other) == _inputs(op):
                return form._replace(adapter=adapter, functional=other)
    return form


def _overload_name(op: Any) -> str:
    return str(op.name()).removeprefix("aten::")


def _inputs(op: Any) -> list[tuple[str, str]]:
    return [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]
