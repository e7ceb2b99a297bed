"""One row by k-contiguous weights, through several launches' blocks of k in one pass.

Launch by launch, only a part of each column would be read, which is far slower than all of memory
in order. Each block's chain starts from zero, so only the steps need the launches' order.
"""

from libc.string cimport memcmp

from .epilogue cimport finish
from .interrupts cimport must_stop
from .native cimport Block, Strip, View, emu_word
from .patch cimport enter_launch, route_of, run_patch
from .records cimport BUFFER_WORDS, NONE, Entry, Extent, Launch, Outline, moved, side_of
from .schedule cimport Schedule


cdef enum:
    MOST_BLOCKS = 16


cdef inline Py_ssize_t chain_length(const Task *task, Py_ssize_t index) noexcept nogil:
    """Of one of the task's launches; 0 unless it is a single chain."""
    cdef const Outline *outline = &route_of(task, index).outline
    return outline.positions if outline.op_count == 1 and outline.is_direct else 0


cdef inline bint have_same_outputs(const Launch *one, const Launch *other) noexcept nogil:
    return (
        one.first_batch == other.first_batch
        and one.batch == other.batch
        and not memcmp(&one.m, &other.m, sizeof(Extent))
        and not memcmp(&one.n, &other.n, sizeof(Extent))
    )


cdef Py_ssize_t launches_in_one_pass(const Task *task, Py_ssize_t left) noexcept nogil:
    """How many of the launches that are left can go together, from the task's own."""
    cdef const Schedule *schedule = &task.schedule
    cdef Py_ssize_t count = 1, length = chain_length(task, 0)
    if not schedule.transposes_b or schedule.rows.size > 1 or schedule.stages_a or schedule.pauses:
        return 1
    if task.job.arithmetic.settings.start != NONE:
        return 1
    # The last may be shorter; but a very short one would leave the kernel's streams no room to lag.
    while (
        count < min(left, <Py_ssize_t>MOST_BLOCKS)
        and have_same_outputs(task.launch, task.launch + count)
        and task.launch[count].start_k == task.launch.start_k + count * length
        and chain_length(task, count - 1) == length
        and length // 4 < chain_length(task, count) <= length
    ):
        count += 1
    return count


cdef void run_block(Worker *worker, Patch block) noexcept nogil:
    cdef const Task *task = worker.task
    cdef Entry *entry = &worker.entry
    cdef View a = moved(entry.views[side_of(entry.swapped, False)], block.row, task.launch.start_k)
    cdef View b = moved(entry.views[side_of(entry.swapped, True)], task.launch.start_k, block.lane)
    cdef Py_ssize_t index
    cdef Block sums
    cdef Strip strip
    strip.a, strip.b, strip.b_pitch = <emu_word *>a.data, <emu_word *>b.data, b.col // 4
    strip.start, strip.out, strip.out_pitch = NULL, entry.x, block.lanes
    strip.rows, strip.lanes, strip.depth = 1, block.lanes, chain_length(task, 0)
    strip.a_pitch, strip.chains = 0, task.launch_count
    strip.lacking = strip.depth - chain_length(task, strip.chains - 1)
    task.job.kernels.multiply_transposed(&strip)
    for index in range(task.launch_count):
        enter_launch(worker, index)
        sums = Block(entry.x + index * block.lanes, block.lanes, 1, block.lanes)
        finish(entry, &sums, block.row, block.lane, worker.last_block)
    worker.work_since_clock += block.lanes * strip.depth * strip.chains


cdef bint run_k_blocks(Worker *worker, Patch patch) noexcept nogil:
    """Take a patch through all of the task's launches. False if interrupted."""
    cdef Task *task = worker.task
    cdef Py_ssize_t vector = task.job.kernels.vector_lanes, index
    # An odd number of sixteens makes one run for each lane of AVX2's kernel.
    cdef Py_ssize_t width = ((BUFFER_WORDS // task.launch_count // 16 - 1) | 1) * 16
    cdef Patch block = patch
    while patch.lanes >= vector:
        block.lane, block.lanes = patch.lane, min(width, patch.lanes - patch.lanes % vector)
        run_block(worker, block)
        if must_stop(&task.watch, worker.is_caller, &worker.work_since_clock):
            return False
        patch.lane += block.lanes
        patch.lanes -= block.lanes
    for index in range(task.launch_count if patch.lanes else 0):
        enter_launch(worker, index)
        if not run_patch(worker, patch):
            return False
    return True
