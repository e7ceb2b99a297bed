from .macro_tile cimport Task, program_of
from .native cimport EMU_SWEEP_ROWS
from .records cimport Chains, Job, round_up
from .schedule cimport BY_SWEEPS, Schedule


cdef enum:
    LANE_UNIT = 16  # a multiple of every vector
    MOST_SWEPT_LANES = 256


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
    """A sweep's last vector may reach past the last chain."""
    return odd_lines(chains.count + LANE_UNIT)


cdef inline Py_ssize_t slot_area(const Schedule *schedule, const Chains *chains) noexcept nogil:
    return chains.slots * strip_rows(schedule) * (schedule.block_lanes + LANE_UNIT)


cdef inline bint deals_runs(const Task *task) noexcept nogil:
    return task.schedule.method == BY_SWEEPS and program_of(task, 0).chains.has_runs
