"""Ziv's rounding test, for a tensor core's sums that are rounded to bf16.

A first pass encloses each sum in an interval. An output is *open* if the two ends give different
results, and only those are computed exactly. docs/internals/rounding-test.md has the proof.
"""

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from emugpu.plans.flatten cimport ACCUMULATE

from .epilogue cimport apply_steps, run_epilogue
from .interrupts cimport must_stop
from .macro_tile cimport Backoff
from .native cimport Block, emu_word
from .pair_program cimport lines_at, run_micro_kernel, run_program
from .pair_schedule cimport SLOT_WORDS, norm_words, panel_words
from .pairs cimport Lines, PairBlock, PairKernels, PairPanels
from .records cimport Entry, Op, Summary, ceil_div, round_up


cdef enum:
    LEAST_SKIP = 128
    MOST_SKIP = 8192

ctypedef struct Test:
    # One thread's state.
    Worker *worker
    const Entry *entry
    const PairKernels *kernels
    Py_ssize_t panel_words
    # The current block: its two panels, its rows and its open outputs.
    emu_word *a
    emu_word *b
    Py_ssize_t rows, open_count
    int32_t *open
    # Scratch: two stacks of slots, and the ends after the epilogue's steps.
    emu_word *ends
    emu_word *exact
    emu_word *results
    # Up to lane `exact_until`, the micro-kernel has computed the rows from `tested_end` on.
    Py_ssize_t exact_until, tested_end


cdef PairPanels panels_at(
    const Test *test, emu_word *panel, const Op *op, Py_ssize_t position
) noexcept nogil:
    cdef Py_ssize_t lines = test.kernels.panel_lines
    return PairPanels(
        words=panel + norm_words(&test.entry.program.summary, lines) + position // 2 * lines,
        norms=panel + 2 * lines * (op - test.entry.program.ops),
        stride=test.panel_words,
    )


cdef bint pack_panels(
    const Test *test, bint of_b, Py_ssize_t first, Py_ssize_t count, emu_word *to
) noexcept nogil:
    """Pack all of k for some rows or lanes. Returns whether their values are in range."""
    cdef const Summary *summary = &test.entry.program.summary
    cdef Py_ssize_t width = test.kernels.panel_lines, index, position
    cdef int terms = test.entry.job.arithmetic.unit.terms
    cdef const Op *op
    cdef PairPanels panels
    cdef Lines lines
    for index in range(ceil_div(count, width)):
        memset(to + index * test.panel_words, 0, 4 * norm_words(summary, width))
    for index in range(summary.op_count):
        op = &test.entry.program.ops[index]
        position = op.begin
        while op.kind == ACCUMULATE and position < op.end:
            lines = lines_at(test.entry, of_b, first, count, position, op.end)
            panels = panels_at(test, to, op, position)
            if not test.kernels.pack(&lines, &panels, terms):
                return False
            position += round_up(lines.depth, terms)
    return True


cdef PairBlock block_of(const Test *test, const Op *op) noexcept nogil:
    return PairBlock(
        a=panels_at(test, test.a, op, op.begin),
        b=panels_at(test, test.b, op, op.begin),
        rows=test.rows,
        depth=op.end - op.begin,
        unit=&test.entry.job.arithmetic.unit,
    )


cdef bint enclose(void *context, const Op *op, emu_word *ends) noexcept nogil:
    cdef PairBlock block = block_of(<Test *>context, op)
    (<Test *>context).kernels.enclose(&block, ends)
    return True


cdef bint recompute(void *context, const Op *op, emu_word *sums) noexcept nogil:
    cdef const Test *test = <Test *>context
    cdef PairBlock block = block_of(test, op)
    return test.kernels.recompute(&block, test.open, test.open_count, sums)


cdef void find_open(Test *test, OutputTile block) noexcept nogil:
    """Additions and the tested steps are monotonic, so they map an interval's ends to its ends."""
    cdef Py_ssize_t lines = test.kernels.panel_lines, words = block.rows * lines, end
    cdef int steps = test.entry.job.arithmetic.settings.tested_steps
    cdef const emu_word *results = test.ends
    cdef Block sums = Block(NULL, lines, block.rows, block.lanes)
    run_program(test.entry, enclose, test, test.ends, 2 * words)
    if steps:
        results = <emu_word *>memcpy(test.results, test.ends, 8 * words)
        for end in range(2):
            sums.data = test.results + end * words
            apply_steps(test.entry, &sums, block.row, block.lane, test.worker.last_block, steps)
    test.open_count = test.kernels.list_open(results, block.rows, block.lanes, test.open)


cdef bint run_block(Test *test, OutputTile block) noexcept nogil:
    """Returns False, and stores nothing, if the micro-kernel would be faster or is needed."""
    cdef Py_ssize_t lines = test.kernels.panel_lines, index
    test.rows = block.rows
    find_open(test, block)
    if 100 * (test.open_count - lines // 4) > test.kernels.most_open_percent * block.rows * lines:
        return False
    if test.open_count:
        if not run_program(test.entry, recompute, test, test.exact, test.open_count):
            return False
    # Any other output has the result of its interval's low end.
    for index in range(test.open_count):
        test.ends[test.open[index]] = test.exact[index]
    cdef Block sums = Block(test.ends, lines, block.rows, block.lanes)
    run_epilogue(test.entry, &sums, block.row, block.lane, test.worker.last_block)
    return True


cdef bint fall_back(Test *test, OutputTile tile, Py_ssize_t row, Py_ssize_t lane) noexcept nogil:
    """Give the micro-kernel the untested rows from `row` on, for a range of lanes that grows with
    each failure. It is slow on small tiles, and the next lanes are likely to fail too."""
    cdef Backoff *backoff = &test.worker.backoff
    if lane >= test.exact_until:
        backoff.skip = min(max(4 * backoff.skip, <Py_ssize_t>LEAST_SKIP), <Py_ssize_t>MOST_SKIP)
        test.exact_until = min(lane + backoff.skip, tile.lane + tile.lanes)
        backoff.passed, backoff.left_to_skip = 0, lane + backoff.skip - test.exact_until
    cdef OutputTile rest = OutputTile(row, test.tested_end - row, lane, test.exact_until - lane)
    test.tested_end = row
    return run_micro_kernel(test.worker, rest)


cdef bint run_b_panel(
    Test *test, OutputTile tile, emu_word *a_panels, Py_ssize_t lane, bint in_range
) noexcept nogil:
    """Compute all of the tile's rows for one panel of b. Returns False if interrupted."""
    cdef Worker *worker = test.worker
    cdef Py_ssize_t lines = test.kernels.panel_lines
    cdef OutputTile block = OutputTile(tile.row, 0, lane, min(lines, tile.lane + tile.lanes - lane))
    if lane >= test.exact_until:
        test.tested_end = tile.row + tile.rows
    test.a = a_panels
    while block.row < test.tested_end:
        block.rows = min(lines, test.tested_end - block.row)
        if not (in_range and run_block(test, block)):
            return fall_back(test, tile, block.row, lane)
        worker.work_since_clock += block.rows * lines * test.entry.program.summary.positions
        if must_stop(&worker.task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
        block.row += lines
        test.a += test.panel_words
    worker.backoff.passed += lines
    if worker.backoff.passed >= worker.backoff.skip:
        worker.backoff.skip = 0
    return True


cdef bint run_rounding_test(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile. Returns False if interrupted."""
    cdef const Summary *summary = &worker.entry.program.summary
    cdef Test test
    test.worker, test.entry, test.kernels = worker, &worker.entry, worker.task.schedule.pair_kernels
    cdef Py_ssize_t lines = test.kernels.panel_lines, lane = tile.lane, end = lane + tile.lanes
    test.panel_words = panel_words(summary, lines)
    test.ends = worker.pairs
    test.exact = test.ends + summary.slots * SLOT_WORDS
    test.results = test.exact + summary.slots * SLOT_WORDS
    test.open = <int32_t *>test.results + SLOT_WORDS
    test.exact_until = lane
    cdef emu_word *a_panels = test.results + 2 * SLOT_WORDS
    cdef emu_word *b_panels = a_panels + ceil_div(tile.rows, lines) * test.panel_words
    if worker.backoff.left_to_skip >= tile.lanes:
        worker.backoff.left_to_skip -= tile.lanes
        return run_micro_kernel(worker, tile)
    worker.backoff.left_to_skip = 0
    if not pack_panels(&test, False, tile.row, tile.rows, a_panels):
        return run_micro_kernel(worker, tile)

    cdef Py_ssize_t packed_from = lane, packed_until = lane, count
    cdef bint in_range = False
    while lane < end:
        if lane >= packed_until:
            # A failure wastes what is packed, so pack no more than has passed.
            count = max(lines, min(worker.backoff.passed, worker.task.schedule.packed_lanes))
            count = min(count, end - lane)
            in_range = pack_panels(&test, True, lane, count, b_panels)
            packed_from, packed_until = lane, lane + count
        test.b = b_panels + (lane - packed_from) // lines * test.panel_words
        if not run_b_panel(&test, tile, a_panels, lane, in_range):
            return False
        lane = test.exact_until if test.tested_end == tile.row else lane + lines
    return True
