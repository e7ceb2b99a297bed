"""The structures of the attention engine. plans/attention_plan.py defines the arithmetic.

The "rows" of a head of keys are the queries of all the heads that share it, position by position.
A task runs a "block" of rows over the tiles of one part, so each tile is packed once for all of
them. Within a tile it takes a "strip" of rows at a time, whose scores never leave the L1 cache.
"""

from .native cimport EMU_STRIP_ROWS, Kernels, Unit, View
from .row_steps cimport EMU_BROADCAST_B, Mufu, StepKernel


cdef extern from "attention.h" nogil:
    enum:
        EMU_SPAN, EMU_WARP_KEYS, EMU_WARPS, EMU_SUM_LANES, EMU_TF32_TERMS, EMU_STAGE_TERMS
        EMU_SUM_BY_LANES, EMU_SUM_BY_WARPS, EMU_SUM_RUNNING, EMU_SUM_WHOLE

    float emu_fma(float a, float b, float c)
    float emu_row_max(const float *x, Py_ssize_t count, float top)
    float emu_peak(const float *x, Py_ssize_t count)
    void emu_bias_of_bools(float *x, Py_ssize_t count, float masked_value)
    void emu_add_weights(
        int order, const int *warp_order, float *sums, float rescale, const float *p,
        Py_ssize_t count,
    )
    float emu_total_weight(int order, const float *sums)
    void emu_split_tf32(float *words, Py_ssize_t count, Py_ssize_t run, int small_at)


cdef extern from "row_steps.h" nogil:
    enum:
        EMU_ROW_add, EMU_ROW_sub, EMU_ROW_mul, EMU_ROW_fma
        EMU_ROW_exp, EMU_ROW_log, EMU_ROW_mufu_lg2


cdef enum:
    QUERY, KEY, VALUE, MASK, RESULT, LOGSUMEXP, TENSORS

cdef enum:
    ONE_CHAIN, CHAIN_PER_WARP, CHAIN_PER_TILE

cdef enum:
    FUSED_MAX, FUSED_LOG, NATURAL

cdef enum:
    MOST_PARTS = 128

ctypedef struct Layout:
    int type
    Py_ssize_t strides[4]  # in bytes, for the batch, the head, the position and the last axis

ctypedef struct Settings:
    Py_ssize_t batch, key_heads, group, queries, keys, key_size, value_size
    Py_ssize_t tile, parts, merge_threads
    bint is_causal, has_mask, has_bool_mask, fuses_mask, backwards, merges_online, splits_tf32
    int sum, accumulation, logsumexp
    int warp_order[4]
    int power_step, rounding_step, reciprocal_step
    float scale, to_base_two, late_scale, masked_value, max_scale, empty_logsumexp, log2_e, ln_2
    Unit scores_unit, values_unit
    Layout layouts[6]

ctypedef struct Call:
    const Settings *settings
    const Kernels *kernels
    StepKernel step_kernel
    const Mufu *mufu
    char *data[6]
    Py_ssize_t words_per_term  # 3 for the parts of an f32, else 1
    Py_ssize_t depth, width  # `key_size` and `value_size`, with their padding
    Py_ssize_t block_rows

# One operand of the matrix unit. `stride` is the distance between rows of a, or panels of b.
ctypedef struct Packed:
    float *words
    float *exponents
    Py_ssize_t stride, count
    bint in_fast_range

ctypedef struct Worker:
    const Call *call
    Py_ssize_t work_since_clock
    Py_ssize_t entry, key_head, first_row, rows  # the block
    Py_ssize_t first_key, keys  # the tile
    Packed queries, key_panels, value_panels, weights
    float key_peak  # the tile's largest key; negative until it is needed
    # For each row of the block. `outputs` has a block of rows for each chain.
    float *outputs
    float *maxima
    float *sums
    float *totals
    float *factors
    # For each row of the strip.
    float *bias
    float *stage
    float *product
    float rescales[EMU_STRIP_ROWS]


cdef inline Py_ssize_t position_of(const Worker *worker, Py_ssize_t row) noexcept nogil:
    return (worker.first_row + row) // worker.call.settings.group


cdef inline View row_view(const Worker *worker, int tensor, Py_ssize_t row) noexcept nogil:
    """One row of the block, in a tensor that has the query's heads and positions."""
    cdef const Layout *layout = &worker.call.settings.layouts[tensor]
    cdef Py_ssize_t group = worker.call.settings.group, position = position_of(worker, row)
    cdef Py_ssize_t head = (worker.key_head - position) * group + worker.first_row + row
    cdef Py_ssize_t offset = worker.entry * layout.strides[0] + head * layout.strides[1]
    offset += position * layout.strides[2]
    return View(worker.call.data[tensor] + offset, 0, layout.strides[3], layout.type, 0, 0, 0)


cdef inline void apply(const Call *call, int step, float *x, Py_ssize_t count) noexcept nogil:
    call.step_kernel(step, x, x, NULL, NULL, 0, count, call.mufu)


cdef inline float applied(const Call *call, int step, float x) noexcept nogil:
    apply(call, step, &x, 1)
    return x


cdef inline void add(const Call *call, float *x, const float *y, Py_ssize_t count) noexcept nogil:
    call.step_kernel(EMU_ROW_add, x, x, y, NULL, 0, count, call.mufu)


cdef inline void scale(const Call *call, float *x, float factor, Py_ssize_t count) noexcept nogil:
    if factor != 1:
        call.step_kernel(EMU_ROW_mul, x, x, &factor, NULL, EMU_BROADCAST_B, count, call.mufu)


cdef inline void scale_and_add(
    const Call *call, float *out, const float *x, float factor, const float *y, Py_ssize_t count
) noexcept nogil:
    """out = fma(x, factor, y)"""
    call.step_kernel(EMU_ROW_fma, out, x, &factor, y, EMU_BROADCAST_B, count, call.mufu)
