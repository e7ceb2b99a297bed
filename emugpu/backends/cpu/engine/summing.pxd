from .native cimport Multiply, Strip, emu_word
from .records cimport Entry, Patch, Route


ctypedef struct Piece:
    # The ops that run while the positions from `begin` to `end` are staged.
    Py_ssize_t first_op, end_op, begin, end

ctypedef struct Factors:
    # Where a strip's a and b begin in a piece; the exponents are NULL if the chain needs none.
    const emu_word *a
    const emu_word *b
    const emu_word *a_exponents
    const emu_word *b_exponents

ctypedef struct Sums:
    # Where a strip's slots lie, and the scales of the piece's joins, one join after another.
    emu_word *slots
    Py_ssize_t pitch, apart
    const emu_word *row_scales
    const emu_word *lane_scales
    Py_ssize_t row_scales_apart, lane_scales_apart


cdef Piece next_piece(const Route *route, Piece previous, Py_ssize_t length) noexcept nogil
cdef void fetch_piece_scales(
    const Entry *entry, const Piece *piece, bint of_b, Patch patch, emu_word *to, Py_ssize_t apart
) noexcept nogil
cdef void sum_strip(
    const Entry *entry, Multiply multiply, Strip *strip, const Factors *factors, const Piece *piece,
    const Sums *sums, const Patch *patch, bint last_block,
) noexcept nogil
