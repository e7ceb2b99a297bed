from .pairs cimport PairKernels
from .records cimport Extent, Job, Launch, Program, Summary, ceil_div, round_up


cdef enum:
    MAX_SCALED_COMBINES = 64  # A k panel ends early once it has this many.

cdef enum Method:
    BY_PROGRAM  # `macro_tile` interprets the reduction program.
    BY_PAIR_GEMV
    BY_ROUNDING_TEST
    # The others are those of `chains`.
    BY_SWEEPS
    BY_PERIODS
    BY_WHOLE_CHAINS
    BY_CHAIN_PANELS

ctypedef struct Schedule:
    Method method
    bint swapped, packs_a, packs_b
    bint saves_sums  # There are several k panels, so the sums are kept in scratch between them.
    bint keeps_b_flat  # Pack b as one wide panel: it is reused too little for micro-panels.
    bint keeps_lanes_few  # Use narrow macro-tiles, so that b stays cached between k panels.
    bint transposes_b, dequantizes_b, is_quantized_gemv
    Extent rows, lanes
    Py_ssize_t panel_depth, block_lanes, macro_rows, macro_lanes, a_pitch
    Py_ssize_t scaled_combines  # the most in one k panel
    # The sizes of a thread's scratch areas.
    Py_ssize_t a_words, b_words, slot_words
    int threads
    Py_ssize_t partitions  # of k, if threads share them out; else 0
    # For the methods of `pair_schedule`, which fall back on `macro_tile` in the exact sizes.
    const PairKernels *pair_kernels
    Py_ssize_t exact_rows, exact_lanes, packed_lanes, pair_words
    double cycles  # the estimate for the busiest thread


cdef Py_ssize_t thread_words(const Job *job, int threads) noexcept nogil
cdef int threads_for(double cycles, int threads) noexcept nogil
cdef Schedule schedule_one_way(
    const Job *job, const Launch *launch, const Summary *summary, bint swapped, int threads
) noexcept nogil
cdef Schedule choose_schedule(
    const Job *job, const Launch *launch, const Program *program, int threads
) noexcept nogil
cdef bint divide_k(
    const Job *job, const Launch *launch, const Summary *summary, Schedule *schedule,
    Py_ssize_t partitions, Py_ssize_t longest,
) noexcept nogil


cdef inline Py_ssize_t macro_tile_count(
    const Schedule *schedule, const Launch *launch
) noexcept nogil:
    cdef Py_ssize_t down = ceil_div(schedule.rows.size, schedule.macro_rows)
    return launch.batch * down * ceil_div(schedule.lanes.size, schedule.macro_lanes)


cdef inline Py_ssize_t saved_words(const Schedule *schedule) noexcept nogil:
    """The size of a macro-tile's sums of one partition, with rows of whole vectors."""
    return schedule.macro_rows * round_up(schedule.macro_lanes, 16)
