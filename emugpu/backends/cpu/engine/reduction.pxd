from .native cimport Multiply, Strip, emu_word
from .records cimport Entry, OutputTile, Program


ctypedef struct KPanel:
    # The positions [begin, end), which are packed together, and the ops that run on them.
    Py_ssize_t first_op, end_op, begin, end

ctypedef struct StripInputs:
    # Where a strip's a and b start in the k panel. Only a matrix unit has exponents; else NULL.
    const emu_word *a
    const emu_word *b
    const emu_word *a_exponents
    const emu_word *b_exponents

ctypedef struct StripSums:
    # A strip's slots, and the scales of the k panel's combine ops, one op after another.
    emu_word *slots
    Py_ssize_t pitch, stride
    const emu_word *row_scales
    const emu_word *lane_scales
    Py_ssize_t row_scales_stride, lane_scales_stride
    # If this is not NULL, the program is one partition, and its sums go here and not to dst.
    emu_word *partial
    Py_ssize_t partial_pitch


cdef KPanel next_k_panel(const Program *program, KPanel previous, Py_ssize_t length) noexcept nogil
cdef void load_panel_scales(
    const Entry *entry, const KPanel *panel, bint of_b, OutputTile tile, emu_word *to,
    Py_ssize_t stride,
) noexcept nogil
cdef void reduce_strip(
    const Entry *entry, Multiply multiply, Strip *strip, const StripInputs *inputs,
    const KPanel *panel, const StripSums *sums, const OutputTile *tile, bint last_block,
) noexcept nogil
