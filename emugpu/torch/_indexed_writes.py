"""Operators that copy values to indices. They are exact anywhere, unless two writes collide."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_aliases = torch._C._is_alias_of

COLLISION = "several values are written to one element, and timing decides which a GPU keeps"


def _scatter(result: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    index, source = torch.atleast_1d(index, source)
    return result.gather(dim, index), source[tuple(map(slice, index.shape))]


def _index_copy(result: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    return torch.atleast_1d(result).index_select(dim, index), source


def _index_put(result: Any, indices: Any, values: Any, *_: Any) -> tuple[Any, Any]:
    return torch.ops.aten.index(result, indices), values


def _put(result: Any, index: Any, source: Any, *_: Any) -> tuple[Any, Any]:
    return result.take(index).flatten(), source.flatten()


# Each gives what the indices hold after the call, and what was written to them.
_READ_BACK: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(("scatter.src", "scatter_.src", "scatter.src_out"), _scatter),
    **dict.fromkeys(("index_copy", "index_copy_", "index_copy.out"), _index_copy),
    "_index_put_impl_": _index_put,
    "put_": _put,
}


def is_indexed_write(overload: str, args: tuple[Any, ...]) -> bool:
    accumulates = overload in ("_index_put_impl_", "put_") and any(args[3:4])
    return overload in _READ_BACK and not accumulates


def write(
    overload: str, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, bool]:
    """The call's result, and whether a value that it wrote was overwritten by a different one."""
    target = kwargs.get("out", args[0])
    tensors = (x for x in args[1:] if isinstance(x, torch.Tensor))
    if target.is_meta or any(x.numel() <= 1 for x in tensors):
        return kernel(*args, **kwargs), False
    # The indices may be a view of the target.
    given = tree_map_only(torch.Tensor, lambda x: x.clone() if _aliases(x, target) else x, args[1:])
    result = kernel(*args, **kwargs)
    held, written = _READ_BACK[overload](result, *given)
    differs = (held != written) & ((held == held) | (written == written))
    if held.is_floating_point() and held.itemsize > 1:
        differs |= (held == 0) & (held.signbit() != written.signbit())
    return result, bool(differs.any())
