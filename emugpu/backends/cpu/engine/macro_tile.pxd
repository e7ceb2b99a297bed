from .interrupts cimport Interrupts
from .native cimport emu_word
from .records cimport Entry, Job, Launch, OutputTile, Program
from .schedule cimport Schedule


ctypedef struct SavedPartitions:
    # What threads share in `partitions`.
    emu_word *sums  # For each macro-tile: its totals, and then each partition's sums.
    Py_ssize_t *finished  # how many partitions, for each macro-tile
    Py_ssize_t *edges  # The ops of partition p lie between the ops edges[p] and edges[p + 1].

ctypedef struct PartialSums:
    # Where a macro-tile's sums go in place of the epilogue, unless `data` is NULL.
    emu_word *data
    Py_ssize_t pitch, lane  # `lane` is the macro-tile's first.

ctypedef struct Backoff:
    # How the rounding test has fared, in lanes. It carries over to a thread's next macro-tile.
    Py_ssize_t passed  # since the last failure
    Py_ssize_t skip  # what the last failure gave the micro-kernel, or 0 once as many have passed
    Py_ssize_t left_to_skip  # the part of that which lay beyond its macro-tile

ctypedef struct Task:
    # The work that all threads share: one launch, or several that `gemv_k_blocks` runs together.
    const Job *job
    const Launch *launch
    Py_ssize_t launch_count
    const Program *programs  # by number
    Schedule schedule
    SavedPartitions saved
    Interrupts interrupts

ctypedef struct Worker:
    # One thread's private state.
    Task *task
    bint is_caller, last_block
    Py_ssize_t work_since_clock  # per worker, since writing to the shared task would be slow
    Entry entry
    PartialSums partial
    Backoff backoff
    # The areas of its scratch memory.
    emu_word *a
    emu_word *b
    emu_word *a_exponents
    emu_word *b_exponents
    emu_word *row_scales
    emu_word *lane_scales
    emu_word *slots
    emu_word *pairs


cdef Py_ssize_t scratch_words(const Task *task) noexcept nogil
cdef void init_worker(Worker *worker, Task *task, bint is_caller, emu_word *scratch) noexcept nogil
cdef bint run_macro_tile(Worker *worker, OutputTile tile) noexcept nogil


cdef inline const Program *program_of(const Task *task, Py_ssize_t index) noexcept nogil:
    return &task.programs[task.launch[index].program]


cdef inline void enter_launch(Worker *worker, Py_ssize_t index) noexcept nogil:
    cdef const Launch *launch = worker.task.launch + index
    worker.entry.program, worker.entry.start_k = program_of(worker.task, index), launch.start_k
    worker.last_block = launch.last_block
