"""What `pair_gemv` and `rounding_test` share: the reduction program, and the way to fall back."""

from emugpu.plans.flatten cimport ACCUMULATE, INIT

from .combine cimport combine_partial, init_sums
from .macro_tile cimport run_macro_tile
from .native cimport Block
from .pair_schedule cimport SLOT_WORDS
from .records cimport Run, round_up, run_at, side_of, subview, transposed_if
from .schedule cimport Schedule


cdef Lines lines_at(
    const Entry *entry, bint of_b, Py_ssize_t first, Py_ssize_t count, Py_ssize_t position,
    Py_ssize_t end,
) noexcept nogil:
    """Some rows of a or columns of b, from `position` to `end` or to the end of its run."""
    cdef const Run *run = run_at(entry.program, position)
    cdef Py_ssize_t within = position - run.position
    cdef View view = transposed_if(entry.views[side_of(entry.swapped, of_b)], of_b)
    view = subview(view, first, entry.start_k + run.k + within)
    return Lines(view.data, view.col, view.row, min(run.count - within, end - position), count)


cdef bint run_program(
    const Entry *entry, Accumulate accumulate, void *context, emu_word *slots, Py_ssize_t count
) noexcept nogil:
    """Leave `count` totals in the first slot. The program only adds, so the outputs may be any, in
    any order. Returns False if an accumulation fails."""
    cdef Block top = Block(NULL, 0, 1, round_up(count, entry.job.kernels.vector_lanes))
    cdef const Op *op
    cdef Py_ssize_t index
    for index in range(entry.program.summary.op_count):
        op = &entry.program.ops[index]
        top.data = slots + op.slot * SLOT_WORDS
        if op.kind == ACCUMULATE:
            if not accumulate(context, op, top.data):
                return False
        elif op.kind == INIT:
            init_sums(entry, &entry.program.rules[op.rule], &top, OutputTile(0, 1, 0, count))
        else:
            top.data += SLOT_WORDS
            combine_partial(
                entry, &entry.program.rules[op.rule], &top, top.data - SLOT_WORDS, NULL, NULL
            )
    return True


cdef bint run_micro_kernel(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a tile in `macro_tile`, which takes any values. Returns False if interrupted."""
    cdef const Schedule *schedule = &worker.task.schedule
    cdef OutputTile part = tile
    while part.row < tile.row + tile.rows:
        part.rows = min(schedule.exact_rows, tile.row + tile.rows - part.row)
        part.lane = tile.lane
        while part.lane < tile.lane + tile.lanes:
            part.lanes = min(schedule.exact_lanes, tile.lane + tile.lanes - part.lane)
            if not run_macro_tile(worker, part):
                return False
            part.lane += part.lanes
        part.row += part.rows
    return True
