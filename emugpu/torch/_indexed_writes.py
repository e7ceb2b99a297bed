"""Operators that copy values to indices. They are exact anywhere, unless two writes collide."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

COLLISION = "several values are written to one element, and timing decides which a GPU keeps"


def _scatter(result: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    index, source = torch.atleast_1d(index, source)
    return result.gather(dim, index), source[tuple(map(slice, index.shape))]


def _index_copy(result: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    return result.index_select(dim, index), source


def _index_put(result: Any, indices: Any, values: Any, *_: Any) -> tuple[Any, Any]:
    return torch.ops.aten.index(result, indices), values


# Each gives what the indices hold after the call, and what was written to them.
_READ_BACK: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(("scatter.src", "scatter_.src", "scatter.src_out"), _scatter),
    **dict.fromkeys(("index_copy", "index_copy_", "index_copy.out"), _index_copy),
    "_index_put_impl_": _index_put,
}


def is_indexed_write(overload: str, args: tuple[Any, ...]) -> bool:
    accumulates = overload == "_index_put_impl_" and any(args[3:4])
    return overload in _READ_BACK and not accumulates


def has_collision(overload: str, args: tuple[Any, ...], result: Any) -> bool:
    """Whether a value that the call wrote was overwritten by a different one."""
    given = [x for x in args[1:] if isinstance(x, torch.Tensor)]
    if result.is_meta or not given or any(x.numel() <= 1 for x in given):
        return False
    held, written = _READ_BACK[overload](result, *args[1:])
    return bool(((held != written) & (written == written)).any())
