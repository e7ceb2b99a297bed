"""One row of outputs on a tensor core, with f16 or bf16 weights that are read in place."""

from libc.string cimport memset

from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .native cimport Block, emu_word
from .packing cimport pack
from .pair_program cimport lines_at, run_micro_kernel, run_program
from .pair_schedule cimport SLOT_WORDS, vector_words
from .pairs cimport PairGemv, PairKernels
from .records cimport SRC, Entry, Op, Panels, Summary, round_up


cdef enum:
    COLUMNS_AT_A_TIME = 256  # of a column-major b: the most that a value out of range wastes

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


cdef bint run_pair_gemv(Worker *worker, OutputTile tile) noexcept nogil:
    """Returns False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Summary *summary = &entry.program.summary
    cdef emu_word *a = worker.pairs
    cdef emu_word *exponents = a + vector_words(summary)
    cdef emu_word *slots = exponents + vector_words(summary)
    cdef Gemv gemv
    gemv.entry, gemv.kernels = entry, worker.task.schedule.pair_kernels
    gemv.whole.b = lines_at(entry, True, tile.lane, tile.lanes, 0, summary.positions)
    gemv.whole.type, gemv.whole.unit = entry.views[SRC].type, &entry.job.arithmetic.unit
    gemv.whole.a, gemv.whole.a_exponents = a, exponents
    pack(entry, False, tile.row, 0, 1, summary.positions, Panels(a, 0, 0, 0))
    if not gemv.kernels.scan_vector(&gemv.whole, summary.positions, exponents):
        return run_micro_kernel(worker, tile)

    cdef Py_ssize_t width = COLUMNS_AT_A_TIME if gemv.whole.b.along == 2 else <int>SLOT_WORDS
    cdef Block sums = Block(slots, 0, 1, 0)
    while tile.lanes:
        gemv.lane = tile.lane
        gemv.lanes = sums.cols = min(width, tile.lanes)
        if not run_program(entry, accumulate, &gemv, slots, sums.cols):
            return run_micro_kernel(worker, tile)
        run_epilogue(entry, &sums, tile.row, tile.lane, worker.last_block)
        worker.work_since_clock += sums.cols * summary.positions
        if must_stop(&worker.task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
        tile.lane += sums.cols
        tile.lanes -= sums.cols
    return True
