from .native cimport Block, emu_word
from .records cimport NONE, Entry, Joining, Patch


cdef inline bint has_scales(const Joining *joining) noexcept nogil:
    return joining.src_scale != NONE or joining.weights_scale != NONE


cdef void load_start(const Entry *entry, const Block *x, Patch patch) noexcept nogil
cdef void open_sum(
    const Entry *entry, const Joining *joining, const Block *x, Patch patch
) noexcept nogil
cdef void fetch_scales(
    const Entry *entry, const Joining *joining, bint of_b, Py_ssize_t term, Patch patch,
    emu_word *to,
) noexcept nogil
cdef void join_part(
    const Entry *entry, const Joining *joining, const Block *part, emu_word *sum,
    const emu_word *row_scales, const emu_word *lane_scales,
) noexcept nogil
