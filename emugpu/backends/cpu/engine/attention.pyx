"""The entry point of attention: divides a call into tasks, and runs them on the thread pool."""

cimport cython
from libc.stdlib cimport calloc, free, malloc

from ._emugpu_engine cimport borrow_scratch, get_threads, return_scratch, run_parallel
from .attention_records cimport *
from .attention_results cimport (
    Findings,
    finish_part,
    merge_parts,
    part_words,
    save_part,
    store_results,
)
from .attention_tiles cimport run_part
from .interrupts cimport Interrupts, check_signals
from .isa cimport chosen_kernels
from .native cimport (
    EMU_STRIP_ROWS,
    emu_count_finished,
    emu_fetch_increment,
    emu_float_mode,
    emu_raise_flag,
    emu_restore_float_mode,
    emu_set_float_mode,
)
from .records cimport ceil_div, round_up
from .row_steps cimport Mufu, chosen_step_kernel, mufu_tables

SUMS = {
    "lanes": EMU_SUM_BY_LANES,
    "warps": EMU_SUM_BY_WARPS,
    "running": EMU_SUM_RUNNING,
    "whole": EMU_SUM_WHOLE,
}
ACCUMULATIONS = {"chain": ONE_CHAIN, "warps": CHAIN_PER_WARP, "tiles": CHAIN_PER_TILE}
LOGSUMEXPS = {"fused_max": FUSED_MAX, "fused_log": FUSED_LOG, "natural": NATURAL}


cdef enum:
    BLOCK_WORDS = 1 << 16  # a block's queries and outputs stay in the L2 cache
    LEAST_BLOCK_ROWS = 48  # with fewer, packing the tiles takes a tenth of the time
    TASKS_PER_THREAD = 8
    WORK_PER_THREAD = 1 << 16  # multiply-adds that make it worth waking a thread

ctypedef struct Shared:
    Call call
    Py_ssize_t blocks, tasks, next_task  # `blocks` is for one head of keys
    float *saved_parts
    Py_ssize_t *finished_parts  # for each block
    Interrupts interrupts
    int out_of_memory, has_hidden_row, has_nan


cdef int divide(Shared *shared, int threads) noexcept nogil:
    """Choose the blocks, and return how many threads they are worth."""
    cdef Call *call = &shared.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t rows = settings.group * settings.queries
    cdef Py_ssize_t heads = settings.batch * settings.key_heads
    cdef Py_ssize_t row_words = call.depth * call.words_per_term + call.width
    cdef double work = <double>heads * (rows + EMU_STRIP_ROWS) * settings.keys * row_words
    threads = <int>max(1, min(<double>threads, work / WORK_PER_THREAD))
    cdef Py_ssize_t blocks = ceil_div(rows * row_words, BLOCK_WORDS)
    if threads > 1:
        blocks = max(blocks, min(
            ceil_div(TASKS_PER_THREAD * threads, heads * settings.parts), rows // LEAST_BLOCK_ROWS
        ))
    call.block_rows = min(rows, round_up(ceil_div(rows, blocks), EMU_STRIP_ROWS))
    shared.blocks = ceil_div(rows, call.block_rows)
    shared.tasks = heads * shared.blocks * settings.parts
    return <int>min(<Py_ssize_t>threads, shared.tasks)


cdef float *take(float *scratch, Py_ssize_t *used, Py_ssize_t words) noexcept nogil:
    cdef float *start = NULL if scratch == NULL else scratch + used[0]
    used[0] += round_up(words, EMU_SPAN)
    return start


cdef Packed take_packed(float *scratch, Py_ssize_t *used, Py_ssize_t words) noexcept nogil:
    cdef float *start = take(scratch, used, words)
    return Packed(start, take(scratch, used, words // 4), 0, 0, False)


cdef Py_ssize_t lay_out(Worker *worker, float *scratch) noexcept nogil:
    """Point the worker's buffers into `scratch`, which may be NULL, and return their words."""
    cdef const Call *call = worker.call
    cdef Py_ssize_t used = 0, rows = call.block_rows, tile = call.settings.tile
    cdef Py_ssize_t depth = call.depth * call.words_per_term, terms = tile * call.words_per_term
    cdef Py_ssize_t panel = call.kernels.tile_lanes
    cdef Py_ssize_t chains = EMU_WARPS if call.settings.accumulation == CHAIN_PER_WARP else 1
    worker.queries = take_packed(scratch, &used, rows * depth)
    worker.key_panels = take_packed(scratch, &used, round_up(tile, panel) * depth)
    worker.value_panels = take_packed(scratch, &used, terms * round_up(call.width, panel))
    worker.weights = take_packed(scratch, &used, EMU_STRIP_ROWS * terms + EMU_SPAN)
    worker.outputs = take(scratch, &used, chains * rows * call.width)
    worker.maxima = take(scratch, &used, rows)
    worker.sums = take(scratch, &used, rows * EMU_SUM_LANES)
    worker.totals = take(scratch, &used, rows)
    worker.factors = take(scratch, &used, rows)
    worker.bias = take(scratch, &used, EMU_STRIP_ROWS * tile)
    worker.stage = take(scratch, &used, EMU_STRIP_ROWS * max(tile, call.width))
    worker.product = take(scratch, &used, EMU_STRIP_ROWS * call.width)
    return used


cdef bint run_task(Shared *shared, Worker *worker, Py_ssize_t task, bint is_caller) noexcept nogil:
    """Run one part of one block. Whoever finishes a block's last part merges them all."""
    cdef const Call *call = &shared.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t block = task // settings.parts, part = task % settings.parts
    cdef Py_ssize_t head = block // shared.blocks
    cdef float *saved
    worker.entry, worker.key_head = head // settings.key_heads, head % settings.key_heads
    # Causal blocks go from the longest to the shortest, so that the threads finish together.
    worker.first_row = (shared.blocks - 1 - block % shared.blocks) * call.block_rows
    worker.rows = min(call.block_rows, settings.group * settings.queries - worker.first_row)
    if not run_part(worker, part, &shared.interrupts, is_caller):
        return False
    finish_part(worker)
    if settings.parts > 1:
        saved = shared.saved_parts + block * settings.parts * part_words(call)
        save_part(worker, saved + part * part_words(call))
        if emu_count_finished(&shared.finished_parts[block]) < settings.parts:
            return True
        merge_parts(worker, saved)
    cdef Findings found = store_results(worker)
    if found.has_hidden_row:
        emu_raise_flag(&shared.has_hidden_row)
    if found.has_nan:
        emu_raise_flag(&shared.has_nan)
    return True


cdef void run_worker(void *context, int index, int is_caller) noexcept nogil:
    cdef Shared *shared = <Shared *>context
    cdef Worker worker
    worker.call, worker.work_since_clock = &shared.call, 0
    cdef float *scratch = <float *>borrow_scratch(4 * lay_out(&worker, NULL))
    if scratch == NULL:
        emu_raise_flag(&shared.out_of_memory)
        return
    lay_out(&worker, scratch)
    cdef emu_float_mode mode
    cdef Py_ssize_t task = index
    emu_set_float_mode(&mode)
    while task < shared.tasks and run_task(shared, &worker, task, is_caller):
        task = emu_fetch_increment(&shared.next_task)
    emu_restore_float_mode(&mode)
    return_scratch(scratch)


cdef void while_waiting(void *context) noexcept nogil:
    check_signals(&(<Shared *>context).interrupts)


cdef void run_tasks(Shared *shared, int threads) noexcept nogil:
    threads = divide(shared, threads)
    shared.next_task = threads
    if shared.call.settings.parts == 1:
        run_parallel(run_worker, while_waiting, shared, threads)
        return
    shared.saved_parts = <float *>malloc(4 * shared.tasks * part_words(&shared.call))
    shared.finished_parts = <Py_ssize_t *>calloc(shared.tasks, sizeof(Py_ssize_t))
    shared.out_of_memory = shared.saved_parts == NULL or shared.finished_parts == NULL
    if not shared.out_of_memory:
        run_parallel(run_worker, while_waiting, shared, threads)
    free(shared.saved_parts)
    free(shared.finished_parts)


@cython.final
cdef class StoredAttention:
    """An encoded plan, for the special-function unit of the given name."""

    cdef Settings settings
    cdef const Mufu *mufu

    def __cinit__(self, dict settings, str special_functions):
        self.settings, self.mufu = settings, mufu_tables(special_functions)
        if not 1 <= self.settings.parts <= MOST_PARTS:
            raise ValueError(f"attention has at most {MOST_PARTS} parts")

    def run(
        self, size_t query, size_t key, size_t value, size_t mask, size_t result, size_t logsumexp=0
    ):
        """Run on the tensors at these addresses, which the caller must ensure match the plan.

        `logsumexp` is 0, or dense f32 with the axes (batch, head, query). Returns whether a bool
        mask hid every key from some query, which then got an average of the values, and whether the
        result has a NaN.
        """
        cdef Shared shared
        cdef Call *call = &shared.call
        cdef int threads = get_threads()
        call.settings, call.mufu = &self.settings, self.mufu
        call.kernels, call.step_kernel = chosen_kernels(), chosen_step_kernel()
        call.data[:] = [
            <char *>query, <char *>key, <char *>value, <char *>mask, <char *>result,
            <char *>logsumexp,
        ]
        call.words_per_term = 3 if self.settings.splits_tf32 else 1
        call.depth = round_up(
            self.settings.key_size, EMU_STAGE_TERMS if self.settings.splits_tf32 else EMU_SPAN
        )
        call.width = round_up(self.settings.value_size, call.kernels.vector_lanes)
        shared.interrupts = Interrupts(False, 0)
        shared.out_of_memory = shared.has_hidden_row = shared.has_nan = False
        with nogil:
            run_tasks(&shared, threads)
        raise_if_failed(&shared)
        return bool(shared.has_hidden_row), bool(shared.has_nan)


cdef int raise_if_failed(const Shared *shared) except -1:
    if shared.interrupts.interrupted:
        return -1  # the signal handler's exception is pending
    if shared.out_of_memory:
        raise MemoryError("there is no memory left for the emulator's scratch buffers")
    return 0
