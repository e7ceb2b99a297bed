"""The online softmax: runs a block of rows over the tiles of one part."""

from libc.math cimport INFINITY, fabsf
from libc.string cimport memset

from .attention_products cimport add_values, compute_scores, pack_queries, pack_tile
from .attention_records cimport *
from .interrupts cimport must_stop
from .native cimport EMU_STRIP_ROWS, Block, View
from .records cimport ceil_div, round_up, subview
from .row_steps cimport EMU_BROADCAST_B


cdef enum:
    VANISHING_EXPONENT = -160  # 2 to this power is zero in f32, with room to spare


cdef bint run_part(
    Worker *worker, Py_ssize_t part, Interrupts *interrupts, bint is_caller
) noexcept nogil:
    """Leave each row's output, maximum and sums in the worker. Returns False if interrupted."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t keys = keys_seen_by(worker, worker.rows - 1), row, strip, index
    cdef Py_ssize_t first = part, step = settings.parts, end = ceil_div(keys, settings.tile)
    cdef Py_ssize_t each = ceil_div(ceil_div(settings.keys, settings.tile), settings.parts)
    if not settings.merges_online:
        first, step, end = part * each, 1, min(end, (part + 1) * each)
    cdef Py_ssize_t count = ceil_div(max(0, end - first), step)

    cdef Py_ssize_t chains = EMU_WARPS if settings.accumulation == CHAIN_PER_WARP else 1
    memset(worker.outputs, 0, 4 * chains * worker.rows * call.width)
    memset(worker.sums, 0, 4 * EMU_SUM_LANES * worker.rows)
    for row in range(worker.rows):
        worker.maxima[row] = -INFINITY
    pack_queries(worker)
    for index in range(count):
        worker.first_key = first + step * (count - 1 - index if settings.backwards else index)
        worker.first_key *= settings.tile
        worker.keys = min(settings.tile, keys - worker.first_key)
        pack_tile(worker)
        for strip in range(ceil_div(worker.rows, EMU_STRIP_ROWS)):
            row = strip * EMU_STRIP_ROWS
            run_strip(worker, row, min(<Py_ssize_t>EMU_STRIP_ROWS, worker.rows - row))
            worker.work_since_clock += EMU_STRIP_ROWS * worker.keys * (call.depth + call.width)
            if must_stop(interrupts, is_caller, &worker.work_since_clock):
                return False
    return True


cdef Py_ssize_t keys_seen_by(const Worker *worker, Py_ssize_t row) noexcept nogil:
    """The keys up to the end of the span that holds the last one which causality leaves visible."""
    cdef const Settings *settings = worker.call.settings
    if not settings.is_causal:
        return settings.keys
    return min(settings.keys, round_up(position_of(worker, row) + 1, EMU_SPAN))


cdef void run_strip(Worker *worker, Py_ssize_t row, Py_ssize_t rows) noexcept nogil:
    """Weights of zero change nothing, so the keys after the last that counts are left out."""
    cdef const Settings *settings = worker.call.settings
    cdef Py_ssize_t keys = min(worker.keys, keys_seen_by(worker, row + rows - 1) - worker.first_key)
    if keys > 0 and settings.has_mask:
        keys = load_mask(worker, row, rows, keys)
    if keys <= 0:
        return
    cdef Py_ssize_t span = round_up(keys, EMU_SPAN)
    compute_scores(worker, row, rows, span)
    scale_scores(worker, rows, keys, span)
    weigh(worker, row, rows, keys, span)
    add_values(worker, row, rows, span)


cdef Py_ssize_t load_mask(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t keys
) noexcept nogil:
    """Load a strip's mask into `bias`, and return how many of the keys can have a weight."""
    cdef const Settings *settings = worker.call.settings
    cdef Py_ssize_t r, needed = settings.accumulation == CHAIN_PER_TILE  # it has to normalise
    cdef Block block
    cdef View view
    for r in range(rows):
        view = subview(row_view(worker, MASK, row + r), 0, worker.first_key)
        block = Block(worker.bias + r * settings.tile, 0, 1, keys)
        worker.call.kernels.load(&view, &block, False)
        if settings.has_bool_mask:
            emu_bias_of_bools(block.data, keys, settings.masked_value)
        needed = keys_with_weight(worker, row + r, block.data, needed, keys)
    return needed


cdef Py_ssize_t keys_with_weight(
    Worker *worker, Py_ssize_t row, const float *bias, Py_ssize_t least, Py_ssize_t keys
) noexcept nogil:
    """Drop the last keys while their bias is so low that no score could give them a weight."""
    cdef const Settings *settings = worker.call.settings
    cdef float top = worker.maxima[row]
    cdef float limit = (top - fabsf(top) / 65536 + VANISHING_EXPONENT) / settings.to_base_two
    if keys <= least or not bias[keys - 1] <= limit:
        return keys
    if worker.key_peak < 0:  # NaN if a key or a value is not finite, since that would spread
        worker.key_peak = emu_peak(worker.key_panels.words, worker.key_panels.count)
        worker.key_peak += 0 * emu_peak(worker.value_panels.words, worker.value_panels.count)
    cdef Py_ssize_t terms = worker.queries.stride
    cdef float query_peak = emu_peak(worker.queries.words + row * terms, terms)
    limit -= 1.01 * fabsf(settings.scale) * settings.key_size * query_peak * worker.key_peak
    while keys > least and bias[keys - 1] <= limit:
        keys -= 1
    return keys


cdef void scale_scores(
    Worker *worker, Py_ssize_t rows, Py_ssize_t keys, Py_ssize_t span
) noexcept nogil:
    """Turn a strip's scores into exponents."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef float *scores = worker.weights.words
    cdef const float *bias
    cdef Py_ssize_t r
    if not (settings.has_mask and settings.fuses_mask):
        scale(call, scores, settings.scale, rows * span)
    for r in range(rows if settings.has_mask else 0):
        bias = worker.bias + r * settings.tile
        if settings.fuses_mask:
            scale_and_add(call, scores + r * span, scores + r * span, settings.scale, bias, keys)
        else:
            add(call, scores + r * span, bias, keys)
    scale(call, scores, settings.to_base_two, rows * span)


cdef void weigh(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t keys, Py_ssize_t span
) noexcept nogil:
    """Turn a strip's exponents into weights, and update its maxima and sums."""
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t r, j, visible = keys
    cdef float top, shift
    cdef float *x
    # The exponents of the rescaling factors follow the others, so that one step takes them all.
    cdef float *rescales = worker.weights.words + rows * span
    memset(rescales, 0, 4 * EMU_SPAN)
    for r in range(rows):
        x = worker.weights.words + r * span
        if settings.is_causal:
            visible = max(0, min(keys, position_of(worker, row + r) + 1 - worker.first_key))
        for j in range(visible, span):
            x[j] = -INFINITY
        top = emu_row_max(x, span, worker.maxima[row + r])
        shift = 0 if top == -INFINITY else top
        rescales[r] = (worker.maxima[row + r] - shift) * settings.late_scale
        worker.maxima[row + r] = top
        shift *= settings.late_scale
        scale(call, x, settings.late_scale, span)
        call.step_kernel(EMU_ROW_sub, x, x, &shift, NULL, EMU_BROADCAST_B, span, call.mufu)
    apply(call, settings.power_step, worker.weights.words, rows * span + EMU_SPAN)
    for r in range(rows):
        worker.rescales[r] = rescales[r]
        emu_add_weights(
            settings.sum,
            settings.warp_order,
            worker.sums + (row + r) * EMU_SUM_LANES,
            rescales[r],
            worker.weights.words + r * span,
            span,
        )
