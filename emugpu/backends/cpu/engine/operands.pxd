from .native cimport Block, emu_word
from .records cimport Entry, Job, Place, Step


cdef void init_entry(Entry *entry, const Job *job, bint swapped, emu_word *buffers) noexcept nogil
cdef void seek_batch(Entry *entry, Py_ssize_t batch) noexcept nogil
cdef void load_operand(
    const Entry *entry, int operand, Place place, const Block *to, bint as_bits
) noexcept nogil
cdef void apply_step(
    const Entry *entry, const Step *step, Place place, const Block *x
) noexcept nogil
cdef void apply_unary(const Entry *entry, int number, const Block *x) noexcept nogil
