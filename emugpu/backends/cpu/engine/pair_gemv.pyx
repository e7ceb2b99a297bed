"""One or two rows of outputs on a tensor core, with f16 or bf16 weights that are read in place."""

from libc.string cimport memset

from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .native cimport Block, emu_word
from .packing cimport pack
from .pair_program cimport lines_at, run_micro_kernel, run_program
from .pair_schedule cimport SLOT_WORDS, vector_words
from .pairs cimport EMU_CHUNK_TERMS, PairGemv, PairKernels
from .records cimport SRC, Entry, Op, Panels, Summary, ceil_div, round_up


cdef enum:
    CACHED_ELEMENTS = 1 << 17

ctypedef struct Gemv:
    const Entry *entry
    const PairKernels *kernels
    PairGemv whole  # at position 0
    Py_ssize_t lane, lanes


cdef bint accumulate(void *context, const Op *op, emu_word *sums) noexcept nogil:
    cdef Gemv *gemv = <Gemv *>context
    cdef PairGemv part = gemv.whole
    cdef Py_ssize_t position = op.begin, lanes = gemv.lanes
    part.sums = sums
    memset(sums, 0, 4 * round_up(lanes, gemv.kernels.panel_lines))
    while position < op.end:
        part.b = lines_at(gemv.entry, True, gemv.lane, lanes, position, op.end)
        part.a = gemv.whole.a + position
        part.a_exponents = gemv.whole.a_exponents + (position >> (part.b.along == 2))
        if not gemv.kernels.gemv(&part):
            return False
        position += round_up(part.b.depth, part.unit.terms)
    if part.b.along != 2:
        gemv.kernels.interleave(sums, lanes)
    return True


cdef Py_ssize_t block_lanes(const Gemv *gemv, Py_ssize_t lanes) noexcept nogil:
    """Rows of b are read best in long runs, and columns should stay cached for a second row of a. A
    value out of range wastes a block, so none is more than a third of the tile."""
    cdef Py_ssize_t most = SLOT_WORDS
    if gemv.whole.b.along == 2:
        most = min(most, ceil_div(CACHED_ELEMENTS, gemv.entry.program.summary.positions))
    return round_up(min(most, ceil_div(lanes, 3)), gemv.kernels.panel_lines)


cdef bint run_pair_gemv(Worker *worker, OutputTile tile) noexcept nogil:
    """Returns False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Summary *summary = &entry.program.summary
    cdef Py_ssize_t positions = summary.positions, words = vector_words(summary), row
    # Each row has its values and exponents, and then its slots.
    cdef Py_ssize_t pitch = 2 * words + summary.slots * SLOT_WORDS
    cdef emu_word *a
    cdef Gemv gemv
    gemv.entry, gemv.kernels = entry, worker.task.schedule.pair_kernels
    gemv.whole.b = lines_at(entry, True, tile.lane, tile.lanes, 0, positions)
    gemv.whole.type, gemv.whole.unit = entry.views[SRC].type, &entry.job.arithmetic.unit
    pack(entry, False, tile.row, 0, tile.rows, positions, Panels(worker.pairs, pitch, 0, 0))
    for row in range(tile.rows):
        gemv.whole.a = a = worker.pairs + row * pitch
        memset(a + positions, 0, 4 * EMU_CHUNK_TERMS)
        if not gemv.kernels.scan_vector(&gemv.whole, positions + EMU_CHUNK_TERMS, a + words):
            return run_micro_kernel(worker, tile)

    cdef Py_ssize_t width = block_lanes(&gemv, tile.lanes)
    cdef Block sums = Block(worker.pairs + 2 * words, pitch, tile.rows, 0)
    while tile.lanes:
        gemv.lane = tile.lane
        gemv.lanes = sums.cols = min(width, tile.lanes)
        for row in range(tile.rows):
            a = worker.pairs + row * pitch
            gemv.whole.a, gemv.whole.a_exponents = a, a + words
            if not run_program(entry, accumulate, &gemv, a + 2 * words, gemv.lanes):
                return run_micro_kernel(worker, tile)
        run_epilogue(entry, &sums, tile.row, tile.lane, worker.last_block)
        worker.work_since_clock += gemv.lanes * positions
        if must_stop(&worker.task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
        tile.lane += gemv.lanes
        tile.lanes -= gemv.lanes
    return True
