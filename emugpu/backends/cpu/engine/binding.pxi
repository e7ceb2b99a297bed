# From Python's objects to the engine's structures.

cdef int BF16_TYPE_NUMBER = np.dtype(ml_dtypes.bfloat16).num
cdef Py_ssize_t LARGEST_PAIRED_ZERO_POINT = 32767 - 255


cdef int step_number(str op) except -1:
    cdef int number = 0
    while emu_step_names[number] != NULL:
        if emu_step_names[number].decode() == f"step_{op}":
            return number
        number += 1
    raise ValueError(f"there is no step {op!r}")


cdef int SUBTRACT = step_number("sub")
cdef int MULTIPLY = step_number("mul")
cdef int ADD_INTEGERS = step_number("add_s32")


cdef int read_arithmetic(Arithmetic *to, plan, tuple names, uint32_t threshold) except -1:
    """`names` numbers the operands, and starts with src, the weights and dst."""
    arithmetic, problem = plan.arithmetic, plan.problem
    if not arithmetic.reduction.is_one_chain or arithmetic.dot.kind == 'matrix':
        raise NotImplementedError('the engine sums one chain of fused multiply-adds')
    if len(names) > MAX_OPERANDS or len(arithmetic.steps) > MAX_STEPS:
        raise ValueError("the plan has too many operands or steps")
    numbers = {None: NONE, "keep": KEEP} | {name: number for number, name in enumerate(names)}
    chains = {"f32": EMU_CHAIN_F32, "f16": EMU_CHAIN_F16, "s32": EMU_CHAIN_S32}
    to.chain = chains[arithmetic.accumulator]
    to.operand_count = len(names)
    to.start = numbers[arithmetic.start]
    to.mask = numbers.get("mask", NONE)
    to.stores_bits = arithmetic.stores_bits
    for side, staging in enumerate((arithmetic.src, arithmetic.weights)):
        to.staging[side] = Staging(side, numbers[staging.zero_point], numbers[staging.scale])
    to.step_count = len(arithmetic.steps)
    for index, step in enumerate(arithmetic.steps):
        to.steps[index] = Step(
            number=step_number(step.op),
            operand=numbers[step.operand],
            alpha=step.alpha,
            beta=step.beta,
            reads_bits=step.op == "add_s32",
            in_first_block=step.blocks != "later",
            in_later_blocks=step.blocks != "first",
            only_in_last_block=step.blocks == "last",
        )
    *batch_shape, to.result_rows, to.result_cols = problem.dst.shape
    to.batch_dims = len(batch_shape)
    for dim, size in enumerate(batch_shape):
        to.batch_shape[dim] = size
    to.seed = problem.attrs.dropout.seed if problem.attrs.dropout else 0
    to.threshold = threshold
    to.has_window = problem.window is not None
    if to.has_window:
        to.window = vars(problem.window)
    return 0


cdef int bind(
    Job *job, const Arithmetic *arithmetic, const Kernels *kernels, tuple names, dict arrays
) except -1:
    cdef int number
    job.arithmetic = arithmetic
    job.kernels = kernels
    job.chain = arithmetic.chain
    for number in range(arithmetic.operand_count):
        bind_operand(job, number, arrays[names[number]])
    return 0


cdef int bind_operand(Job *job, int number, cnp.ndarray array) except -1:
    cdef Operand *operand = &job.operands[number]
    cdef bint is_image = number == SRC and job.arithmetic.has_window
    cdef int own_dims = 5 if is_image else 2
    cdef int dim, batch_dims = job.arithmetic.batch_dims
    operand.view = View(
        cnp.PyArray_BYTES(array),
        stride_from_end(array, 1),
        stride_from_end(array, 0),
        type_of(array),
        cnp.PyArray_ISBYTESWAPPED(array),
    )
    for dim in range(batch_dims):
        operand.batch_strides[dim] = stride_from_end(array, own_dims + batch_dims - 1 - dim)
    if is_image:
        for dim in range(5):
            job.image_strides[dim] = stride_from_end(array, 4 - dim)
        # Gathering runs along the output positions, which are src's rows.
        operand.view.row, operand.view.col = emu_itemsize(operand.view.type), 0
    return 0


cdef inline Py_ssize_t stride_from_end(cnp.ndarray array, int position) noexcept:
    """Broadcasting is a zero stride."""
    cdef int dim = cnp.PyArray_NDIM(array) - 1 - position
    return cnp.PyArray_STRIDE(array, dim) if dim >= 0 and cnp.PyArray_DIM(array, dim) > 1 else 0


cdef int type_of(cnp.ndarray array) except -1:
    cdef int number = cnp.PyArray_TYPE(array)
    if number == cnp.NPY_FLOAT32:
        return EMU_F32
    if number == cnp.NPY_FLOAT16:
        return EMU_F16
    if number == BF16_TYPE_NUMBER:
        return EMU_BF16
    if number == cnp.NPY_INT32:
        return EMU_S32
    if number == cnp.NPY_INT8:
        return EMU_S8
    if number == cnp.NPY_UINT8:
        return EMU_U8
    raise TypeError(f"the engine cannot read {array.dtype}")


cdef void pair_terms_if_they_fit(Job *job) noexcept nogil:
    """An integer sum is the same in any order, so two 16-bit terms can go in one instruction."""
    cdef int side, zero_point
    if not sums_integers(job):
        return
    for side in range(2):
        zero_point = job.arithmetic.staging[side].zero_point
        if zero_point != NONE and (
            llabs(read_integer(job, &job.operands[zero_point].view)) > LARGEST_PAIRED_ZERO_POINT
        ):
            return
    job.chain = EMU_CHAIN_S16_PAIRS
