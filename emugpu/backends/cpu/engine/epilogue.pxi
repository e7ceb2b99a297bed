# What happens to a strip of outputs before and after its chain.

cdef const emu_word *load_y(
    const Entry *entry, View view, const Block *x, bint as_bits, Py_ssize_t *pitch
) noexcept nogil:
    """An operand's words for the block x, from where they lie if that is possible."""
    if holds_words(&view, EMU_S32 if as_bits else EMU_F32):
        pitch[0] = view.row // 4
        return <emu_word *>view.data
    cdef Block y = Block(entry.y, x.cols, x.rows if view.row else 1, x.cols)
    entry.job.kernels.load(&view, &y, as_bits)
    pitch[0] = x.cols if view.row else 0
    return entry.y


cdef void apply_step(
    const Entry *entry,
    int number,
    View operand,
    const Block *x,
    bint as_bits,
    float alpha,
    float beta,
) noexcept nogil:
    cdef Py_ssize_t pitch
    cdef const emu_word *y = load_y(entry, operand, x, as_bits, &pitch)
    entry.job.kernels.apply(number, x, y, pitch, alpha, beta)


cdef void apply_dropout(
    const Entry *entry, const Step *step, const Block *x, Py_ssize_t row, Py_ssize_t lane
) noexcept nogil:
    cdef const Arithmetic *arithmetic = entry.job.arithmetic
    cdef const Kernels *kernels = entry.job.kernels
    cdef Block keep = Block(entry.y, x.cols, x.rows, x.cols)
    cdef View mask, numbering = oriented(View(NULL, arithmetic.result_cols, 1, 0, 0), entry.swapped)
    cdef Py_ssize_t first = entry.batch * arithmetic.result_rows * arithmetic.result_cols
    first += row * numbering.row + lane * numbering.col
    kernels.draw(&keep, first, numbering.row, numbering.col, arithmetic.seed, arithmetic.threshold)
    kernels.apply(step.number, x, keep.data, keep.pitch, step.alpha, step.beta)
    if arithmetic.mask != NONE:
        mask = moved(entry.views[arithmetic.mask], row, lane)
        kernels.store(&keep, &mask, False)


cdef inline bint step_runs(const Step *step, bint first_block, bint last_block) noexcept nogil:
    if step.only_in_last_block and not last_block:
        return False
    return step.in_first_block if first_block else step.in_later_blocks


cdef bint sums_are_results(const Entry *entry, bint first_block, bint last_block) noexcept nogil:
    """Whether the micro-kernel can store straight into dst."""
    cdef const Arithmetic *arithmetic = entry.job.arithmetic
    cdef int index
    for index in range(arithmetic.step_count):
        if step_runs(&arithmetic.steps[index], first_block, last_block):
            return False
    return holds_words(&entry.views[DST], EMU_S32 if arithmetic.stores_bits else EMU_F32)


cdef void load_start(
    const Entry *entry, const Block *x, Py_ssize_t row, Py_ssize_t lane
) noexcept nogil:
    cdef View start = moved(entry.views[entry.job.arithmetic.start], row, lane)
    entry.job.kernels.load(&start, x, False)


cdef void finish(
    const Entry *entry,
    const Block *x,
    Py_ssize_t row,
    Py_ssize_t lane,
    bint first_block,
    bint last_block,
) noexcept nogil:
    """Take the sums x through the steps, and store them at (row, lane) of dst."""
    cdef const Arithmetic *arithmetic = entry.job.arithmetic
    cdef const Step *step
    cdef View operand, dst = moved(entry.views[DST], row, lane)
    cdef int index
    for index in range(arithmetic.step_count):
        step = &arithmetic.steps[index]
        if not step_runs(step, first_block, last_block):
            continue
        if step.operand == KEEP:
            apply_dropout(entry, step, x, row, lane)
            continue
        if step.operand == NONE:
            operand = View(<char *>&step.alpha, 0, 0, EMU_F32, False)
        else:
            operand = moved(entry.views[step.operand], row, lane)
        apply_step(entry, step.number, operand, x, step.reads_bits, step.alpha, step.beta)
    entry.job.kernels.store(x, &dst, arithmetic.stores_bits)
