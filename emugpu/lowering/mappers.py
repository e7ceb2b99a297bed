"""The mappers between a problem's own dims and a GEMM's b, m, n and k. They move no data."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from emugpu.errors import InvalidProblem
from emugpu.lowering.expression import Var
from emugpu.lowering.layout import Block, Layout, MappingError, dense_blocks, format_block
from emugpu.lowering.view import View

OPERANDS = ("A", "B", "C")
KINDS = ("b", "m", "n", "k")


@dataclass(frozen=True, init=False)
class Mapper:
    """The variables of the operands of `C = A x B`, and the kind of each: "b", "m", "n" or "k".

    Dim i of an operand is its i-th variable. A list of kinds may be a string, such as "mk".
    """

    operands: tuple[tuple[Var, ...], ...]
    kinds: tuple[tuple[Var, str], ...]

    def __init__(
        self,
        a: Iterable[Var],
        b: Iterable[Var],
        c: Iterable[Var],
        kinds: Iterable[tuple[Var, str]] = (),
    ) -> None:
        table: dict[Var, str] = {}
        for variable, kind in kinds:
            _check_kinds([kind])
            if variable in table:
                raise InvalidProblem(f"{variable} already has the kind {table[variable]}")
            table[variable] = kind
        self.__dict__.update(operands=(tuple(a), tuple(b), tuple(c)), kinds=tuple(table.items()))

    def with_kind(self, kind: str, *variables: Var) -> Mapper:
        """A copy that also classifies `variables` as `kind`. They must have no kind yet."""
        a, b, c = self.operands
        return Mapper(a, b, c, [*self.kinds, *((variable, kind) for variable in variables)])

    def kind(self, variable: Var) -> str | None:
        return next((kind for known, kind in self.kinds if known is variable), None)

    def variables(self, operand: str) -> tuple[Var, ...]:
        if operand not in OPERANDS:
            raise InvalidProblem(f"unknown operand {operand!r}; expected 'A', 'B' or 'C'")
        return self.operands[OPERANDS.index(operand)]

    def variable(self, operand: str, dim: int) -> Var:
        if not 0 <= dim < self.rank(operand):
            raise InvalidProblem(f"{operand} has no dim {dim}; its rank is {self.rank(operand)}")
        return self.variables(operand)[dim]

    def rank(self, operand: str) -> int:
        return len(self.variables(operand))

    def position(self, operand: str, variable: Var) -> int:
        """The dim of `variable` in `operand`, or -1."""
        variables = self.variables(operand)
        return variables.index(variable) if variable in variables else -1

    def map_to_bmnk(self, operand: str, kinds: Sequence[str], layout: Layout | View) -> Layout:
        """The operand's layout as a GEMM's, with one dim for each of `kinds` and no offset."""
        kinds = _check_kinds(kinds)
        self.variables(operand)
        if isinstance(layout, View):
            layout = layout.pseudo_layout()
        blocks = []
        for block in layout.blocks:
            variable = self.variable(operand, block.dim)
            kind = self.kind(variable)
            if kind is None or kind not in kinds:
                raise MappingError(
                    f"kind-not-listed: the block {format_block(block, variable)} of {operand} "
                    f"has {f'the kind {kind}' if kind else 'no kind'}; "
                    f"expected one of {', '.join(kinds)}"
                )
            blocks.append(block._replace(dim=kinds.index(kind)))
        return Layout(layout.type, len(kinds), blocks)

    def map_from_bmnk(
        self, operand: str, kinds: Sequence[str], bmnk_layout: Layout, original_layout: Layout
    ) -> Layout:
        """A dense layout of `operand` that is blocked like `bmnk_layout`."""
        queued = BlockMapper(self).with_blocks(operand, original_layout.blocks)
        return queued.map_from_bmnk(operand, kinds, bmnk_layout)

    def __str__(self) -> str:
        groups = dict(zip(OPERANDS, self.operands, strict=True))
        groups |= {kind: tuple(v for v, its in self.kinds if its == kind) for kind in KINDS}
        return "; ".join(f"{name} = [{', '.join(map(str, vs))}]" for name, vs in groups.items())


@dataclass(frozen=True)
class BlockMapper:
    """A mapper with a queue of blocks for each kind. Blocks are queued innermost first."""

    mapper: Mapper
    queued: tuple[tuple[str, Block], ...] = ()

    def with_blocks(
        self, operand: str, blocks: Iterable[tuple[int, int, int | None]]
    ) -> BlockMapper:
        """A block mapper with these blocks of `operand` pushed onto the queues of their kinds."""
        pushed = Layout("u8", self.mapper.rank(operand), blocks, normalize=False).blocks
        for block in pushed:
            variable = self.mapper.variable(operand, block.dim)
            if self.mapper.kind(variable) is None:
                raise MappingError(
                    f"unknown-kind: the block {format_block(block, variable)} of {operand} "
                    "has a variable with no kind"
                )
        return BlockMapper(self.mapper, (*self.queued, *((operand, block) for block in pushed)))

    def map_from_bmnk(self, target: str, kinds: Sequence[str], bmnk_layout: Layout) -> Layout:
        """A dense layout of `target`, from the queued blocks, split to match `bmnk_layout`'s."""
        kinds = _check_kinds(kinds)
        rank = self.mapper.rank(target)
        if bmnk_layout.rank > 3 or bmnk_layout.offset:
            raise MappingError(
                f"bad-input: the layout {bmnk_layout} has rank {bmnk_layout.rank} and offset "
                f"{bmnk_layout.offset}; expected a rank of at most 3 and no offset"
            )
        queues = {kind: deque(self._queue(kind, target)) for kind in kinds}
        pieces: list[tuple[int, int]] = []
        for block in bmnk_layout.blocks:
            if block.dim >= len(kinds):
                raise MappingError(f"bad-input: no kind is listed for {format_block(block)}")
            kind = kinds[block.dim]
            for variable, size in _take(queues[kind], block, kind):
                pieces.append((self.mapper.position(target, variable), size))
        for kind, queue in queues.items():
            if queue:
                raise MappingError(
                    f"left-over: the {kind} queue still holds the block {format_block(*queue[0])}"
                )
        return Layout(bmnk_layout.type, rank, dense_blocks(pieces))

    def _queue(self, kind: str, target: str | None = None) -> Iterator[tuple[Block, Var]]:
        for operand, block in self.queued:
            variable = self.mapper.variable(operand, block.dim)
            wanted = target is None or variable in self.mapper.variables(target)
            if wanted and block.size > 1 and self.mapper.kind(variable) == kind:
                yield block, variable

    def __str__(self) -> str:
        queues = {
            kind: " ".join(format_block(*entry) for entry in self._queue(kind)) for kind in KINDS
        }
        return "; ".join(f"{kind}: {blocks or 'empty'}" for kind, blocks in queues.items())


def _take(queue: deque[tuple[Block, Var]], wanted: Block, kind: str) -> Iterator[tuple[Var, int]]:
    """Pop blocks from the queue until they fill `wanted`. The last one is split if too large."""
    need = wanted.size
    while need > 1:
        if not queue:
            raise MappingError(
                f"cannot-split: the {kind} queue runs out, "
                f"with {need} of the block {format_block(wanted)} still to fill"
            )
        front, variable = queue.popleft()
        size = min(front.size, need)
        if max(front.size, need) % size:
            raise MappingError(
                f"cannot-split: the block {format_block(front, variable)} does not fit "
                f"the {need} that the block {format_block(wanted)} needs"
            )
        if front.size > size:
            queue.appendleft((front._replace(size=front.size // size), variable))
        need //= size
        yield variable, size


def _check_kinds(kinds: Sequence[str]) -> tuple[str, ...]:
    for kind in kinds:
        if kind not in KINDS:
            raise InvalidProblem(f"unknown kind {kind!r}; expected one of {', '.join(KINDS)}")
    return tuple(kinds)
