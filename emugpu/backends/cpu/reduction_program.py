"""Compiles an order of summation into a reduction program, which `engine/records.pxd` describes."""

from __future__ import annotations

from emugpu.backends.cpu.encoding import Numbers, Record, rounding_step
from emugpu.backends.cpu.engine import records
from emugpu.backends.cpu.engine.isa import STEP_NUMBERS
from emugpu.backends.cpu.engine.program import StoredProgram
from emugpu.plans.dot import Dot
from emugpu.plans.reduction_program import Combine, Init, ReductionProgram
from emugpu.problem.dtypes import DType

_MOST_INTEGERS_IN_A_WORD = 4


def encode_program(order: ReductionProgram, dot: Dot, numbers: Numbers) -> StoredProgram:
    alignment = _MOST_INTEGERS_IN_A_WORD if dot.kind == "integer" else dot.terms
    distinct: dict[Init | Combine, int] = {}
    rule_of_form = [distinct.setdefault(form, len(distinct)) for form in order.forms]
    rules = [_combine_rule(form, numbers) for form in distinct]
    return StoredProgram(order.table, order.k_indices, rule_of_form, rules, alignment)


def _combine_rule(instruction: Init | Combine, numbers: Numbers) -> Record:
    """Encode how an instruction's level initialises its total and adds partial sums to it."""
    level, in_integers = instruction.level, instruction.type == DType.S32
    of_integers = isinstance(instruction, Combine) and instruction.part_type == DType.S32
    stored_as = None if level.stored_as in (DType.F32, DType.S32) else level.stored_as
    from_s32 = of_integers and bool(not in_integers or level.scales or stored_as)
    to_s32 = in_integers and (from_s32 or not of_integers)
    add = "add_s32" if in_integers else "add" if stored_as else None
    add = add if level.beta == 1 else "fused_scale"
    return {
        "onto": numbers[level.onto if level.onto in ("dst", "bias") else None],
        "initial": -0.0 if level.onto == "nothing" and not in_integers else 0.0,
        "beta": level.beta,
        "sums_integers": in_integers,
        "from_s32": from_s32,
        "fused": level.fused,
        "src_scale": numbers["src_scale" if "src_scale" in level.scales else None],
        "weights_scale": numbers["weights_scale" if "weights_scale" in level.scales else None],
        # A single scale must be applied last, since only the last multiplication can be fused.
        "src_scale_is_first": level.scales[-1:] != ("src_scale",),
        "partial_steps": [
            rounding_step(stored_as),
            STEP_NUMBERS["to_s32"] if to_s32 else records.NONE,
        ],
        "add_step": records.NONE if add is None else STEP_NUMBERS[add],
        "round_step": rounding_step(None if in_integers else instruction.type),
    }
