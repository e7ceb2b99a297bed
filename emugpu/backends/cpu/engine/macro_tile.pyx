"""The loops around the micro-kernel, for one thread's macro-tile of outputs.

Outermost first, they run over k panels (packing a), blocks of lanes (packing b) and strips of rows.
"""

from .dequantize cimport pack_quantized
from .interrupts cimport must_stop
from .native cimport EMU_DOT_MATRIX, EMU_STRIP_ROWS, Kernels, Multiply, Strip, View
from .operands cimport init_entry
from .packing cimport clear_spare_lanes, pack
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    Panels,
    panel_step,
    round_up,
    side_of,
    subview,
    words_of,
)
from .reduction cimport (
    KPanel,
    StripInputs,
    StripSums,
    load_panel_scales,
    next_k_panel,
    reduce_strip,
)


cdef enum:
    AREAS = 8
    PACKED_PREFETCH_BYTES = 2048
    SLICE_LANES = 128  # a multiple of every register tile, narrow enough to keep all slots cached


cdef void measure_areas(const Task *task, Py_ssize_t *words) noexcept nogil:
    """The size in words of each scratch area, in the order of the pointers in `Worker`."""
    cdef const Schedule *schedule = &task.schedule
    cdef bint has_exponents = task.job.dot_kind == EMU_DOT_MATRIX
    words[0], words[1] = schedule.a_words, schedule.b_words
    words[2], words[3] = has_exponents * words[0] // 4, has_exponents * words[1] // 4
    words[4] = round_up(schedule.scaled_combines * schedule.macro_rows, 16)
    words[5] = round_up(schedule.scaled_combines * schedule.block_lanes, 16)
    words[6] = program_of(task, 0).summary.slots * schedule.slot_words
    words[7] = schedule.pair_words


cdef Py_ssize_t scratch_words(const Task *task) noexcept nogil:
    cdef Py_ssize_t words[AREAS]
    cdef Py_ssize_t area, total = BUFFERS * BUFFER_WORDS
    measure_areas(task, words)
    for area in range(AREAS):
        total += words[area]
    return total


cdef void init_worker(Worker *worker, Task *task, bint is_caller, emu_word *scratch) noexcept nogil:
    cdef Py_ssize_t words[AREAS]
    measure_areas(task, words)
    worker.task, worker.is_caller, worker.work_since_clock = task, is_caller, 0
    init_entry(&worker.entry, task.job, task.schedule.swapped, scratch)
    enter_launch(worker, 0)
    worker.partial, worker.backoff = PartialSums(NULL, 0, 0), Backoff(0, 0, 0)
    worker.a = scratch + BUFFERS * BUFFER_WORDS
    worker.b = worker.a + words[0]
    worker.a_exponents = worker.b + words[1]
    worker.b_exponents = worker.a_exponents + words[2]
    worker.row_scales = worker.b_exponents + words[3]
    worker.lane_scales = worker.row_scales + words[4]
    worker.slots = worker.lane_scales + words[5]
    worker.pairs = worker.slots + words[6]


cdef void prepare_a(
    Worker *worker, Strip *strip, const KPanel *panel, OutputTile tile
) noexcept nogil:
    """Pack a k panel of a if needed, point `strip` at it, and load its exponents and scales."""
    cdef const Entry *entry = &worker.entry
    cdef const Job *job = entry.job
    cdef Panels packed_a = Panels(worker.a, worker.task.schedule.a_pitch, 0, 0)
    cdef View a = entry.views[side_of(entry.swapped, False)]
    strip.rows, strip.depth = tile.rows, words_of(job, panel.end - panel.begin)
    if worker.task.schedule.packs_a:
        pack(entry, False, tile.row, panel.begin, tile.rows, panel.end - panel.begin, packed_a)
        strip.a, strip.a_pitch = packed_a.data, packed_a.pitch
    else:
        strip.a = <emu_word *>subview(a, tile.row, entry.start_k + panel.begin).data
        strip.a_pitch = a.row // 4
    if job.dot_kind == EMU_DOT_MATRIX:
        strip.unit = job.arithmetic.unit
        if entry.swapped:
            strip.unit.least_a, strip.unit.least_b = strip.unit.least_b, strip.unit.least_a
        strip.in_fast_range = job.kernels.scan_exponents_a(strip, worker.a_exponents)
        if job.arithmetic.settings.wider_operands:  # the fast kernels assume the formats' ranges
            strip.in_fast_range = False
    if worker.task.schedule.scaled_combines:
        load_panel_scales(entry, panel, False, tile, worker.row_scales, tile.rows)


cdef Multiply prepare_b(
    Worker *worker, Strip *strip, const KPanel *panel, OutputTile block
) noexcept nogil:
    """Pack a block of b if needed, and point `strip` at it. Returns the micro-kernel that reads it,
    or NULL for the quantized GEMV."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Kernels *kernels = entry.job.kernels
    cdef Py_ssize_t tile_lanes = kernels.tile_lanes
    strip.lanes = round_up(block.lanes, kernels.vector_lanes)
    strip.depth = words_of(entry.job, panel.end - panel.begin)
    cdef bint is_whole = block.lanes == strip.lanes
    cdef Panels panels = Panels(
        worker.b, min(tile_lanes, strip.lanes), tile_lanes, tile_lanes * strip.depth
    )
    cdef View b = entry.views[side_of(entry.swapped, True)]
    if schedule.keeps_b_flat and strip.lanes > tile_lanes:
        panels = Panels(worker.b, round_up(strip.lanes, 16) | 16, strip.lanes, 0)
    if schedule.scaled_combines:
        load_panel_scales(entry, panel, True, block, worker.lane_scales, strip.lanes)
    if is_whole and schedule.is_quantized_gemv:
        return NULL
    if is_whole and not schedule.packs_b:
        strip.b = <emu_word *>subview(b, entry.start_k + panel.begin, block.lane).data
        strip.b_pitch, strip.b_panel, strip.b_ahead = b.row // 4, tile_lanes, 4 * block.lanes
        if schedule.transposes_b:
            strip.b_pitch, strip.k_blocks, strip.shortfall = b.col // 4, 1, 0
            return kernels.multiply_transposed
        return kernels.multiply[entry.job.dot_kind]

    if is_whole and schedule.dequantizes_b:
        pack_quantized(entry, panel.begin, panel.end, block.lane, block.lanes, panels)
    else:
        clear_spare_lanes(panels, strip.depth, block.lanes, kernels.vector_lanes)
        pack(entry, True, panel.begin, block.lane, panel.end - panel.begin, block.lanes, panels)
    strip.b, strip.b_pitch, strip.b_panel = panels.data, panels.pitch, panel_step(entry.job, panels)
    strip.exponents_panel = panels.stride // 4 if panels.stride else tile_lanes
    strip.b_ahead = PACKED_PREFETCH_BYTES
    if entry.job.dot_kind == EMU_DOT_MATRIX:
        strip.in_fast_range &= kernels.scan_exponents_b(strip, worker.b_exponents)
    return kernels.multiply[entry.job.dot_kind]


cdef bint run_block(
    Worker *worker, Strip *strip, const emu_word *a, const KPanel *panel, OutputTile block,
    emu_word *slots,
) noexcept nogil:
    """Accumulate one k panel for a block of lanes, strip by strip. Returns False if interrupted."""
    cdef Task *task = worker.task
    cdef Multiply multiply = prepare_b(worker, strip, panel, block)
    cdef const emu_word *b = strip.b
    cdef Py_ssize_t lanes = strip.lanes, depth = strip.depth, r = 0, lane, micro_panel
    cdef bint has_combines = worker.entry.program.summary.slots > 1
    cdef bint is_sliced = has_combines and task.schedule.packs_b and block.rows > 2
    cdef Py_ssize_t width = SLICE_LANES if is_sliced else lanes
    cdef const PartialSums *partial = &worker.partial
    cdef StripSums sums = StripSums(
        NULL, lanes, task.schedule.slot_words, NULL, NULL, block.rows, lanes, NULL, partial.pitch
    )
    cdef StripInputs inputs = StripInputs(NULL, NULL, NULL, NULL)
    cdef OutputTile part
    while r < block.rows:
        part.row = block.row + r
        part.rows = strip.rows = min(<Py_ssize_t>EMU_STRIP_ROWS, block.rows - r)
        lane = 0
        while lane < lanes:
            part.lane, part.lanes = block.lane + lane, min(width, block.lanes - lane)
            strip.lanes = min(width, lanes - lane)
            micro_panel = lane // task.job.kernels.tile_lanes if lane else 0
            inputs.a, inputs.b = a + r * strip.a_pitch, b + micro_panel * strip.b_panel
            if task.job.dot_kind == EMU_DOT_MATRIX:
                inputs.a_exponents = worker.a_exponents + r * strip.a_pitch // 4
                inputs.b_exponents = worker.b_exponents + micro_panel * strip.exponents_panel
            sums.slots = slots + (r * lanes + lane if task.schedule.saves_sums else 0)
            sums.row_scales, sums.lane_scales = worker.row_scales + r, worker.lane_scales + lane
            if partial.data != NULL:
                sums.partial = partial.data + r * partial.pitch + part.lane - partial.lane
            reduce_strip(
                &worker.entry, multiply, strip, &inputs, panel, &sums, &part, worker.last_block
            )
            lane += width
        worker.work_since_clock += part.rows * lanes * (depth + 16)
        if must_stop(&task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
        r += part.rows
    return True


cdef Py_ssize_t lanes_of_block(
    const Worker *worker, Py_ssize_t lane, Py_ssize_t left
) noexcept nogil:
    """The width of the next block. Kernels that read b in place need whole vectors that start on a
    byte boundary, so any other lanes get a block of their own."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef Py_ssize_t lanes = min(schedule.block_lanes, left), vector = entry.job.kernels.vector_lanes
    if schedule.dequantizes_b and subview(entry.views[side_of(entry.swapped, True)], 0, lane).odd:
        return 1
    if (schedule.dequantizes_b or not schedule.packs_b) and lanes > vector:
        return lanes - lanes % vector
    return lanes


cdef bint run_macro_tile(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile over all of the program's k. Returns False if interrupted."""
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Program *program = worker.entry.program
    cdef KPanel panel = KPanel(0, 0, program.ops.begin, program.ops.begin)
    cdef OutputTile block = tile
    cdef Strip strip
    cdef emu_word *slots
    cdef const emu_word *a
    cdef bint a_in_fast_range
    strip.b, strip.b_panel, strip.in_fast_range = NULL, 0, False
    while panel.end_op < program.summary.op_count or panel.end < program.summary.positions:
        panel = next_k_panel(program, panel, schedule.panel_depth)
        prepare_a(worker, &strip, &panel, tile)
        a, a_in_fast_range = strip.a, strip.in_fast_range
        block.lane, slots = tile.lane, worker.slots
        while block.lane < tile.lane + tile.lanes:
            block.lanes = lanes_of_block(worker, block.lane, tile.lane + tile.lanes - block.lane)
            strip.in_fast_range = a_in_fast_range
            if not run_block(worker, &strip, a, &panel, block, slots):
                return False
            block.lane += block.lanes
            if schedule.saves_sums:
                slots += tile.rows * round_up(block.lanes, worker.task.job.kernels.vector_lanes)
    return True
