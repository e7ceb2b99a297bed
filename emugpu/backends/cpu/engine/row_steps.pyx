"""The step kernel for this CPU, the steps' numbers, and special-function tables for C."""

import numpy as np

from .isa cimport chosen_kernels
from .native cimport emu_float_mode, emu_restore_float_mode, emu_set_float_mode

from emugpu.devices.special_functions import special_function_tables


cdef extern from "row_steps.h":
    enum:
        EMU_ROW_STEP_COUNT
    const char **emu_row_step_names
    const int *emu_row_step_operands
    StepKernel emu_step_kernel_for(const char *isa)


STEP_NUMBERS = {emu_row_step_names[step].decode(): step for step in range(EMU_ROW_STEP_COUNT)}
STEP_OPERANDS = {name: emu_row_step_operands[step] for name, step in STEP_NUMBERS.items()}

cdef dict padded_tables = {}


cdef StepKernel chosen_step_kernel() except NULL:
    return emu_step_kernel_for(chosen_kernels().name)


cdef const Mufu *mufu_tables(str name) except NULL:
    """The tables of the named unit. They live as long as the process."""
    if name not in padded_tables:
        tables = special_function_tables(name)
        padded = np.zeros((7, 128, 4), np.int32)
        for place, function in enumerate(("ex2", "rcp", "rsqrt", "sqrt", "lg2", "sin", "tanh")):
            padded[place, : len(tables[function]), :3] = tables[function]
        padded_tables.setdefault(name, padded)
    cdef const int[:, :, ::1] words = padded_tables[name]
    return <const Mufu *>&words[0, 0, 0]


def apply_step(str name, str unit, *operands):
    """One step on this thread. An operand is a contiguous f32 vector, or has one element."""
    count = max(len(operand) for operand in operands)
    if len(operands) != STEP_OPERANDS[name] or any(len(x) not in (1, count) for x in operands):
        raise ValueError(f"{name} takes {STEP_OPERANDS[name]} operands of one length")
    result = np.empty(count, np.float32)
    cdef float[::1] out = result
    cdef const float[::1] words
    cdef const float *addresses[3]
    cdef int step = STEP_NUMBERS[name], broadcast = 0
    addresses[:] = [NULL, NULL, NULL]
    for place, words in enumerate(operands):
        addresses[place] = &words[0]
        broadcast |= (words.shape[0] == 1) << place
    cdef StepKernel kernel = chosen_step_kernel()
    cdef const Mufu *mufu = mufu_tables(unit)
    cdef emu_float_mode saved
    with nogil:
        emu_set_float_mode(&saved)
        kernel(
            step, &out[0], addresses[0], addresses[1], addresses[2], broadcast, out.shape[0], mufu
        )
        emu_restore_float_mode(&saved)
    return result
