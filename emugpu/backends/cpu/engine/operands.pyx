"""Reads the auxiliary operands (scales, zero points, a bias, the old dst), and applies the
elementwise steps that use them."""

from .native cimport EMU_f32, EMU_s32, View
from .records cimport (
    BUFFER_WORDS,
    NONE,
    Grouping,
    Settings,
    ceil_div,
    is_word_matrix,
    scalar_view,
    shifted,
    transposed_if,
)


cdef void init_entry(Entry *entry, const Job *job, bint swapped, emu_word *buffers) noexcept nogil:
    entry.job = job
    entry.swapped = swapped
    entry.batch = -1
    entry.x = buffers
    entry.y = buffers + BUFFER_WORDS
    entry.temp = buffers + 2 * BUFFER_WORDS
    entry.gathered = <char *>(buffers + 3 * BUFFER_WORDS)


cdef void seek_batch(Entry *entry, Py_ssize_t batch) noexcept nogil:
    """Point each of the entry's views at the matrix of batch index `batch`."""
    cdef const Job *job = entry.job
    cdef const Settings *settings = &job.arithmetic.settings
    cdef int number, dim
    cdef Py_ssize_t index, group, stride
    if batch == entry.batch:
        return
    entry.batch = batch
    for number in range(settings.operand_count):
        entry.views[number] = transposed_if(job.operands[number].view, entry.swapped)
    for dim in range(settings.batch_dims - 1, -1, -1):
        index = batch % settings.batch_shape[dim]
        batch //= settings.batch_shape[dim]
        for number in range(settings.operand_count):
            group = job.arithmetic.groupings[number].batch[dim]
            stride = job.operands[number].batch_strides[dim]
            entry.views[number] = shifted(
                entry.views[number], (index // group if group > 1 else index) * stride
            )


cdef inline void follow_axis(
    char **data, Py_ssize_t *stride, Py_ssize_t *count, Py_ssize_t index, Py_ssize_t step,
    Py_ssize_t group,
) noexcept nogil:
    """Advance a view to `index` along one axis. If the operand has one value per group, broadcast
    that value, and shorten `count` to end with the group."""
    if group == 1:
        data[0] += index * stride[0]
        stride[0] *= step
    else:
        data[0] += index // group * stride[0]
        stride[0] = 0
        count[0] = min(count[0], ceil_div(group - index % group, step))


cdef void apply_view(
    const Entry *entry, const Step *step, const View *view, const Block *x
) noexcept nogil:
    """Apply a step to x, with `view` as its operand. The view is read in place if possible."""
    cdef Block y = Block(<emu_word *>view.data, view.row // 4, x.rows, x.cols)
    if not is_word_matrix(view, EMU_s32 if step.reads_bits else EMU_f32):
        y = Block(entry.y, x.cols if view.row else 0, x.rows if view.row else 1, x.cols)
        entry.job.kernels.load(view, &y, step.reads_bits)
    entry.job.kernels.apply(step.number, x, y.data, y.pitch, step.alpha, step.beta)


cdef void for_each_group(
    const Entry *entry, const Step *step, Place place, const Block *x
) noexcept nogil:
    """Apply a step to x, one quantization group at a time. If the step's number is NONE, load its
    operand into x instead."""
    cdef const Grouping *groups = &entry.job.arithmetic.groupings[step.operand]
    cdef Py_ssize_t tall = groups.col if entry.swapped else groups.row
    cdef Py_ssize_t wide = groups.row if entry.swapped else groups.col
    cdef Py_ssize_t r = 0, c = 0, row, col
    cdef Block part
    cdef View view
    while r < x.rows and c < x.cols:
        part = Block(x.data + r * x.pitch + c, x.pitch, x.rows - r, x.cols - c)
        view = entry.views[step.operand]
        row, col = place.row + r * place.row_step, place.col + c * place.col_step
        follow_axis(&view.data, &view.row, &part.rows, row, place.row_step, tall)
        follow_axis(&view.data, &view.col, &part.cols, col, place.col_step, wide)
        if step.number == NONE:
            entry.job.kernels.load(&view, &part, step.reads_bits)
        else:
            apply_view(entry, step, &view, &part)
        c += part.cols
        if c == x.cols:
            r, c = r + part.rows, 0


cdef void load_operand(
    const Entry *entry, int operand, Place place, const Block *to, bint as_bits
) noexcept nogil:
    """Load the operand's value for each element of a block, as s32 if `as_bits` and else as f32."""
    cdef Step loading = Step(NONE, operand, 0, 0, as_bits, True, True, False, NONE, NONE)
    for_each_group(entry, &loading, place, to)


cdef inline float load_scalar(const Entry *entry, int operand) noexcept nogil:
    cdef float value
    cdef Block one = Block(<emu_word *>&value, 1, 1, 1)
    entry.job.kernels.load(&entry.job.operands[operand].view, &one, False)
    return value


cdef void apply_step(
    const Entry *entry, const Step *step, Place place, const Block *x
) noexcept nogil:
    """Apply a step to x, which lies at `place`. A step without an operand gets alpha as its y."""
    cdef View alpha
    cdef Step with_alpha
    if step.alpha_from != NONE:
        with_alpha = step[0]
        with_alpha.alpha = load_scalar(entry, step.alpha_from)
        if step.alpha_times != NONE:
            with_alpha.alpha *= load_scalar(entry, step.alpha_times)
        step = &with_alpha
    if step.operand == NONE:
        alpha = scalar_view(&step.alpha, EMU_f32)
        apply_view(entry, step, &alpha, x)
    else:
        for_each_group(entry, step, place, x)


cdef void apply_unary(const Entry *entry, int number, const Block *x) noexcept nogil:
    """Apply a step that has no operand, such as a rounding. NONE does nothing."""
    if number != NONE:
        entry.job.kernels.apply(number, x, entry.y, 0, 0, 0)
