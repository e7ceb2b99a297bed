"""The epilogue: applies bias, scales, activations and so on to finished sums, and stores them."""

from libc.stdint cimport uint32_t

from .native cimport EMU_f32, EMU_s32, Kernels, View
from .operands cimport apply_step
from .records cimport DST, KEEP, NONE, RANDOM, Place, Settings, Step, is_word_matrix, subview


cdef void apply_random_step(
    const Entry *entry, const Step *step, const Block *x, Py_ssize_t row, Py_ssize_t lane
) noexcept nogil:
    """Apply dropout or stochastic rounding, whose random bits depend on each output's position."""
    cdef const Settings *settings = &entry.job.arithmetic.settings
    cdef const Kernels *kernels = entry.job.kernels
    cdef Block bits = Block(entry.y, x.cols, x.rows, x.cols)
    cdef Py_ssize_t down = 1 if entry.swapped else settings.result_cols
    cdef Py_ssize_t across = settings.result_cols if entry.swapped else 1
    cdef Py_ssize_t first = entry.batch * settings.result_rows * settings.result_cols
    cdef uint32_t seed = settings.dropout_seed if step.operand == KEEP else settings.rounding_seed
    cdef View mask
    kernels.random_bits(&bits, first + row * down + lane * across, down, across, seed)
    if step.operand == KEEP:
        kernels.dropout_mask(&bits, settings.dropout_threshold)
    kernels.apply(step.number, x, bits.data, bits.pitch, step.alpha, step.beta)
    if step.operand == KEEP and settings.mask != NONE:
        mask = subview(entry.views[settings.mask], row, lane)
        kernels.store(&bits, &mask, False)


cdef inline bint step_runs(const Entry *entry, const Step *step, bint last_block) noexcept nogil:
    if step.only_in_last_block and not last_block:
        return False
    return step.in_later_blocks if entry.start_k else step.in_first_block


cdef bint can_store_directly(const Entry *entry, bint last_block) noexcept nogil:
    """Whether no step or conversion is needed, so the micro-kernel can store straight into dst."""
    cdef const Settings *settings = &entry.job.arithmetic.settings
    cdef int index
    for index in range(settings.step_count):
        if step_runs(entry, &entry.job.arithmetic.steps[index], last_block):
            return False
    return is_word_matrix(&entry.views[DST], EMU_s32 if settings.stores_bits else EMU_f32)


cdef void apply_steps(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane, bint last_block, int count
) noexcept nogil:
    """Apply the first `count` steps, in place, to the sums x of the outputs at (row, lane)."""
    cdef const Step *step
    cdef int index
    for index in range(count):
        step = &entry.job.arithmetic.steps[index]
        if not step_runs(entry, step, last_block):
            continue
        if step.operand == KEEP or step.operand == RANDOM:
            apply_random_step(entry, step, x, row, lane)
        else:
            apply_step(entry, step, Place(row, lane, 1, 1), x)


cdef void run_epilogue(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane, bint last_block
) noexcept nogil:
    """Apply all the steps to the sums x, in place, and store them at (row, lane) of dst."""
    cdef const Settings *settings = &entry.job.arithmetic.settings
    cdef View dst = subview(entry.views[DST], row, lane)
    apply_steps(entry, x, row, lane, last_block, settings.step_count)
    entry.job.kernels.store(x, &dst, settings.stores_bits)
