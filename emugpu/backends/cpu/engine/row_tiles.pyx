"""Runs the instructions of one pass on one tile: loads, steps, a reduction's dealing and stores."""

from libc.stdint cimport int16_t, int64_t, uint16_t
from libc.string cimport memcpy

from .native cimport EMU_bf16, EMU_f16, EMU_f32, Block, View, emu_word
from .row_records cimport (
    APPLY,
    CONSTANT,
    IN_BLOCK,
    IN_TILE,
    LOAD,
    LOADED,
    LOOK_UP,
    PER_COLUMN,
    REDUCE,
    S16,
    S64,
    STORE,
    STORE_DIVIDED,
    Instruction,
    Layout,
    Location,
    Operand,
    Scaled,
    Value,
)
from .row_reductions cimport deal_tile


cdef enum:
    WIDE = 32  # A line of so many words is worth a call of its own.


cdef inline Value value_at(const Worker *worker, Location at, const Tile *tile) noexcept nogil:
    if at.storage == IN_TILE:
        return Value(worker.tiles + at.offset, tile.width, False)
    if at.storage == LOADED:
        return worker.loaded[at.operand]
    if at.storage == CONSTANT:
        return Value(<emu_word *>worker.program.constants + at.offset, 0, True)
    cdef emu_word *words = worker.block + at.offset
    if at.storage == PER_COLUMN:
        return Value(words + tile.column, 0, False)
    if at.storage != IN_BLOCK:
        return Value(words, 0, False) if tile.across else Value(words + tile.row, 1, True)
    if tile.across:
        return Value(words + tile.column * tile.width, tile.width, False)
    # A tile of several lines has whole rows here.
    return Value(words + tile.row * worker.program.layout.columns + tile.column, tile.width, False)


cdef inline Py_ssize_t find_segment(
    const Worker *worker, int number, const Tile *tile, Py_ssize_t done, View *view
) noexcept nogil:
    """Describe an operand's next evenly spaced columns, after `done`, and return their count."""
    cdef const Layout *layout = &worker.program.layout
    cdef const Operand *operand = &worker.program.operands[number]
    cdef Py_ssize_t address = worker.addresses[number] + tile.row * operand.row_stride
    cdef Py_ssize_t index = tile.column + done, count = tile.columns - done, dim
    cdef Py_ssize_t step = operand.column_strides[0]
    if layout.column_dims > 1:
        count = min(count, layout.column_sizes[0] - index % layout.column_sizes[0])
    for dim in range(layout.column_dims - 1):
        address += index % layout.column_sizes[dim] * operand.column_strides[dim]
        index //= layout.column_sizes[dim]
    address += index * operand.column_strides[layout.column_dims - 1]
    view[0] = View(<char *>address, operand.row_stride, step, operand.type, False, False, False)
    if tile.across:
        view.row, view.col = step, operand.row_stride
    return count


cdef inline Block segment_of(
    Value value, const Tile *tile, Py_ssize_t done, Py_ssize_t count
) noexcept nogil:
    if tile.across:
        return Block(value.words + done * value.pitch, value.pitch, count, tile.width)
    return Block(value.words + done, value.pitch, tile.lines, count)


cdef inline float convert(const char *address, int type) noexcept nogil:
    cdef int16_t short_integer
    cdef int64_t integer
    cdef double real
    if type == S16:
        memcpy(&short_integer, address, 2)
        return <float>short_integer
    memcpy(&integer, address, 8)
    memcpy(&real, address, 8)
    return <float>integer if type == S64 else <float>real


cdef void load_block(const Worker *worker, int number, const View *view, Block to) noexcept nogil:
    cdef int type = worker.program.operands[number].type
    cdef Py_ssize_t row, col
    if view.row == view.col * to.cols and to.pitch == to.cols:
        to.rows, to.cols = 1, to.rows * to.cols
    if type in (EMU_f16, EMU_bf16) and view.col == 2 and to.cols >= 16:
        worker.row_kernels.load_halves(view, &to)
        return
    if type >= 0:
        worker.kernels.load(view, &to, False)
        return
    for row in range(to.rows):
        for col in range(to.cols):
            to.data[row * to.pitch + col] = convert(
                view.data + row * view.row + col * view.col, type
            )


cdef Value load(const Worker *worker, int number, emu_word *words, const Tile *tile) noexcept nogil:
    """Read f32 in place, and what is broadcast only once, unless the lines are too short."""
    cdef View view
    cdef Value value = Value(words, tile.width, False)
    cdef Py_ssize_t done = 0, count = find_segment(worker, number, tile, 0, &view)
    cdef bint by_lines = tile.width >= WIDE or tile.lines == 1
    if count == tile.columns:
        if view.type == EMU_f32 and view.col == 4 and (by_lines or view.row == 4 * tile.width):
            return Value(<emu_word *>view.data, view.row // 4, False)
        if view.col == 0 and (by_lines or view.row == 0):
            view.col = view.row
            load_block(worker, number, &view, Block(words, 0, 1, tile.lines if view.row else 1))
            return Value(words, view.row != 0, True)
        if view.row == 0 and by_lines:
            load_block(worker, number, &view, Block(words, 0, 1, tile.width))
            return Value(words, 0, False)
    while True:
        load_block(worker, number, &view, segment_of(value, tile, done, count))
        done += count
        if done == tile.columns:
            return value
        count = find_segment(worker, number, tile, done, &view)


cdef void store(const Worker *worker, int number, Value value, const Tile *tile) noexcept nogil:
    cdef View view
    cdef Block block
    cdef Py_ssize_t done = 0, count
    while done < tile.columns:
        count = find_segment(worker, number, tile, done, &view)
        block = segment_of(value, tile, done, count)
        if block.pitch == block.cols and view.row == view.col * block.cols:
            block.rows, block.cols = 1, block.rows * block.cols
        worker.row_kernels.store(&block, &view)
        done += count


cdef void look_up(const Worker *worker, const Tile *tile) noexcept nogil:
    """The whole of a tabulated plan, from operand 1 to operand 0."""
    cdef const uint16_t *table = worker.program.table
    cdef View to, source
    cdef Py_ssize_t line, index, width = tile.width
    cdef uint16_t key
    find_segment(worker, 0, tile, 0, &to)
    find_segment(worker, 1, tile, 0, &source)
    cdef Py_ssize_t to_step = to.col, source_step = source.col
    cdef char *results
    cdef const char *keys
    for line in range(tile.lines):
        results, keys = to.data + line * to.row, source.data + line * source.row
        for index in range(width):
            memcpy(&key, keys + index * source_step, 2)
            memcpy(results + index * to_step, &table[key], 2)


cdef void apply(const Worker *worker, const Instruction *step, const Tile *tile) noexcept nogil:
    cdef Value x[3]
    cdef emu_word *to = value_at(worker, step.to, tile).words
    cdef int which, broadcast = 0
    cdef bint is_dense = True
    x[1] = x[2] = Value(to, 0, False)
    for which in range(step.source_count):
        x[which] = value_at(worker, step.sources[which], tile)
        broadcast |= x[which].is_broadcast << which
        is_dense &= x[which].pitch == (0 if x[which].is_broadcast else tile.width)
    cdef Py_ssize_t line, count = tile.width * (tile.lines if is_dense else 1)
    for line in range(1 if is_dense else tile.lines):
        worker.step(
            step.number,
            to + line * tile.width,
            x[0].words + line * x[0].pitch,
            x[1].words + line * x[1].pitch,
            x[2].words + line * x[2].pitch,
            broadcast,
            count,
            worker.program.mufu,
        )


cdef inline Value expanded(const Worker *worker, Location at, const Tile *tile) noexcept nogil:
    """A register with a word for each element."""
    cdef Value value = value_at(worker, at, tile)
    cdef Py_ssize_t line, index
    if not value.is_broadcast:
        return value
    for line in range(tile.lines):
        for index in range(tile.width):
            worker.tiles[line * tile.width + index] = value.words[line * value.pitch]
    return Value(worker.tiles, tile.width, False)


cdef void store_scaled(
    const Worker *worker, const Instruction *step, const Tile *tile
) noexcept nogil:
    """Its sources are x, shift, scale, weight and bias. The output's lines are contiguous."""
    cdef Value x = expanded(worker, step.sources[0], tile)
    cdef Value shift = value_at(worker, step.sources[1], tile)
    cdef Value scale = value_at(worker, step.sources[2], tile)
    cdef Value weight = value_at(worker, step.sources[3], tile)
    cdef Value bias = value_at(worker, step.sources[4], tile)
    cdef Scaled words
    cdef View to
    cdef Py_ssize_t line
    find_segment(worker, step.number, tile, 0, &to)
    words.count, words.divides = tile.width, step.code == STORE_DIVIDED
    words.weight_step, words.bias_step = not weight.is_broadcast, not bias.is_broadcast
    for line in range(tile.lines):
        words.x = x.words + line * x.pitch
        words.shift, words.scale = shift.words[line * shift.pitch], scale.words[line * scale.pitch]
        words.weight = weight.words + line * weight.pitch
        words.bias = bias.words + line * bias.pitch
        worker.row_kernels.store_scaled(&words, to.data + line * to.row, to.type)


cdef void run_tile(Worker *worker, const Pass *instructions, const Tile *tile) noexcept nogil:
    cdef const Instruction *step
    cdef int index
    for index in range(instructions.begin, instructions.end):
        step = &worker.program.instructions[index]
        if step.code == APPLY:
            apply(worker, step, tile)
        elif step.code == LOAD:
            worker.loaded[step.number] = load(
                worker, step.number, worker.tiles + step.to.offset, tile
            )
        elif step.code == STORE:
            store(worker, step.number, expanded(worker, step.sources[0], tile), tile)
        elif step.code == REDUCE:
            deal_tile(
                worker,
                &worker.program.reductions[step.number],
                tile,
                expanded(worker, step.sources[0], tile),
            )
        elif step.code == LOOK_UP:
            look_up(worker, tile)
        else:
            store_scaled(worker, step, tile)
