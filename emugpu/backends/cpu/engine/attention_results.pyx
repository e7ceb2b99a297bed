"""The end of attention: normalises a block's outputs, merges its parts, and stores the results.

Normalising replaces each row's maximum by its logsumexp. A saved part has, for each row, the output
and then the maximum and the total weight.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from .attention_records cimport *
from .native cimport Block, View


cdef void finish_part(Worker *worker) noexcept nogil:
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t words = worker.rows * call.width, row
    if settings.accumulation == CHAIN_PER_WARP:
        add(call, worker.outputs, worker.outputs + 2 * words, 2 * words)
        add(call, worker.outputs, worker.outputs + words, words)
    for row in range(worker.rows):
        worker.totals[row] = emu_total_weight(settings.sum, worker.sums + row * EMU_SUM_LANES)
    if settings.logsumexp == FUSED_LOG:
        scale(call, worker.maxima, settings.ln_2, worker.rows)
    if settings.parts == 1 or not settings.merges_online:
        normalise(worker)


cdef void normalise(Worker *worker) noexcept nogil:
    cdef const Call *call = worker.call
    cdef const Settings *settings = call.settings
    cdef Py_ssize_t row
    cdef float top, log
    memcpy(worker.factors, worker.totals, 4 * worker.rows)
    apply(call, settings.reciprocal_step, worker.factors, worker.rows)
    for row in range(worker.rows):
        if worker.totals[row] != 0 and settings.accumulation != CHAIN_PER_TILE:
            scale(call, worker.outputs + row * call.width, worker.factors[row], call.width)

    cdef int log_step = EMU_ROW_log if settings.logsumexp == NATURAL else EMU_ROW_mufu_lg2
    memcpy(worker.factors, worker.totals, 4 * worker.rows)
    apply(call, log_step, worker.factors, worker.rows)
    for row in range(worker.rows):
        top, log = worker.maxima[row], worker.factors[row]
        if worker.totals[row] == 0:
            worker.maxima[row] = settings.empty_logsumexp
        elif settings.logsumexp == FUSED_MAX:
            worker.maxima[row] = emu_fma(top, settings.max_scale, log * settings.ln_2)
        elif settings.logsumexp == FUSED_LOG:
            worker.maxima[row] = emu_fma(log, settings.ln_2, top)
        else:
            worker.maxima[row] = top / settings.log2_e + log


cdef void save_part(const Worker *worker, float *to) noexcept nogil:
    cdef Py_ssize_t width = worker.call.width, row
    for row in range(worker.rows):
        memcpy(to, worker.outputs + row * width, 4 * width)
        to[width], to[width + 1] = worker.maxima[row], worker.totals[row]
        to += width + 2


cdef void merge_parts(Worker *worker, float *parts) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(worker.rows):
        if worker.call.settings.merges_online:
            merge_online(worker, row, parts + row * (worker.call.width + 2))
        else:
            merge_by_logsumexp(worker, row, parts + row * (worker.call.width + 2))
    if worker.call.settings.merges_online:
        normalise(worker)


cdef void merge_online(Worker *worker, Py_ssize_t row, float *saved) noexcept nogil:
    cdef const Call *call = worker.call
    cdef Py_ssize_t width = call.width, part
    cdef float *out = worker.outputs + row * width
    cdef float top = saved[width], total = saved[width + 1], merged_top, shift
    cdef float factors[2]
    memcpy(out, saved, 4 * width)
    for part in range(1, call.settings.parts):
        saved += part_words(call)
        merged_top = max(top, saved[width])
        shift = 0 if merged_top == -INFINITY else merged_top
        factors[0] = (top - shift) * call.settings.log2_e
        factors[1] = (saved[width] - shift) * call.settings.log2_e
        apply(call, call.settings.power_step, factors, 2)
        scale(call, saved, factors[1], width)
        scale_and_add(call, out, out, factors[0], saved, width)
        top, total = merged_top, emu_fma(total, factors[0], factors[1] * saved[width + 1])
    worker.maxima[row], worker.totals[row] = top, total


cdef void merge_by_logsumexp(Worker *worker, Py_ssize_t row, const float *saved) noexcept nogil:
    cdef const Call *call = worker.call
    cdef Py_ssize_t count = call.settings.parts, threads = call.settings.merge_threads, part
    cdef float *out = worker.outputs + row * call.width
    cdef float logs[MOST_PARTS]
    cdef float weights[MOST_PARTS]
    cdef float top = -INFINITY
    memset(out, 0, 4 * call.width)
    for part in range(count):
        logs[part] = saved[part * part_words(call) + call.width]
        top = max(top, logs[part]) if logs[part] == logs[part] else INFINITY
    worker.maxima[row] = top
    if top == -INFINITY:
        return

    memset(weights, 0, sizeof(weights))
    for part in range(count):
        weights[part] = logs[part] - top
    apply(call, EMU_ROW_exp, weights, count)
    for part in range(threads, count):
        weights[part % threads] += weights[part]
    while threads > 1:
        threads //= 2
        for part in range(threads):
            weights[part] += weights[threads + part]
    worker.maxima[row] = applied(call, EMU_ROW_log, weights[0]) + top

    for part in range(count):
        weights[part] = logs[part] - worker.maxima[row]
    apply(call, EMU_ROW_exp, weights, count)
    for part in range(count):
        scale_and_add(call, out, saved + part * part_words(call), weights[part], out, call.width)


cdef Findings store_results(Worker *worker) noexcept nogil:
    cdef const Call *call = worker.call
    cdef bint has_hidden_row = False, has_nan = False
    cdef Py_ssize_t row, column
    cdef Block block
    cdef View view
    for row in range(worker.rows):
        block = Block(worker.outputs + row * call.width, 0, 1, call.settings.value_size)
        for column in range(block.cols):
            has_nan |= block.data[column] != block.data[column]
        view = row_view(worker, RESULT, row)
        call.kernels.store(&block, &view, False)
        if call.data[LOGSUMEXP] != NULL:
            memcpy(row_view(worker, LOGSUMEXP, row).data, worker.maxima + row, 4)
        has_hidden_row |= worker.maxima[row] < call.settings.masked_value / 2
    return Findings(has_hidden_row and call.settings.has_bool_mask, has_nan)
