"""A plan's arithmetic as the table of words that `kernels/ordered.cl` interprets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from emugpu.backends.opencl.binding import operand_types
from emugpu.backends.opencl.call_info import TYPE_NUMBERS
from emugpu.backends.opencl.source import FORMS, ROUNDINGS, form_of, operand_number, step_names
from emugpu.plans.arithmetic import Staging, Step
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Region
from emugpu.plans.reduction_program import Accumulate, Init, Instruction, program_of
from emugpu.problem.dtypes import DType

KINDS = ("accumulate", "accumulate_first", "accumulate_more", "init", "combine")
MAX_SCALES = 4

_NEGATIVE_ZERO = -(2**31)
_INDEXED_LIKE = {"weights_scale": 0, "src_scale": 1}  # any other scale is indexed like dst, 2


class OrderedTable:
    """The table's words, laid out as the structs at the top of `ordered.cl`.

    `blocks` gives the offset of each kind of k block, keyed by (is first, is last). `depth` is the
    most partial sums that are live at once.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._names = plan, list(operand_types(plan))
        self._arrays: list[np.ndarray] = []
        self._size = 0
        self._levels: dict[tuple[int, ...], int] = {}
        self._orders: dict[object, tuple[int, int, int]] = {}
        self.depth = 1
        arithmetic, strategy, k = plan.arithmetic, plan.strategy, plan.gemm.k
        stagings = (staging_words(x, self._names) for x in (arithmetic.weights, arithmetic.src))
        tiles = [0] * 4
        if strategy.kind == "tiled":
            tiles = [strategy.unroll_m, strategy.unroll_n, strategy.subgroup_size]
            tiles.append(strategy.loop_order == "mnk")
        self._add([word for words in (*stagings, tiles) for word in words])
        block_k = arithmetic.block_k
        sizes = {(True, True): k}
        if 0 < block_k < k:
            sizes = {(True, False): block_k, (False, False): block_k}
            sizes[False, True] = k % block_k or block_k
        self.blocks = {kind: self._block(size, *kind) for kind, size in sizes.items()}

    def __bytes__(self) -> bytes:
        return np.concatenate(self._arrays).tobytes()

    def _add(self, words: Any) -> int:
        """Append words to the table, and return their offset."""
        offset = self._size
        self._arrays.append(np.asarray(words, np.int32).ravel())
        self._size += self._arrays[-1].size
        return offset

    def _block(self, size_k: int, first: bool, last: bool) -> int:
        arithmetic, gemm = self._plan.arithmetic, self._plan.gemm
        old = operand_number(self._names, "old" if first else "dst")
        steps = [self._step(step, old) for step in arithmetic.steps_of_block(first, last)]
        regions = [
            word
            for region in arithmetic.reduction.regions(gemm.batch, gemm.n, gemm.m)
            for word in self._region(region, size_k, old)
        ]
        start = operand_number(self._names, arithmetic.start) if first else 0
        head = [start, arithmetic.stores_bits, len(regions) // 9, len(steps), self._add(steps)]
        return self._add(head + regions)

    def _step(self, step: Step, old: int) -> list[int]:
        form = form_of(step)
        operand = operand_number(self._names, "mask" if form == "keep" else step.operand)
        scalars = np.array([step.alpha, step.beta], np.float32).view(np.int32).tolist()
        number = step_names().index(step.op)
        alpha_from = [*map(self._names.index, step.alpha_from), 0, 0][:2]
        operand = old if step.operand == "dst" else operand
        return [number, FORMS.index(form), operand, *scalars, *alpha_from]

    def _region(self, region: Region, size_k: int, old: int) -> list[int]:
        arithmetic, box = self._plan.arithmetic, (region.batch, region.rows, region.columns)
        key = region.levels if arithmetic.reduction.race_seed is None else region, size_k, old
        if key not in self._orders:
            order = program_of(arithmetic, size_k, region)
            words = [x for each in order.instructions for x in self._instructions(each, old)]
            indices = 0 if order.k_indices is None else self._add(order.k_indices)
            self._orders[key] = self._add(words), len(words), indices
            self.depth = max(self.depth, order.depth)
        return [*(each.start for each in box), *(each.stop for each in box), *self._orders[key]]

    def _instructions(self, instruction: Instruction, old: int) -> list[tuple[int, int, int]]:
        if isinstance(instruction, Accumulate):
            kinds = "accumulate_first" if instruction.starts else "accumulate", "accumulate_more"
            pieces = zip(kinds, instruction.pieces, strict=False)
            return [(KINDS.index(kind), piece.start, piece.stop) for kind, piece in pieces]
        if isinstance(instruction, Init):
            kind, part_type, k = "init", instruction.type, 0
        else:
            kind, part_type, k = "combine", instruction.part_type, instruction.k
        words = level_words(instruction.level, instruction.type, part_type, self._names, old)
        if words not in self._levels:
            self._levels[words] = self._add(words)
        return [(KINDS.index(kind), self._levels[words], k)]


def staging_words(staging: Staging, names: Sequence[str]) -> tuple[int, ...]:
    roundings = staging.difference_rounding, staging.scale_rounding, staging.rounding
    operands = (operand_number(names, name) for name in (staging.zero_point, staging.scale))
    return (*operands, *map(ROUNDINGS.index, roundings))


def level_words(
    level: Level, type_: DType, part_type: DType, names: Sequence[str], old: int
) -> tuple[int, ...]:
    unused = [0] * (MAX_SCALES - len(level.scales))
    return (
        *(TYPE_NUMBERS[each] for each in (type_, part_type, level.stored_as or DType.F32)),
        names.index("bias") if level.onto == "bias" else old if level.onto == "dst" else 0,
        int(level.fused),
        len(level.scales),
        *(names.index(name) for name in level.scales),
        *unused,
        *(_INDEXED_LIKE.get(name, 2) for name in level.scales),
        *unused,
        _NEGATIVE_ZERO if level.onto == "nothing" and type_.is_float else 0,
        int(np.float32(level.beta).view(np.int32)),
    )
