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
    return <const Mufu *><size_t>padded_tables[name].ctypes.data


def apply_step(str name, str unit, *operands):
    """One step on this thread. The operands are f32 vectors of one length, or single values."""
    vectors = [np.ascontiguousarray(operand, np.float32).reshape(-1) for operand in operands]
    if len(vectors) != STEP_OPERANDS[name]:
        raise ValueError(f"{name} takes {STEP_OPERANDS[name]} operands")
    result = np.empty(np.broadcast(*vectors).shape, np.float32)
    cdef float *out = <float *><size_t>result.ctypes.data
    cdef const float *words[3]
    cdef int step = STEP_NUMBERS[name], broadcast = 0
    cdef Py_ssize_t count = len(result)
    words[:] = [NULL, NULL, NULL]
    for place, vector in enumerate(vectors):
        words[place] = <const float *><size_t>vector.ctypes.data
        broadcast |= (len(vector) == 1) << place
    cdef StepKernel kernel = chosen_step_kernel()
    cdef const Mufu *mufu = mufu_tables(unit)
    cdef emu_float_mode saved
    with nogil:
        emu_set_float_mode(&saved)
        kernel(step, out, words[0], words[1], words[2], broadcast, count, mufu)
        emu_restore_float_mode(&saved)
    return result
