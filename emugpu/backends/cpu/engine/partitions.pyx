"""Shares out the partitions of a split k, where the outputs are too few to keep the threads busy.

The partitions are those of the reduction's outermost level. A thread sums one of them for one
macro-tile, and saves the sums. Whichever finishes the tile's last partition combines them all, in
the program's order.
"""

from libc.stdlib cimport malloc
from libc.string cimport memset

from emugpu.plans.flatten cimport COMBINE

from .combine cimport combine_partial, init_sums, load_scales
from .epilogue cimport run_epilogue
from .macro_tile cimport program_of, run_macro_tile
from .native cimport EMU_STRIP_ROWS, Block, emu_count_finished, emu_word
from .records cimport MAX_BLOCK_LANES, CombineRule, Entry, Op, Program, round_up
from .schedule cimport Schedule, divide_k, macro_tile_count, saved_words


cdef inline bint ends_partition(const Op *op) noexcept nogil:
    return op.kind == COMBINE and op.slot == 0


cdef bint share_partitions(Task *task) noexcept nogil:
    """Change the task's schedule to share out the partitions, if that is faster. The caller must
    free `task.saved.sums`. Returns False if memory runs out."""
    cdef const Program *program = program_of(task, 0)
    cdef Schedule *schedule = &task.schedule
    cdef Py_ssize_t index, count = 0, longest = 0, begin = 0
    for index in range(program.summary.op_count if schedule.threads > 1 else 0):
        if ends_partition(&program.ops[index]):
            longest = max(longest, program.ops[index].end - begin)
            count, begin = count + 1, program.ops[index].end
    if count < 2 or not divide_k(task.job, task.launch, &program.summary, schedule, count, longest):
        return True

    cdef Py_ssize_t tiles = macro_tile_count(schedule, task.launch)
    cdef Py_ssize_t words = tiles * (count + 1) * saved_words(schedule)
    task.saved.sums = <emu_word *>malloc(4 * words + (tiles + count + 1) * sizeof(Py_ssize_t))
    if task.saved.sums == NULL:
        return False
    task.saved.finished = <Py_ssize_t *>(task.saved.sums + words)
    task.saved.edges = task.saved.finished + tiles
    memset(task.saved.finished, 0, (tiles + 1) * sizeof(Py_ssize_t))
    count = 0
    for index in range(program.summary.op_count):
        if ends_partition(&program.ops[index]):
            count += 1
            task.saved.edges[count] = index
    return True


cdef void finish_strip(Worker *worker, const Block *total, OutputTile strip) noexcept nogil:
    """Run the outermost level's ops and the epilogue. The partitions' sums follow `total`."""
    cdef const Task *task = worker.task
    cdef const Entry *entry = &worker.entry
    cdef const Op *op = entry.program.ops
    cdef emu_word *row_scales = entry.x
    cdef emu_word *lane_scales = entry.x + EMU_STRIP_ROWS
    cdef Block sums = total[0]
    cdef const CombineRule *rule
    cdef Py_ssize_t index, r
    init_sums(entry, &entry.program.rules[op.rule], total, strip)
    for index in range(task.schedule.partitions):
        op = &entry.program.ops[task.saved.edges[index + 1]]
        rule = &entry.program.rules[op.rule]
        sums.data += saved_words(&task.schedule)
        for r in range(sums.rows if strip.lanes < sums.cols else 0):
            memset(sums.data + r * sums.pitch + strip.lanes, 0, 4 * (sums.cols - strip.lanes))
        load_scales(entry, rule, False, op.k, strip, row_scales)
        load_scales(entry, rule, True, op.k, strip, lane_scales)
        combine_partial(entry, rule, &sums, total.data, row_scales, lane_scales)
    sums.data, sums.cols = total.data, strip.lanes
    run_epilogue(entry, &sums, strip.row, strip.lane, worker.last_block)


cdef void finish_tile(Worker *worker, OutputTile tile, emu_word *totals) noexcept nogil:
    cdef Py_ssize_t pitch = worker.partial.pitch, r = 0, lane
    cdef OutputTile strip
    cdef Block total
    while r < tile.rows:
        strip.row, strip.rows = tile.row + r, min(<Py_ssize_t>EMU_STRIP_ROWS, tile.rows - r)
        lane = 0
        while lane < tile.lanes:
            strip.lane = tile.lane + lane
            strip.lanes = min(<Py_ssize_t>MAX_BLOCK_LANES, tile.lanes - lane)
            total = Block(totals + r * pitch + lane, pitch, strip.rows, 0)
            total.cols = round_up(strip.lanes, worker.task.job.kernels.vector_lanes)
            finish_strip(worker, &total, strip)
            lane += strip.lanes
        r += strip.rows


cdef bint run_partition(Worker *worker, OutputTile tile, Py_ssize_t number) noexcept nogil:
    """Sum one partition of a macro-tile. They are numbered through all of the launch's tiles.
    Returns False if interrupted."""
    cdef Task *task = worker.task
    cdef Py_ssize_t count = task.schedule.partitions, words = saved_words(&task.schedule)
    cdef Py_ssize_t index = number % count, tile_number = number // count
    cdef emu_word *totals = task.saved.sums + tile_number * (count + 1) * words
    cdef const Py_ssize_t *edges = task.saved.edges + index
    cdef const Program *whole = worker.entry.program
    cdef Program own = whole[0]
    own.ops += edges[0] + 1
    own.summary.op_count, own.summary.positions = edges[1] - edges[0] - 1, whole.ops[edges[1]].end
    worker.partial.data = totals + (index + 1) * words
    worker.partial.pitch, worker.partial.lane = words // task.schedule.macro_rows, tile.lane
    worker.entry.program = &own
    cdef bint is_done = run_macro_tile(worker, tile)
    worker.entry.program = whole
    if is_done and emu_count_finished(&task.saved.finished[tile_number]) == count:
        finish_tile(worker, tile, totals)
    return is_done
