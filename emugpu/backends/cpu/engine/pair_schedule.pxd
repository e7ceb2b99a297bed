from .macro_tile cimport Task
from .pairs cimport EMU_CHUNK_TERMS, EMU_MOST_PANEL_LINES
from .records cimport Summary, round_up


cdef enum:
    BLOCK_OUTPUTS = EMU_MOST_PANEL_LINES * EMU_MOST_PANEL_LINES
    SLOT_WORDS = 2 * BLOCK_OUTPUTS  # both ends of a block's intervals, or a GEMV's block of sums


cdef bint schedule_pairs(Task *task, int threads) noexcept nogil


cdef inline Py_ssize_t norm_words(const Summary *summary, Py_ssize_t lines) noexcept nogil:
    """A panel begins with its lines' two norms for each op."""
    return 2 * lines * summary.op_count


cdef inline Py_ssize_t panel_words(const Summary *summary, Py_ssize_t lines) noexcept nogil:
    return norm_words(summary, lines) + (summary.positions + EMU_CHUNK_TERMS) // 2 * lines


cdef inline Py_ssize_t vector_words(const Summary *summary) noexcept nogil:
    return round_up(summary.positions + EMU_CHUNK_TERMS, 16)
