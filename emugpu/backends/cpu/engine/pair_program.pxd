from .macro_tile cimport Worker
from .native cimport View, emu_word
from .pairs cimport Lines
from .records cimport Entry, Op, OutputTile


# Writes the sums of one sequential accumulation. Returns False if it cannot.
ctypedef bint (*Accumulate)(void *context, const Op *op, emu_word *sums) noexcept nogil


cdef Lines lines_at(
    const Entry *entry, bint of_b, Py_ssize_t first, Py_ssize_t count, Py_ssize_t position,
    Py_ssize_t end,
) noexcept nogil
cdef bint run_program(
    const Entry *entry, Accumulate accumulate, void *context, emu_word *slots, Py_ssize_t count
) noexcept nogil
cdef bint run_micro_kernel(Worker *worker, OutputTile tile) noexcept nogil
