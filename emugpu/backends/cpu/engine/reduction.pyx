"""Interprets the reduction program, for one strip of outputs and one k panel."""

from libc.string cimport memcpy, memset

from emugpu.plans.flatten cimport ACCUMULATE, COMBINE, INIT

from .combine cimport combine_partial, has_scales, init_sums, load_scales, load_start
from .dequantize cimport gemv_quantized
from .epilogue cimport can_store_directly, run_epilogue
from .native cimport Block
from .records cimport DST, NONE, CombineRule, Op, subview, words_of
from .schedule cimport MAX_SCALED_COMBINES


cdef KPanel next_k_panel(const Program *program, KPanel previous, Py_ssize_t length) noexcept nogil:
    """The k panel after `previous`, with at most `length` positions. An accumulation is split
    between panels only if it is longer than that."""
    cdef KPanel panel = KPanel(previous.end_op, previous.end_op, previous.end, previous.end)
    cdef Py_ssize_t limit = panel.begin + length, scaled = 0
    cdef const Op *op
    if panel.first_op and program.ops[panel.first_op - 1].end > panel.begin:
        panel.first_op = panel.end_op = panel.first_op - 1
    while panel.end_op < program.summary.op_count:
        op = &program.ops[panel.end_op]
        if op.kind == ACCUMULATE:
            if scaled >= MAX_SCALED_COMBINES:
                break
            if op.end > limit and op.begin > panel.begin and op.end - op.begin <= length:
                break
            panel.end = min(op.end, limit)
        scaled += op.kind == COMBINE and has_scales(&program.rules[op.rule])
        panel.end_op += 1
        if op.end > limit:
            break
    return panel


cdef void load_panel_scales(
    const Entry *entry, const KPanel *panel, bint of_b, OutputTile tile, emu_word *to,
    Py_ssize_t stride,
) noexcept nogil:
    """Load a's or b's scales for each scaled combine op of the k panel, `stride` words apart."""
    cdef const Op *op
    cdef Py_ssize_t index
    for index in range(panel.first_op, panel.end_op):
        op = &entry.program.ops[index]
        if op.kind == COMBINE and has_scales(&entry.program.rules[op.rule]):
            load_scales(entry, &entry.program.rules[op.rule], of_b, op.k, tile, to)
            to += stride


cdef inline void accumulate(
    const Entry *entry, Multiply multiply, Strip *strip, const StripInputs *inputs,
    const KPanel *panel, const Op *op, const OutputTile *tile,
) noexcept nogil:
    """Run the part of an ACCUMULATE op that lies in this k panel. If `multiply` is NULL, use the
    quantized GEMV, which reads b in place."""
    cdef Py_ssize_t begin = max(op.begin, panel.begin), end = min(op.end, panel.end)
    cdef Py_ssize_t skipped = words_of(entry.job, begin - panel.begin)
    cdef bint is_transposed = multiply == entry.job.kernels.multiply_transposed
    strip.a = inputs.a + skipped
    if multiply != NULL:
        strip.depth = words_of(entry.job, end - begin)
        strip.b = inputs.b + skipped * (1 if is_transposed else strip.b_pitch)
        if inputs.a_exponents != NULL:
            strip.a_exponents = inputs.a_exponents + skipped // 4
            strip.b_exponents = inputs.b_exponents + skipped // 4 * strip.b_pitch
        multiply(strip)
        return
    if strip.start == NULL:
        memset(strip.out, 0, 4 * strip.lanes)
    elif strip.start != strip.out:
        memcpy(strip.out, strip.start, 4 * strip.lanes)
    gemv_quantized(entry, begin, end, tile.lane, tile.lanes, strip)


cdef void reduce_strip(
    const Entry *entry, Multiply multiply, Strip *strip, const StripInputs *inputs,
    const KPanel *panel, const StripSums *sums, const OutputTile *tile, bint last_block,
) noexcept nogil:
    """Run the k panel's ops on a strip, and after the program's last op run the epilogue.

    The caller has set the sizes in `strip`, and the pitches of a and b.
    """
    cdef const Program *program = entry.program
    cdef const emu_word *row_scales = sums.row_scales
    cdef const emu_word *lane_scales = sums.lane_scales
    cdef Block top = Block(NULL, sums.pitch, tile.rows, strip.lanes)  # the top of the stack
    cdef const CombineRule *rule
    cdef const Op *op
    cdef emu_word *slot
    cdef Py_ssize_t index
    cdef bint stored = False
    strip.start_pitch = strip.out_pitch = sums.pitch
    for index in range(panel.first_op, panel.end_op):
        op = &program.ops[index]
        slot = sums.slots + op.slot * sums.stride
        if op.kind == INIT:
            top.data = slot
            init_sums(entry, &program.rules[op.rule], &top, tile[0])
        elif op.kind == COMBINE:
            rule = &program.rules[op.rule]
            combine_partial(entry, rule, &top, slot, row_scales, lane_scales)
            top.data = slot
            if has_scales(rule):
                row_scales += sums.row_scales_stride
                lane_scales += sums.lane_scales_stride
        else:
            # An accumulation that ends in this panel goes to the small, cached buffer x.
            strip.start = slot if op.begin < panel.begin else NULL
            top.data = strip.out = slot if op.end > panel.end else entry.x
            if op.starts and strip.start == NULL and entry.job.arithmetic.settings.start != NONE:
                load_start(entry, &top, tile[0])
                strip.start = top.data
            if program.summary.op_count == 1 and op.end <= panel.end and tile.lanes == strip.lanes:
                # A GEMV never accumulates in dst: it rewrites its sums many times, and other
                # threads share dst's cache lines.
                stored = tile.rows > 1 and sums.partial == NULL
                stored = stored and can_store_directly(entry, last_block)
            if stored:
                strip.out = <emu_word *>subview(entry.views[DST], tile.row, tile.lane).data
                strip.out_pitch = entry.views[DST].row // 4
            accumulate(entry, multiply, strip, inputs, panel, op, tile)
    if panel.end_op == program.summary.op_count and panel.end == program.summary.positions:
        top.cols = tile.lanes
        if sums.partial != NULL:
            for index in range(top.rows):
                slot = top.data + index * top.pitch
                memcpy(sums.partial + index * sums.partial_pitch, slot, 4 * top.cols)
        elif not stored:
            run_epilogue(entry, &top, tile.row, tile.lane, last_block)
