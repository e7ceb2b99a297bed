from .native cimport Block
from .records cimport Entry


cdef bint sums_are_results(const Entry *entry, bint last_block) noexcept nogil
cdef void finish(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane, bint last_block
) noexcept nogil
