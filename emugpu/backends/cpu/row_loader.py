"""Loads a row plan into the row engine. A function of one 16-bit input becomes a table."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from emugpu.backends.cpu.engine.row_engine import RowProgram
from emugpu.backends.cpu.row_layout import lay_out
from emugpu.backends.cpu.row_passes import encode, look_up_code
from emugpu.plans.row_plan import Apply, Load, RowPlan

_HALF_TYPES = {"f16", "bf16"}
_CHEAP_STEPS = {"copy", "neg", "abs", "add", "sub", "mul", "div", "fma", "round_f16", "round_bf16"}
_TABLE_SIZE = 1 << 16
_LEAST_LOOK_UPS = 1024


def load_rows(plan: RowPlan) -> RowProgram:
    """The result's `run` takes the addresses of the outputs, and then of the inputs."""
    if 0 in plan.shape:
        raise ValueError(f"a row plan's shape cannot be empty, but is {plan.shape}")
    if not _is_worth_a_table(plan):
        return _computing(plan)
    steps = [replace(step, strides=(1,)) if isinstance(step, Load) else step for step in plan.steps]
    stores = (replace(plan.stores[0], strides=(1,)),)
    table = _table(replace(plan, shape=(_TABLE_SIZE,), steps=tuple(steps), stores=stores))
    return RowProgram(lay_out(plan), look_up_code(plan), plan.special_functions, table)


def _computing(plan: RowPlan) -> RowProgram:
    layout = lay_out(plan)
    return RowProgram(layout, encode(plan, layout), plan.special_functions, b"")


def _is_worth_a_table(plan: RowPlan) -> bool:
    if plan.row_dims or len(plan.stores) > 1 or math.prod(plan.shape) < _LEAST_LOOK_UPS:
        return False
    inputs = [step for step in plan.steps if isinstance(step, Load)]
    names = [step.name for step in plan.steps if isinstance(step, Apply)]
    is_costly = len(names) > 4 or not _CHEAP_STEPS.issuperset(names)
    has_one_input = len(inputs) == 1 and inputs[0].values is None
    return is_costly and has_one_input and {inputs[0].type, plan.stores[0].type} <= _HALF_TYPES


@lru_cache(maxsize=64)
def _table(plan: RowPlan) -> bytes:
    keys, results = np.arange(_TABLE_SIZE, dtype=np.uint16), np.empty(_TABLE_SIZE, np.uint16)
    _computing(plan).run(results.ctypes.data, keys.ctypes.data)
    return results.tobytes()
