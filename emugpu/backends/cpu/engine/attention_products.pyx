"""Attention's two products: packs their operands, and calls the matrix unit's micro-kernel."""

from libc.string cimport memset

from .attention_records cimport *
from .native cimport EMU_DOT_MATRIX, Block, Strip, Unit, View
from .records cimport round_up, subview, transposed_if


cdef Py_ssize_t short_piece(const Settings *settings) noexcept nogil:
    """How many terms of a score come before its padding."""
    return settings.key_size % EMU_STAGE_TERMS if settings.splits_tf32 else settings.key_size


cdef void load(
    const Call *call, View view, float *to, Py_ssize_t pitch, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Block block = Block(to, pitch, rows, cols)
    if rows and cols:
        call.kernels.load(&view, &block, False)


cdef void prepare_rows(
    const Call *call, Packed *a, const Unit *unit, Py_ssize_t rows, Py_ssize_t terms
) noexcept nogil:
    """Make dense rows of f32 words ready to be the left operand."""
    cdef Strip strip
    if call.settings.splits_tf32:
        emu_split_tf32(a.words, rows * terms, EMU_TF32_TERMS, 0)
    a.stride = terms * call.words_per_term
    a.count = rows * a.stride
    strip.a, strip.unit, strip.rows, strip.a_pitch, strip.depth = a.words, unit[0], 1, 0, a.count
    a.in_fast_range = call.kernels.scan_exponents_a(&strip, a.exponents)


cdef void prepare_panels(
    const Call *call, Packed *b, const Unit *unit, Py_ssize_t terms, Py_ssize_t lanes
) noexcept nogil:
    """Make dense panels of f32 words ready to be the right operand."""
    cdef Strip strip
    cdef Py_ssize_t pitch = call.kernels.tile_lanes, count = terms * round_up(lanes, pitch)
    if call.settings.splits_tf32:
        emu_split_tf32(b.words, count, EMU_TF32_TERMS * pitch, 1)
    b.stride, b.count = terms * call.words_per_term * pitch, count * call.words_per_term
    strip.b, strip.b_pitch, strip.b_panel = b.words, pitch, b.stride
    strip.exponents_panel, strip.unit = b.stride // 4, unit[0]
    strip.depth, strip.lanes = terms * call.words_per_term, lanes
    b.in_fast_range = call.kernels.scan_exponents_b(&strip, b.exponents)


cdef void pack_queries(Worker *worker) noexcept nogil:
    cdef const Call *call = worker.call
    cdef Py_ssize_t first = short_piece(call.settings), rest = call.settings.key_size - first, row
    cdef float *to
    cdef View view
    for row in range(worker.rows):
        to, view = worker.queries.words + row * call.depth, row_view(worker, QUERY, row)
        load(call, view, to, 0, 1, first)
        memset(to + first, 0, 4 * (call.depth - first - rest))
        if rest:
            load(call, subview(view, 0, first), to + call.depth - rest, 0, 1, rest)
    prepare_rows(call, &worker.queries, &call.settings.scores_unit, worker.rows, call.depth)


cdef View tile_view(const Worker *worker, int tensor) noexcept nogil:
    cdef const Layout *layout = &worker.call.settings.layouts[tensor]
    cdef char *start = worker.call.data[tensor] + worker.entry * layout.strides[0]
    start += worker.key_head * layout.strides[1] + worker.first_key * layout.strides[2]
    return View(start, layout.strides[2], layout.strides[3], layout.type, 0, 0, 0)


cdef void pack_tile(Worker *worker) noexcept nogil:
    """Pack the keys as lanes and the values as terms. Zeros fill both up to whole spans."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t pitch = call.kernels.tile_lanes, span = round_up(worker.keys, EMU_SPAN)
    cdef Py_ssize_t first = short_piece(settings), rest = settings.key_size - first
    cdef Py_ssize_t lane = 0, lanes
    cdef View view = transposed_if(tile_view(worker, KEY), True)
    cdef float *to
    while lane < span:
        to, lanes = worker.key_panels.words + lane * call.depth, min(pitch, worker.keys - lane)
        if lanes < pitch or settings.key_size < call.depth:
            memset(to, 0, 4 * pitch * call.depth)
        if lanes > 0:
            load(call, subview(view, 0, lane), to, pitch, first, lanes)
        if lanes > 0 and rest:
            to += (call.depth - rest) * pitch
            load(call, subview(view, first, lane), to, pitch, rest, lanes)
        lane += pitch
    prepare_panels(call, &worker.key_panels, &settings.scores_unit, call.depth, span)
    worker.key_peak = -1

    view, lane = tile_view(worker, VALUE), 0
    while lane < call.width:
        to, lanes = worker.value_panels.words + lane * span, min(pitch, settings.value_size - lane)
        if lanes < pitch or worker.keys < span:
            memset(to, 0, 4 * pitch * span)
        load(call, subview(view, 0, lane), to, pitch, worker.keys, lanes)
        lane += pitch
    prepare_panels(call, &worker.value_panels, &settings.values_unit, span, call.width)


cdef Strip strip_of(
    const Call *call, const Packed *a, const Packed *b, const Unit *unit, Py_ssize_t row,
    Py_ssize_t rows, Py_ssize_t lanes,
) noexcept nogil:
    cdef Strip strip
    memset(&strip, 0, sizeof(strip))
    strip.a, strip.a_exponents = a.words + row * a.stride, a.exponents + row * a.stride // 4
    strip.b, strip.b_exponents = b.words, b.exponents
    strip.a_pitch, strip.b_pitch = a.stride, call.kernels.tile_lanes
    strip.b_panel, strip.exponents_panel = b.stride, b.stride // 4
    strip.rows, strip.lanes, strip.start_pitch, strip.out_pitch = rows, lanes, lanes, lanes
    strip.unit, strip.in_fast_range = unit[0], a.in_fast_range and b.in_fast_range
    return strip


cdef void run_chain(
    const Call *call, Strip strip, Py_ssize_t first, Py_ssize_t end, float *out, bint continues
) noexcept nogil:
    """One chain of instructions over the terms from `first` to `end`."""
    cdef Py_ssize_t skipped = first * call.words_per_term
    strip.a += skipped
    strip.a_exponents += skipped // 4
    strip.b += skipped * strip.b_pitch
    strip.b_exponents += skipped // 4 * strip.b_pitch
    strip.depth, strip.out = (end - first) * call.words_per_term, out
    strip.start = out if continues else NULL
    call.kernels.multiply[EMU_DOT_MATRIX](&strip)


cdef void multiply(
    Worker *worker, Strip strip, Py_ssize_t terms, float *out, bint continues
) noexcept nogil:
    """One chain, or for f32 inputs a chain for each stage."""
    cdef const Call *call = worker.call
    cdef Py_ssize_t first = 0, end = EMU_TF32_TERMS
    if not call.settings.splits_tf32:
        run_chain(call, strip, 0, terms, out, continues)
        return
    while first < terms:
        if first or continues:
            run_chain(call, strip, first, end, worker.stage, False)
            add(call, out, worker.stage, strip.rows * strip.lanes)
        else:
            run_chain(call, strip, first, end, out, False)
        first, end = end, min(end + EMU_STAGE_TERMS, terms)


cdef void compute_scores(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t span
) noexcept nogil:
    """Write a strip's scores for the tile's first `span` keys, as dense rows of `weights`."""
    cdef const Call *call = worker.call
    cdef Strip strip = strip_of(
        call, &worker.queries, &worker.key_panels, &call.settings.scores_unit, row, rows, span
    )
    multiply(worker, strip, call.depth, worker.weights.words, False)


cdef void add_values(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t span
) noexcept nogil:
    """Rescale a strip's outputs, and add the product of its weights and the tile's values."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t width = call.width, r, chain, first
    cdef float *out
    if not settings.splits_tf32:
        apply(call, settings.rounding_step, worker.weights.words, rows * span)
    prepare_rows(call, &worker.weights, &settings.values_unit, rows, span)
    cdef Strip strip = strip_of(
        call, &worker.weights, &worker.value_panels, &settings.values_unit, 0, rows, width
    )
    if settings.accumulation == CHAIN_PER_TILE:
        multiply(worker, strip, span, worker.product, False)
        for r in range(rows):
            add_product(worker, row + r, worker.rescales[r], worker.product + r * width)
        return
    for chain in range(EMU_WARPS if settings.accumulation == CHAIN_PER_WARP else 1):
        out, first = worker.outputs + (chain * worker.rows + row) * width, chain * EMU_WARP_KEYS
        for r in range(rows):
            scale(call, out + r * width, worker.rescales[r], width)
        if settings.accumulation == ONE_CHAIN:
            multiply(worker, strip, span, out, True)
        elif first < span:
            run_chain(call, strip, first, min(first + EMU_WARP_KEYS, span), out, True)


cdef void add_product(
    Worker *worker, Py_ssize_t row, float rescale, const float *product
) noexcept nogil:
    """Add a tile's own product to a row's output. The row's last tile also normalises it."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef float *out = worker.outputs + row * call.width
    cdef float total, reciprocal
    cdef Py_ssize_t last_key = settings.keys - 1
    if settings.is_causal:
        last_key = min(last_key, position_of(worker, row))
    if last_key >= worker.first_key + settings.tile:
        scale_and_add(call, out, out, rescale, product, call.width)
    elif last_key >= worker.first_key:
        total = emu_total_weight(settings.sum, worker.sums + row * EMU_SUM_LANES)
        reciprocal = 1 if total == 0 else applied(call, settings.reciprocal_step, total)
        scale(call, out, reciprocal * rescale, call.width)
        scale_and_add(call, out, product, reciprocal, out, call.width)
