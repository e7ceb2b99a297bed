from .native cimport Block
from .records cimport Entry


cdef bint can_store_directly(const Entry *entry, bint last_block) noexcept nogil
cdef void apply_steps(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane, bint last_block, int count
) noexcept nogil
cdef void run_epilogue(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane, bint last_block
) noexcept nogil
