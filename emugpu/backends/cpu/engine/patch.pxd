from .interrupts cimport Watch
from .native cimport emu_word
from .records cimport Entry, Job, Launch, Patch, Route
from .schedule cimport Schedule


ctypedef struct Task:
    # One launch, or a few that `k_blocks` takes together, as all threads see it.
    const Job *job
    const Launch *launch
    Py_ssize_t launch_count
    const Route *routes  # by number
    Schedule schedule
    Watch watch

ctypedef struct Worker:
    Task *task
    bint is_caller, last_block
    Py_ssize_t work_since_clock  # not in the task, whose cache lines all threads keep reading
    Entry entry
    # Its scratch memory.
    emu_word *a
    emu_word *b
    emu_word *a_exponents
    emu_word *b_exponents
    emu_word *row_scales
    emu_word *lane_scales
    emu_word *slots


cdef Py_ssize_t scratch_words(const Task *task) noexcept nogil
cdef void open_worker(Worker *worker, Task *task, bint is_caller, emu_word *scratch) noexcept nogil
cdef bint run_patch(Worker *worker, Patch patch) noexcept nogil


cdef inline const Route *route_of(const Task *task, Py_ssize_t index) noexcept nogil:
    return &task.routes[task.launch[index].route]


cdef inline void enter_launch(Worker *worker, Py_ssize_t index) noexcept nogil:
    cdef const Launch *launch = worker.task.launch + index
    worker.entry.route, worker.entry.start_k = route_of(worker.task, index), launch.start_k
    worker.last_block = launch.last_block
