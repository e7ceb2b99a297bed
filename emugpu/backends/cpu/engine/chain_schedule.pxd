from .macro_tile cimport Task, program_of
from .native cimport EMU_SWEEP_ROWS, EMU_f32
from .records cimport Chains, Job, round_up
from .schedule cimport BY_PERIODS, BY_SWEEPS, Schedule


cdef enum:
    LANE_UNIT = 16  # a multiple of every vector
    MOST_SWEPT_LANES = 256
    SWEPT_WORDS = 2048  # of sums, which should stay in the L1 cache


cdef int schedule_chains(Task *task, int threads) except -1 nogil


cdef inline Py_ssize_t for_vectors(const Job *job, const Py_ssize_t *figures) noexcept nogil:
    """The one of three figures, for 4, 8 and 16 lanes, that applies."""
    return figures[job.kernels.vector_lanes // 8]


cdef inline Py_ssize_t odd_lines(Py_ssize_t words) noexcept nogil:
    """A pitch of an odd number of cache lines, so that rows fall into different sets."""
    return round_up(words, 16) | 16


cdef inline Py_ssize_t strip_rows(const Schedule *schedule) noexcept nogil:
    cdef Py_ssize_t rows = schedule.rows.size
    return min(rows, <Py_ssize_t>EMU_SWEEP_ROWS) if schedule.method == BY_SWEEPS else rows


cdef inline Py_ssize_t swept_pitch(const Chains *chains) noexcept nogil:
    """Folds need the sums of consecutive outputs to be adjacent."""
    return chains.count if chains.fold_count else odd_lines(chains.count)


cdef inline Py_ssize_t sweep_width(const Task *task, int b_type) noexcept nogil:
    """How many lanes of a vector one output takes."""
    cdef const Chains *chains = program_of(task, 0).chains
    cdef Py_ssize_t lanes = task.job.kernels.vector_lanes
    cdef bint may_share = chains.fold_count and task.schedule.rows.size == 1 and b_type == EMU_f32
    return chains.count if may_share and lanes % chains.count == 0 else lanes


cdef inline Py_ssize_t periodic_step(const Chains *chains) noexcept nogil:
    """How many chains `multiply_periodic` takes at a time."""
    return min(chains.count, max(chains.span, <Py_ssize_t>SWEPT_WORDS))


cdef inline Py_ssize_t slot_count(const Schedule *schedule, const Chains *chains) noexcept nogil:
    cdef bint folds_first = schedule.method in (BY_SWEEPS, BY_PERIODS)
    return chains.slots if folds_first else max(chains.slots, chains.count)


cdef inline Py_ssize_t slot_area(const Schedule *schedule, const Chains *chains) noexcept nogil:
    return slot_count(schedule, chains) * strip_rows(schedule) * (schedule.block_lanes + LANE_UNIT)


cdef inline bint deals_runs(const Task *task) noexcept nogil:
    return task.schedule.method == BY_SWEEPS and program_of(task, 0).chains.has_runs
