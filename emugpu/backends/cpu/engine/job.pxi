# A plan's arithmetic bound to arrays, and one thread's view of it.
#
# The engine computes out[row, lane] from a[row, k] and b[k, lane]. Usually a is src and b is the
# weights. When `swapped`, it computes the transposed product, which has the same bits.

cdef enum:
    MAX_BATCH_DIMS = 10
    MAX_OPERANDS = 48
    MAX_STEPS = 80
    NONE = -1  # in place of an operand's number
    KEEP = -2  # dropout's 0 or 1, in place of an operand's number
    SRC = 0
    WEIGHTS = 1
    DST = 2
    MAX_BLOCK_LANES = 1024
    BUFFER_WORDS = EMU_STRIP_ROWS * MAX_BLOCK_LANES
    BUFFERS = 4

ctypedef struct Step:
    int number, operand
    float alpha, beta
    bint reads_bits, in_first_block, in_later_blocks, only_in_last_block

ctypedef struct Staging:
    int operand, zero_point, scale

ctypedef struct Window:
    Py_ssize_t image[3]
    Py_ssize_t output[3]
    Py_ssize_t kernel[3]
    Py_ssize_t stride[3]
    Py_ssize_t padding[3]
    Py_ssize_t dilation[3]

ctypedef struct Arithmetic:
    int chain, operand_count, step_count, batch_dims, start, mask
    bint stores_bits, has_window
    Staging staging[2]  # of src, and of the weights
    Step steps[MAX_STEPS]
    Py_ssize_t batch_shape[MAX_BATCH_DIMS]
    Py_ssize_t result_rows, result_cols
    uint32_t seed, threshold
    Window window

ctypedef struct Operand:
    View view
    Py_ssize_t batch_strides[MAX_BATCH_DIMS]

ctypedef struct Job:
    const Arithmetic *arithmetic
    const Kernels *kernels
    int chain
    Operand operands[MAX_OPERANDS]
    Py_ssize_t image_strides[5]  # of a windowed src, along mb, ic, d, h and w

ctypedef struct Entry:
    # One batch entry, as one CPU thread sees it.
    const Job *job
    bint swapped
    Py_ssize_t batch
    View views[MAX_OPERANDS]
    emu_word *x  # outputs on their way through the steps
    emu_word *y  # a step's operand
    emu_word *unpaired
    char *gathered


cdef inline View oriented(View view, bint swapped) noexcept nogil:
    if swapped:
        view.row, view.col = view.col, view.row
    return view


cdef inline View moved(View view, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    view.data += row * view.row + col * view.col
    return view


cdef inline bint holds_words(const View *view, int type) noexcept nogil:
    """Whether the kernels can use the user's memory as it is."""
    return view.type == type and view.col == 4 and view.row % 4 == 0 and not view.byteswapped


cdef inline bint sums_integers(const Job *job) noexcept nogil:
    return job.arithmetic.chain == EMU_CHAIN_S32


cdef inline Py_ssize_t words_of(const Job *job, Py_ssize_t terms) noexcept nogil:
    return (terms + 1) // 2 if job.chain == EMU_CHAIN_S16_PAIRS else terms


cdef void open_entry(Entry *entry, const Job *job, bint swapped, emu_word *buffers) noexcept nogil:
    entry.job = job
    entry.swapped = swapped
    entry.batch = -1
    entry.x = buffers
    entry.y = buffers + BUFFER_WORDS
    entry.unpaired = buffers + 2 * BUFFER_WORDS
    entry.gathered = <char *>(buffers + 3 * BUFFER_WORDS)


cdef void seek_batch(Entry *entry, Py_ssize_t batch) noexcept nogil:
    cdef const Arithmetic *arithmetic = entry.job.arithmetic
    cdef int number, dim
    cdef Py_ssize_t index
    if batch == entry.batch:
        return
    entry.batch = batch
    for number in range(arithmetic.operand_count):
        entry.views[number] = oriented(entry.job.operands[number].view, entry.swapped)
    for dim in range(arithmetic.batch_dims - 1, -1, -1):
        index = batch % arithmetic.batch_shape[dim]
        batch //= arithmetic.batch_shape[dim]
        for number in range(arithmetic.operand_count):
            entry.views[number].data += index * entry.job.operands[number].batch_strides[dim]
