"""Runs several launches of a GEMV, one for each k block, in one pass over a column-major b.

One launch reads only a part of each column, which is far slower than reading memory in order. Each
k block is accumulated from zero, so only the epilogues must run in the launches' order.
"""

from libc.string cimport memcmp

from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .macro_tile cimport enter_launch, program_of, run_macro_tile
from .native cimport Block, Strip, View, emu_word
from .records cimport BUFFER_WORDS, NONE, Entry, Extent, Launch, Summary, side_of, subview
from .schedule cimport Schedule


cdef enum:
    MOST_BLOCKS = 16


cdef inline Py_ssize_t block_length(const Task *task, Py_ssize_t index) noexcept nogil:
    """The k length of the task's launch `index`, or 0 unless it is one accumulation in k order."""
    cdef const Summary *summary = &program_of(task, index).summary
    return summary.positions if summary.op_count == 1 and summary.is_identity else 0


cdef inline bint have_same_outputs(const Launch *one, const Launch *other) noexcept nogil:
    return (
        one.first_batch == other.first_batch
        and one.batch == other.batch
        and not memcmp(&one.m, &other.m, sizeof(Extent))
        and not memcmp(&one.n, &other.n, sizeof(Extent))
    )


cdef Py_ssize_t launches_in_one_pass(const Task *task, Py_ssize_t left) noexcept nogil:
    """How many launches can share a pass, from the task's first. `left` is how many remain."""
    cdef const Schedule *schedule = &task.schedule
    cdef Py_ssize_t count = 1, length = block_length(task, 0)
    if not schedule.transposes_b or schedule.rows.size > 1 or schedule.packs_a:
        return 1
    if schedule.saves_sums or task.job.arithmetic.settings.start != NONE:
        return 1
    # The last block may be shorter, but not so short that gemv_runs cannot stagger its cursors.
    while (
        count < min(left, <Py_ssize_t>MOST_BLOCKS)
        and have_same_outputs(task.launch, task.launch + count)
        and task.launch[count].start_k == task.launch.start_k + count * length
        and block_length(task, count - 1) == length
        and length // 4 < block_length(task, count) <= length
    ):
        count += 1
    return count


cdef void run_block(Worker *worker, OutputTile block) noexcept nogil:
    """Accumulate all k blocks for some lanes, and then run each launch's epilogue in order."""
    cdef const Task *task = worker.task
    cdef Entry *entry = &worker.entry
    cdef View a = subview(
        entry.views[side_of(entry.swapped, False)], block.row, task.launch.start_k
    )
    cdef View b = subview(
        entry.views[side_of(entry.swapped, True)], task.launch.start_k, block.lane
    )
    cdef Py_ssize_t index
    cdef Block sums
    cdef Strip strip
    strip.a, strip.b, strip.b_pitch = <emu_word *>a.data, <emu_word *>b.data, b.col // 4
    strip.start, strip.out, strip.out_pitch = NULL, entry.x, block.lanes
    strip.rows, strip.lanes, strip.depth = 1, block.lanes, block_length(task, 0)
    strip.a_pitch, strip.k_blocks = 0, task.launch_count
    strip.shortfall = strip.depth - block_length(task, strip.k_blocks - 1)
    task.job.kernels.multiply_transposed(&strip)
    for index in range(task.launch_count):
        enter_launch(worker, index)
        sums = Block(entry.x + index * block.lanes, block.lanes, 1, block.lanes)
        run_epilogue(entry, &sums, block.row, block.lane, worker.last_block)
    worker.work_since_clock += block.lanes * strip.depth * strip.k_blocks


cdef bint run_k_blocks(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile for all of the task's launches. Returns False if interrupted."""
    cdef Task *task = worker.task
    cdef Py_ssize_t vector = task.job.kernels.vector_lanes, index
    # With an odd multiple of 16 lanes, AVX2's kernel covers a block in one call of gemv_runs.
    cdef Py_ssize_t width = ((BUFFER_WORDS // task.launch_count // 16 - 1) | 1) * 16
    cdef OutputTile block = tile
    while tile.lanes >= vector:
        block.lane, block.lanes = tile.lane, min(width, tile.lanes - tile.lanes % vector)
        run_block(worker, block)
        if must_stop(&task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
        tile.lane += block.lanes
        tile.lanes -= block.lanes
    for index in range(task.launch_count if tile.lanes else 0):
        enter_launch(worker, index)
        if not run_macro_tile(worker, tile):
            return False
    return True
