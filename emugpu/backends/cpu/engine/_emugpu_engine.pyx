"""Launches in order, and within each, patches on all CPU threads.

threadpoolctl finds the threads by this module's name.
"""

from .binding cimport StoredArithmetic, StoredLaunches
from .interrupts cimport Watch, look_for_signals
from .isa cimport chosen_kernels
from .k_blocks cimport launches_in_one_pass, run_k_blocks
from .native cimport (
    EMU_MAX_THREADS,
    emu_borrow_scratch,
    emu_fetch,
    emu_float_mode,
    emu_raise_flag,
    emu_restore_float_mode,
    emu_return_scratch,
    emu_run_together,
    emu_set_float_mode,
    emu_take_task,
    emu_word,
)
from .operands cimport seek_batch
from .patch cimport Task, Worker, open_worker, route_of, run_patch, scratch_words
from .records cimport DST, Job, Patch, ceil_div
from .schedule cimport Schedule, choose_schedule

from emugpu.backends.cpu.engine.isa import getenv
from emugpu.errors import InvalidProblem


# Patches are dealt to the threads' seats in turn, so that a repeated call finds its operands in
# the same cores' caches. A thread that has finished its own helps with the others'.
ctypedef struct Hand:
    Py_ssize_t taken
    char rest_of_cache_line[56]

ctypedef struct Walk:
    Task task
    int out_of_memory
    Job job
    Hand hands[EMU_MAX_THREADS]

cdef int usable_cpus = 1
cdef int thread_limit = 0  # threadpoolctl's; 0 for none


cpdef int default_threads() except -1:
    text = getenv(b"EMUGPU_NUM_THREADS")
    if not text:
        return min(usable_cpus, <int>EMU_MAX_THREADS)
    if not text.strip().isdecimal() or len(text) > 100 or int(text) < 1:
        raise InvalidProblem(f"EMUGPU_NUM_THREADS is {text!r}; expected a positive integer")
    return min(int(text), EMU_MAX_THREADS)


cpdef int get_threads() except -1:
    return thread_limit or default_threads()


def limit_threads(count):
    """0 lifts the limit."""
    global thread_limit
    thread_limit = min(count, EMU_MAX_THREADS)


def set_usable_cpus(int count):
    global usable_cpus
    usable_cpus = count


cdef Py_ssize_t next_patch(Walk *walk, int seat, int *helped, Py_ssize_t patches) noexcept nogil:
    """The number of a patch that nobody has taken, or else `patches`."""
    cdef int owner, seats = walk.task.schedule.threads
    cdef Py_ssize_t number
    while helped[0] < seats and seats < patches:
        owner = (seat + helped[0]) % seats
        number = owner + seats * emu_take_task(&walk.hands[owner].taken)
        if number < patches:
            return number
        helped[0] += 1
    return patches


cdef void take_patches(void *context, int seat, int is_caller) noexcept nogil:
    cdef Walk *walk = <Walk *>context
    if not is_caller:
        emu_fetch(walk, <char *>&walk.job.operands[DST + 1] - <char *>walk)
    cdef const Schedule *schedule = &walk.task.schedule
    cdef emu_word *scratch = <emu_word *>emu_borrow_scratch(4 * scratch_words(&walk.task))
    if scratch == NULL:
        emu_raise_flag(&walk.out_of_memory)
        return
    cdef Worker worker
    open_worker(&worker, &walk.task, is_caller, scratch)

    cdef emu_float_mode mode
    cdef Py_ssize_t down = ceil_div(schedule.rows.size, schedule.patch_rows)
    cdef Py_ssize_t across = ceil_div(schedule.lanes.size, schedule.patch_lanes)
    cdef Py_ssize_t patches = walk.task.launch.batch * down * across, number = seat, row, lane
    cdef int helped = 0
    cdef Patch patch
    emu_set_float_mode(&mode)
    while number < patches:
        seek_batch(&worker.entry, walk.task.launch.first_batch + number // (down * across))
        row = number // across % down * schedule.patch_rows
        lane = number % across * schedule.patch_lanes
        patch = Patch(
            row=schedule.rows.start + row,
            rows=min(schedule.patch_rows, schedule.rows.size - row),
            lane=schedule.lanes.start + lane,
            lanes=min(schedule.patch_lanes, schedule.lanes.size - lane),
        )
        if not (run_k_blocks if walk.task.launch_count > 1 else run_patch)(&worker, patch):
            break
        number = next_patch(walk, seat, &helped, patches)
    emu_restore_float_mode(&mode)
    emu_return_scratch(scratch)


cdef void while_waiting(void *context) noexcept nogil:
    look_for_signals(&(<Walk *>context).task.watch)


cdef int walk_launches(Walk *walk, StoredLaunches stored) except -1:
    cdef Task *task = &walk.task
    cdef Py_ssize_t index = 0
    cdef int seat, threads = get_threads()
    task.job, task.watch, walk.out_of_memory = &walk.job, Watch(False, 0), False
    task.routes = stored.routes
    with nogil:
        while index < stored.count:
            task.launch = &stored.launches[index]
            task.schedule = choose_schedule(task.job, task.launch, route_of(task, 0), threads)
            task.launch_count = launches_in_one_pass(task, stored.count - index)
            index += task.launch_count
            for seat in range(task.schedule.threads):
                walk.hands[seat].taken = 1  # the first comes with the seat
            emu_run_together(take_patches, while_waiting, walk, task.schedule.threads)
            look_for_signals(&task.watch)  # many short launches add up
            if task.watch.interrupted or walk.out_of_memory:
                break
    if task.watch.interrupted:
        return -1
    if walk.out_of_memory:
        raise MemoryError("there is no memory left for the emulator's panels")
    return 0


def run_launches(StoredArithmetic arithmetic, StoredLaunches launches, dict arrays):
    """It trusts that the arrays and the launches fit the arithmetic's problem."""
    cdef Walk walk
    arithmetic.bind(&walk.job, chosen_kernels(), arrays)
    walk_launches(&walk, launches)
