"""The engine's entry point: runs launches in order, and each launch's macro-tiles in parallel.

threadpoolctl finds the thread pool by this module's file name.
"""

from libc.stdlib cimport free

from .binding cimport StoredArithmetic, StoredLaunches
from .chain_schedule cimport schedule_chains
from .chains cimport run_chains
from .gemv_k_blocks cimport launches_in_one_pass, run_k_blocks
from .interrupts cimport Interrupts, check_signals
from .isa cimport chosen_kernels
from .macro_tile cimport Task, Worker, init_worker, program_of, run_macro_tile, scratch_words
from .native cimport (
    EMU_MAX_THREADS,
    emu_borrow_scratch,
    emu_fetch_increment,
    emu_float_mode,
    emu_prefetch_range,
    emu_raise_flag,
    emu_restore_float_mode,
    emu_return_scratch,
    emu_run_parallel,
    emu_set_float_mode,
    emu_word,
)
from .operands cimport seek_batch
from .pair_gemv cimport run_pair_gemv
from .pair_schedule cimport schedule_pairs
from .partitions cimport run_partition, share_partitions
from .records cimport DST, Job, OutputTile, ceil_div
from .rounding_test cimport run_rounding_test
from .schedule cimport (
    BY_PAIR_GEMV,
    BY_PROGRAM,
    BY_ROUNDING_TEST,
    Schedule,
    choose_schedule,
    macro_tile_count,
)

from emugpu.backends.cpu.engine.isa import getenv
from emugpu.errors import InvalidProblem


# Macro-tiles are assigned to the workers round-robin, so that a repeated call finds its operands in
# the same cores' caches. A worker that has emptied its own queue steals from the others.
# Where threads share out the partitions of k, each partition of a macro-tile counts as a tile.
ctypedef struct TileQueue:
    Py_ssize_t taken
    char rest_of_cache_line[56]

ctypedef struct Shared:
    Task task
    int out_of_memory
    Job job
    TileQueue queues[EMU_MAX_THREADS]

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
    """Set threadpoolctl's limit on the number of threads. 0 removes the limit."""
    global thread_limit
    thread_limit = min(count, EMU_MAX_THREADS)


def set_usable_cpus(int count):
    global usable_cpus
    usable_cpus = count


cdef void run_parallel(
    void (*work)(void *, int, int) noexcept nogil,
    void (*waiting)(void *) noexcept nogil,
    void *context,
    int count,
) noexcept nogil:
    emu_run_parallel(work, waiting, context, count)


cdef void *borrow_scratch(size_t size) noexcept nogil:
    return emu_borrow_scratch(size)


cdef void return_scratch(void *scratch) noexcept nogil:
    emu_return_scratch(scratch)


cdef Py_ssize_t next_tile(Shared *shared, int index, int *drained, Py_ssize_t tiles) noexcept nogil:
    """Claim a macro-tile and return its number, or `tiles` if none is left. `drained` counts the
    queues that this worker has found empty, starting with its own."""
    cdef int owner, workers = shared.task.schedule.threads
    cdef Py_ssize_t number
    while drained[0] < workers and workers < tiles:
        owner = (index + drained[0]) % workers
        number = owner + workers * emu_fetch_increment(&shared.queues[owner].taken)
        if number < tiles:
            return number
        drained[0] += 1
    return tiles


cdef inline bint run_tile(Worker *worker, OutputTile tile, Py_ssize_t number) noexcept nogil:
    if worker.task.schedule.partitions:
        return run_partition(worker, tile, number)
    if worker.task.schedule.method == BY_ROUNDING_TEST:
        return run_rounding_test(worker, tile)
    if worker.task.schedule.method == BY_PAIR_GEMV:
        return run_pair_gemv(worker, tile)
    if worker.task.schedule.method != BY_PROGRAM:
        return run_chains(worker, tile)
    return (run_k_blocks if worker.task.launch_count > 1 else run_macro_tile)(worker, tile)


cdef void run_worker(void *context, int index, int is_caller) noexcept nogil:
    """One worker's share of a task: compute macro-tiles until none is left."""
    cdef Shared *shared = <Shared *>context
    if not is_caller:
        emu_prefetch_range(shared, <char *>&shared.job.operands[DST + 1] - <char *>shared)
    cdef const Schedule *schedule = &shared.task.schedule
    cdef emu_word *scratch = <emu_word *>emu_borrow_scratch(4 * scratch_words(&shared.task))
    if scratch == NULL:
        emu_raise_flag(&shared.out_of_memory)
        return
    cdef Worker worker
    init_worker(&worker, &shared.task, is_caller, scratch)

    cdef emu_float_mode mode
    cdef Py_ssize_t down = ceil_div(schedule.rows.size, schedule.macro_rows)
    cdef Py_ssize_t across = ceil_div(schedule.lanes.size, schedule.macro_lanes)
    cdef Py_ssize_t parts = max(schedule.partitions, 1), number = index, place, row, lane
    cdef Py_ssize_t tiles = macro_tile_count(schedule, shared.task.launch) * parts
    cdef int drained = 0
    cdef OutputTile tile
    emu_set_float_mode(&mode)
    while number < tiles:
        place = number // parts
        seek_batch(&worker.entry, shared.task.launch.first_batch + place // (down * across))
        row = place // across % down * schedule.macro_rows
        lane = place % across * schedule.macro_lanes
        tile = OutputTile(
            row=schedule.rows.start + row,
            rows=min(schedule.macro_rows, schedule.rows.size - row),
            lane=schedule.lanes.start + lane,
            lanes=min(schedule.macro_lanes, schedule.lanes.size - lane),
        )
        if not run_tile(&worker, tile, number):
            break
        number = next_tile(shared, index, &drained, tiles)
    emu_restore_float_mode(&mode)
    emu_return_scratch(scratch)


cdef void while_waiting(void *context) noexcept nogil:
    check_signals(&(<Shared *>context).task.interrupts)


cdef int run_on_pool(Shared *shared, StoredLaunches stored) except -1:
    cdef Task *task = &shared.task
    cdef Py_ssize_t index = 0
    cdef int worker, threads = get_threads()
    task.job, task.interrupts, shared.out_of_memory = &shared.job, Interrupts(False, 0), False
    task.programs = stored.programs
    with nogil:
        while index < stored.count:
            task.launch = &stored.launches[index]
            task.saved.sums = NULL
            if not schedule_chains(task, threads) and not schedule_pairs(task, threads):
                task.schedule = choose_schedule(task.job, task.launch, program_of(task, 0), threads)
                if not share_partitions(task):
                    shared.out_of_memory = True
                    break
            task.launch_count = launches_in_one_pass(task, stored.count - index)
            index += task.launch_count
            for worker in range(task.schedule.threads):
                shared.queues[worker].taken = 1  # tile number `worker` needs no claiming
            emu_run_parallel(run_worker, while_waiting, shared, task.schedule.threads)
            free(task.saved.sums)
            check_signals(&task.interrupts)  # a short launch never checks by itself
            if task.interrupts.interrupted or shared.out_of_memory:
                break
    if task.interrupts.interrupted:
        return -1
    if shared.out_of_memory:
        raise MemoryError("there is no memory left for the emulator's scratch buffers")
    return 0


def run_launches(StoredArithmetic arithmetic, StoredLaunches launches, dict arrays):
    """Run the launches. The caller must ensure that they and the arrays match the problem."""
    cdef Shared shared
    arithmetic.bind(&shared.job, chosen_kernels(), arrays)
    run_on_pool(&shared, launches)
