"""One CPU thread's patch of outputs: pieces of k, blocks of lanes, and strips of rows."""

from .codes cimport decode
from .interrupts cimport must_stop
from .native cimport EMU_CHAIN_MATRIX, EMU_STRIP_ROWS, Kernels, Multiply, Strip, View
from .operands cimport open_entry
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    Panels,
    moved,
    panel_step,
    round_up,
    side_of,
    words_of,
)
from .staging cimport clear_spare_lanes, stage
from .summing cimport Factors, Piece, Sums, fetch_piece_scales, next_piece, sum_strip


cdef enum:
    AREAS = 7
    STAGED_AHEAD_BYTES = 2048
    SLICE_LANES = 128  # whole register tiles, whose short chains and joins stay in the cache


cdef void measure_areas(const Task *task, Py_ssize_t *words) noexcept nogil:
    """In the order of a worker's pointers."""
    cdef const Schedule *schedule = &task.schedule
    cdef bint has_exponents = task.job.chain == EMU_CHAIN_MATRIX
    words[0], words[1] = schedule.a_words, schedule.b_words
    words[2], words[3] = has_exponents * words[0] // 4, has_exponents * words[1] // 4
    words[4] = round_up(schedule.scaled_joins * schedule.patch_rows, 16)
    words[5] = round_up(schedule.scaled_joins * schedule.block_lanes, 16)
    words[6] = route_of(task, 0).outline.slots * schedule.slot_words


cdef Py_ssize_t scratch_words(const Task *task) noexcept nogil:
    cdef Py_ssize_t words[AREAS]
    cdef Py_ssize_t area, total = BUFFERS * BUFFER_WORDS
    measure_areas(task, words)
    for area in range(AREAS):
        total += words[area]
    return total


cdef void open_worker(Worker *worker, Task *task, bint is_caller, emu_word *scratch) noexcept nogil:
    cdef Py_ssize_t words[AREAS]
    measure_areas(task, words)
    worker.task, worker.is_caller, worker.work_since_clock = task, is_caller, 0
    open_entry(&worker.entry, task.job, task.schedule.swapped, scratch)
    enter_launch(worker, 0)
    worker.a = scratch + BUFFERS * BUFFER_WORDS
    worker.b = worker.a + words[0]
    worker.a_exponents = worker.b + words[1]
    worker.b_exponents = worker.a_exponents + words[2]
    worker.row_scales = worker.b_exponents + words[3]
    worker.lane_scales = worker.row_scales + words[4]
    worker.slots = worker.lane_scales + words[5]


cdef void supply_a(Worker *worker, Strip *strip, const Piece *piece, Patch patch) noexcept nogil:
    cdef const Entry *entry = &worker.entry
    cdef const Job *job = entry.job
    cdef Panels staged = Panels(worker.a, worker.task.schedule.a_pitch, 0, 0)
    cdef View a = entry.views[side_of(entry.swapped, False)]
    strip.rows, strip.depth = patch.rows, words_of(job, piece.end - piece.begin)
    if worker.task.schedule.stages_a:
        stage(entry, False, patch.row, piece.begin, patch.rows, piece.end - piece.begin, staged)
        strip.a, strip.a_pitch = staged.data, staged.pitch
    else:
        strip.a = <emu_word *>moved(a, patch.row, entry.start_k + piece.begin).data
        strip.a_pitch = a.row // 4
    if job.chain == EMU_CHAIN_MATRIX:
        strip.unit = job.arithmetic.unit
        if entry.swapped:
            strip.unit.least_a, strip.unit.least_b = strip.unit.least_b, strip.unit.least_a
        strip.tame = job.kernels.note_a(strip, worker.a_exponents)
        if job.arithmetic.settings.wider_factors:  # the fast kernels rely on the formats' limits
            strip.tame = False
    if worker.task.schedule.scaled_joins:
        fetch_piece_scales(entry, piece, False, patch, worker.row_scales, patch.rows)


cdef Multiply supply_b(
    Worker *worker, Strip *strip, const Piece *piece, Patch block
) noexcept nogil:
    """Returns the kernel that reads this b; NULL if that is the one for codes."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Kernels *kernels = entry.job.kernels
    cdef Py_ssize_t tile = kernels.tile_lanes
    strip.lanes = round_up(block.lanes, kernels.vector_lanes)
    strip.depth = words_of(entry.job, piece.end - piece.begin)
    cdef bint is_whole = block.lanes == strip.lanes
    cdef Panels panels = Panels(worker.b, min(tile, strip.lanes), tile, tile * strip.depth)
    cdef View b = entry.views[side_of(entry.swapped, True)]
    if schedule.keeps_b_flat and strip.lanes > tile:
        panels = Panels(worker.b, round_up(strip.lanes, 16) | 16, strip.lanes, 0)
    if schedule.scaled_joins:
        fetch_piece_scales(entry, piece, True, block, worker.lane_scales, strip.lanes)
    if is_whole and schedule.multiplies_codes:
        return NULL
    if is_whole and not schedule.stages_b:
        strip.b = <emu_word *>moved(b, entry.start_k + piece.begin, block.lane).data
        strip.b_pitch, strip.b_panel, strip.b_ahead = b.row // 4, tile, 4 * block.lanes
        if schedule.transposes_b:
            strip.b_pitch, strip.chains, strip.lacking = b.col // 4, 1, 0
            return kernels.multiply_transposed
        return kernels.multiply[entry.job.chain]

    if is_whole and schedule.decodes_b:
        decode(entry, piece.begin, piece.end, block.lane, block.lanes, panels)
    else:
        clear_spare_lanes(panels, strip.depth, block.lanes, kernels.vector_lanes)
        stage(entry, True, piece.begin, block.lane, piece.end - piece.begin, block.lanes, panels)
    strip.b, strip.b_pitch, strip.b_panel = panels.data, panels.pitch, panel_step(entry.job, panels)
    strip.exponents_panel = panels.apart // 4 if panels.apart else tile
    strip.b_ahead = STAGED_AHEAD_BYTES
    if entry.job.chain == EMU_CHAIN_MATRIX:
        strip.tame &= kernels.note_b(strip, worker.b_exponents)
    return kernels.multiply[entry.job.chain]


cdef bint run_block(
    Worker *worker, Strip *strip, const emu_word *a, const Piece *piece, Patch block,
    emu_word *slots,
) noexcept nogil:
    """Take a block through a piece, a strip of rows at a time. False if interrupted."""
    cdef Task *task = worker.task
    cdef Multiply multiply = supply_b(worker, strip, piece, block)
    cdef const emu_word *b = strip.b
    cdef Py_ssize_t lanes = strip.lanes, depth = strip.depth, r = 0, lane, panel
    cdef bint has_joins = worker.entry.route.outline.slots > 1
    cdef bint is_sliced = has_joins and task.schedule.stages_b and block.rows > 2
    cdef Py_ssize_t width = SLICE_LANES if is_sliced else lanes
    cdef Sums sums = Sums(NULL, lanes, task.schedule.slot_words, NULL, NULL, block.rows, lanes)
    cdef Factors factors = Factors(NULL, NULL, NULL, NULL)
    cdef Patch part
    while r < block.rows:
        part.row = block.row + r
        part.rows = strip.rows = min(<Py_ssize_t>EMU_STRIP_ROWS, block.rows - r)
        lane = 0
        while lane < lanes:
            part.lane, part.lanes = block.lane + lane, min(width, block.lanes - lane)
            strip.lanes = min(width, lanes - lane)
            panel = lane // task.job.kernels.tile_lanes if lane else 0
            factors.a, factors.b = a + r * strip.a_pitch, b + panel * strip.b_panel
            if task.job.chain == EMU_CHAIN_MATRIX:
                factors.a_exponents = worker.a_exponents + r * strip.a_pitch // 4
                factors.b_exponents = worker.b_exponents + panel * strip.exponents_panel
            sums.slots = slots + (r * lanes + lane if task.schedule.pauses else 0)
            sums.row_scales, sums.lane_scales = worker.row_scales + r, worker.lane_scales + lane
            sum_strip(
                &worker.entry, multiply, strip, &factors, piece, &sums, &part, worker.last_block
            )
            lane += width
        worker.work_since_clock += part.rows * lanes * (depth + 16)
        if must_stop(&task.watch, worker.is_caller, &worker.work_since_clock):
            return False
        r += part.rows
    return True


cdef Py_ssize_t lanes_of_block(
    const Worker *worker, Py_ssize_t lane, Py_ssize_t left
) noexcept nogil:
    """The kernels that read b where it lies take whole vectors, from whole bytes."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef Py_ssize_t lanes = min(schedule.block_lanes, left), vector = entry.job.kernels.vector_lanes
    if schedule.decodes_b and moved(entry.views[side_of(entry.swapped, True)], 0, lane).odd:
        return 1
    if (schedule.decodes_b or not schedule.stages_b) and lanes > vector:
        return lanes - lanes % vector
    return lanes


cdef bint run_patch(Worker *worker, Patch patch) noexcept nogil:
    """Take a patch through all of the launch's k. False if interrupted."""
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Route *route = worker.entry.route
    cdef Piece piece = Piece(0, 0, 0, 0)
    cdef Patch block = patch
    cdef Strip strip
    cdef emu_word *slots
    cdef const emu_word *a
    cdef bint a_is_tame
    strip.b, strip.b_panel, strip.tame = NULL, 0, False
    while piece.end_op < route.outline.op_count or piece.end < route.outline.positions:
        piece = next_piece(route, piece, schedule.piece)
        supply_a(worker, &strip, &piece, patch)
        a, a_is_tame = strip.a, strip.tame
        block.lane, slots = patch.lane, worker.slots
        while block.lane < patch.lane + patch.lanes:
            block.lanes = lanes_of_block(worker, block.lane, patch.lane + patch.lanes - block.lane)
            strip.tame = a_is_tame
            if not run_block(worker, &strip, a, &piece, block, slots):
                return False
            block.lane += block.lanes
            if schedule.pauses:
                slots += patch.rows * round_up(block.lanes, worker.task.job.kernels.vector_lanes)
    return True
