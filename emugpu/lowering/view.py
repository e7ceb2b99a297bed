"""Views: a tensor read through index expressions, as a convolution reads its input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from emugpu.errors import InvalidProblem
from emugpu.lowering.expression import Expr, Var, as_expr
from emugpu.lowering.layout import (
    Block,
    Layout,
    MappingError,
    format_block,
    is_outermost,
    merged,
    times,
)


@dataclass(frozen=True, init=False)
class View:
    """A tensor that is indexed by expressions of loop variables.

    Args:
        extents: The view's variables, in order, each with its extent.
        layout: The tensor's layout.
        indices: For each dim of the tensor, an expression in at most two of the variables.
        starts: Where each variable starts, if not at 0.
    """

    variables: tuple[Var, ...]
    shape: tuple[int, ...]
    starts: tuple[int, ...]
    layout: Layout
    indices: tuple[Expr, ...]

    def __init__(
        self,
        extents: Mapping[Var, int],
        layout: Layout,
        indices: Iterable[Expr | int],
        starts: Mapping[Var, int] | None = None,
    ) -> None:
        starts = starts or {}
        expressions = tuple(map(as_expr, indices))
        if len(expressions) != layout.rank:
            raise InvalidProblem(f"{len(expressions)} indices for a layout of rank {layout.rank}")
        for index in (*expressions, *starts):
            if len(index.variables) > 2 or not index.variables <= extents.keys():
                raise InvalidProblem(f"the index {index} must use at most two view variables")
        for variable, extent in extents.items():
            if extent < 1:
                raise InvalidProblem(f"{variable} has the extent {extent}; expected at least 1")
        self.__dict__.update(
            variables=tuple(extents),
            shape=tuple(extents.values()),
            starts=tuple(starts.get(variable, 0) for variable in extents),
            layout=layout,
            indices=expressions,
        )

    def tensor_index(self, index: Sequence[int]) -> tuple[int, ...]:
        """The element that the view shows at `index`. It may lie outside the tensor."""
        places = zip(self.variables, self.starts, index, strict=True)
        at = {variable: start + offset for variable, start, offset in places}
        return tuple(expression.value(at) for expression in self.indices)

    def pseudo_layout(self) -> Layout:
        """A layout over the variables, whose elements may overlap. It ignores starts."""
        layout = self._idle_blocks_last()
        left = dict(zip(self.variables, self.shape, strict=True))
        blocks: list[tuple[int, int, int | None]] = []
        position = 0
        while position < len(layout.blocks):
            block = layout.blocks[position]
            index = self.indices[block.dim]
            if is_outermost(layout.blocks, position):
                order = sorted(index.variables, key=lambda v: (left[v], self.variables.index(v)))
                for variable in reversed(order):
                    stride = times(index.step(variable), block.stride)
                    blocks.append((self.variables.index(variable), left[variable], stride))
                    left[variable] = 1
            elif not isinstance(index, Var):
                raise _failure(block, f"is an inner block, but is indexed by {index}")
            elif left[index] > 1:
                if left[index] % block.size:
                    if block.size % left[index]:
                        raise _failure(block, f"does not fit the {left[index]} left of {index}")
                    # The blocks before this one stay as they are, so there is no need to restart.
                    layout = layout.split(position, left[index])
                    continue
                blocks.append((self.variables.index(index), block.size, block.stride))
                left[index] //= block.size
            position += 1
        for variable, extent in left.items():
            if extent > 1:
                raise MappingError(
                    f"no-pseudo-layout: no block of {self.layout} takes {extent} of {variable}"
                )
        return Layout(layout.type, len(self.variables), blocks)

    def _idle_blocks_last(self) -> Layout:
        """The layout, with the size-1 blocks that no variable steps through moved outermost."""
        moving = {v for v, extent in zip(self.variables, self.shape, strict=True) if extent > 1}
        inner: list[Block] = []
        idle: list[Block] = []
        for block in self.layout.blocks:
            matters = block.size > 1 or self.indices[block.dim].variables & moving
            (inner if matters else idle).append(block)
        end = times(inner[-1].size, inner[-1].stride) if inner else 1
        blocks = merged([*inner, *(block._replace(stride=end) for block in idle)])
        return Layout(self.layout.type, self.layout.rank, blocks, normalize=False)

    def __str__(self) -> str:
        spans = zip(self.variables, self.starts, self.shape, strict=True)
        ranges = ", ".join(f"{name} {start}..{start + size}" for name, start, size in spans)
        return f"[{', '.join(map(str, self.indices))}] for {ranges} in {self.layout}"


def _failure(block: Block, reason: str) -> MappingError:
    return MappingError(f"no-pseudo-layout: the block {format_block(block)} {reason}")
