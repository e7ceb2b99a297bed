from .native cimport Block, emu_word
from .records cimport NONE, CombineRule, Entry, OutputTile


cdef inline bint has_scales(const CombineRule *rule) noexcept nogil:
    return rule.src_scale != NONE or rule.weights_scale != NONE


cdef void load_start(const Entry *entry, const Block *x, OutputTile tile) noexcept nogil
cdef void init_sums(
    const Entry *entry, const CombineRule *rule, const Block *x, OutputTile tile
) noexcept nogil
cdef void load_scales(
    const Entry *entry, const CombineRule *rule, bint of_b, Py_ssize_t k, OutputTile tile,
    emu_word *to,
) noexcept nogil
cdef void combine_partial(
    const Entry *entry, const CombineRule *rule, const Block *partial, emu_word *sum,
    const emu_word *row_scales, const emu_word *lane_scales,
) noexcept nogil
