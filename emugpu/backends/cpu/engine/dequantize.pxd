from .native cimport emu_word
from .records cimport Entry, Panels


cdef void pack_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    Panels to,
) noexcept nogil
cdef void gemv_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    const emu_word *a, emu_word *sums,
) noexcept nogil
