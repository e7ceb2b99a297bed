"""Computes a few rows of outputs that each have many partial sums, as in cuBLAS's GEMV kernels.

Packing b in the order of summation would take far longer than multiplying it. So for a block of
lanes, all the chains are computed first, in an order that suits b's layout, and then added up.

- BY_WHOLE_CHAINS reads a row-major b in place, one chain after another.
- BY_SWEEPS reads a column-major b in place, where k is dealt in turn. A vector holds the sums of
  consecutive chains of one output.
- BY_CHAIN_PANELS takes any b. It copies a small panel at a time, and continues every chain in it.
"""

from libc.string cimport memset

from .combine cimport combine_partial, init_sums
from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .macro_tile cimport program_of
from .native cimport (
    EMU_PANEL_LANES,
    EMU_SWEEP_ROWS,
    Addition,
    Block,
    ChainStrip,
    EMU_bf16,
    EMU_f16,
    EMU_f32,
    View,
    emu_itemsize,
    emu_word,
)
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    MOST_CHAIN_ROWS,
    NONE,
    Chains,
    CombineRule,
    Entry,
    Handover,
    Job,
    Program,
    ceil_div,
    is_word_matrix,
    round_up,
    side_of,
    subview,
    transposed_if,
)
from .schedule cimport (
    BY_CHAIN_PANELS,
    BY_SWEEPS,
    BY_WHOLE_CHAINS,
    Method,
    Schedule,
    thread_words,
    threads_for,
)


cdef enum:
    LANE_UNIT = 16  # a multiple of every vector
    SWEPT_WORDS = 4096  # of sums, which should stay in the L1 cache
    MOST_SWEPT_LANES = 256
    MOST_SUM_WORDS = 1 << 18
    MOST_STREAMED_LANES = 4096
    LONG_CHAIN = 64  # `macro_tile` is faster from here on, if the chains are contiguous
    LONG_CHAIN_BY_COLUMNS = 256

# The time to transpose a vector, relative to a sweep's time to read and multiply it.
cdef double TRANSPOSING_COST = 0.75
cdef double PANEL_COST = 2.4


cdef inline Py_ssize_t for_vectors(const Job *job, const Py_ssize_t *figures) noexcept nogil:
    """The one of three figures, for 4, 8 and 16 lanes, that applies."""
    return figures[job.kernels.vector_lanes // 8]


cdef bint prefers_sweeps(const Task *task, const View *b) noexcept nogil:
    """Whether sweeps fill enough of their vectors to beat panels, which may not fill theirs."""
    cdef const Program *program = program_of(task, 0)
    cdef Py_ssize_t rows = task.schedule.rows.size, lanes = task.schedule.lanes.size
    cdef bint has_runs = program.chains.has_runs
    if program.chains.sweeps == NULL or (has_runs and (rows > 1 or b.type != EMU_f32)):
        return False
    cdef double steps = for_vectors(task.job, program.chains.sweep_steps)
    cdef double vectors = ceil_div(lanes, task.job.kernels.vector_lanes)
    cdef double of_sweeps = (rows + TRANSPOSING_COST * has_runs) * steps * lanes
    return of_sweeps <= (rows + PANEL_COST) * vectors * program.summary.positions


cdef Method method_for(const Task *task, const View *b) noexcept nogil:
    if b.byteswapped or b.type not in (EMU_f32, EMU_f16, EMU_bf16):
        return BY_CHAIN_PANELS
    if b.row == emu_itemsize(b.type) and prefers_sweeps(task, b):
        return BY_SWEEPS
    return BY_WHOLE_CHAINS if b.col == emu_itemsize(b.type) else BY_CHAIN_PANELS


cdef inline Py_ssize_t odd_lines(Py_ssize_t words) noexcept nogil:
    """A pitch of an odd number of cache lines, so that rows fall into different sets."""
    return round_up(words, 16) | 16


cdef inline Py_ssize_t strip_rows(const Schedule *schedule) noexcept nogil:
    cdef Py_ssize_t rows = schedule.rows.size
    return min(rows, <Py_ssize_t>EMU_SWEEP_ROWS) if schedule.method == BY_SWEEPS else rows


cdef inline bint deals_runs(const Task *task) noexcept nogil:
    return task.schedule.method == BY_SWEEPS and program_of(task, 0).chains.has_runs


cdef bint schedule_chains(Task *task, int threads) noexcept nogil:
    """Set the task's schedule, or return False if `macro_tile` suits it better."""
    cdef const Program *program = program_of(task, 0)
    cdef const Chains *chains = &program.chains
    cdef Schedule *schedule = &task.schedule
    if not chains.count:
        return False
    cdef bint swapped = task.launch.m.size < task.launch.n.size
    cdef View a = transposed_if(task.job.operands[side_of(swapped, False)].view, swapped)
    cdef View b = transposed_if(task.job.operands[side_of(swapped, True)].view, swapped)
    memset(schedule, 0, sizeof(Schedule))
    schedule.swapped = swapped
    schedule.rows = task.launch.m if swapped else task.launch.n
    schedule.lanes = task.launch.n if swapped else task.launch.m
    if schedule.rows.size > MOST_CHAIN_ROWS or a.nibbles or b.nibbles:
        return False
    schedule.method = method_for(task, &b)
    cdef Py_ssize_t long_chain = LONG_CHAIN_BY_COLUMNS if schedule.method == BY_SWEEPS else LONG_CHAIN
    if program.summary.is_identity and program.summary.first_length >= long_chain:
        return False

    cdef Py_ssize_t k = program.summary.positions, lanes = schedule.lanes.size
    cdef Py_ssize_t batch = task.launch.batch, rows = schedule.rows.size
    schedule.threads = threads_for((0.2 + 0.07 * rows) * batch * lanes * k, threads)
    cdef Py_ssize_t parts = 1 if batch >= 4 * schedule.threads else schedule.threads
    schedule.macro_rows, schedule.macro_lanes = rows, round_up(ceil_div(lanes, parts), LANE_UNIT)
    schedule.threads = min(schedule.threads, batch * ceil_div(lanes, schedule.macro_lanes))
    cdef Py_ssize_t padding = for_vectors(task.job, chains.overhang)
    padding *= schedule.method == BY_SWEEPS
    schedule.packs_a = not is_word_matrix(&a, EMU_f32) or deals_runs(task)
    schedule.packs_a |= (padding > 0 or rows > 1) and lanes > 4
    schedule.a_pitch = odd_lines(k + padding)
    schedule.a_words = schedule.packs_a * rows * schedule.a_pitch
    if deals_runs(task):
        schedule.a_words += LANE_UNIT * for_vectors(task.job, chains.sweep_steps)
    cdef Py_ssize_t room = thread_words(task.job, schedule.threads) - BUFFERS * BUFFER_WORDS
    choose_block(schedule, chains, min(room // 2, <Py_ssize_t>MOST_SUM_WORDS))
    return schedule.a_words + schedule.b_words <= room


cdef void choose_block(Schedule *schedule, const Chains *chains, Py_ssize_t room) noexcept nogil:
    """Choose the lanes of a block. The area for b holds the slots, and then any sweeps' sums."""
    cdef Py_ssize_t rows = strip_rows(schedule), lanes = EMU_PANEL_LANES, rest = 0
    if schedule.method == BY_SWEEPS:
        lanes = min(SWEPT_WORDS // (chains.count * rows), <Py_ssize_t>MOST_SWEPT_LANES)
    elif schedule.method == BY_WHOLE_CHAINS:
        lanes = min(room // chains.slots, <Py_ssize_t>MOST_STREAMED_LANES) // rows
    lanes = max(lanes // LANE_UNIT, 1) * LANE_UNIT
    if schedule.method != BY_CHAIN_PANELS:
        lanes = ceil_div(schedule.macro_lanes, ceil_div(schedule.macro_lanes, lanes))
    schedule.block_lanes = round_up(lanes, LANE_UNIT)
    if schedule.method == BY_SWEEPS:
        rest = rows * schedule.block_lanes * odd_lines(chains.count + LANE_UNIT)
    schedule.b_words = slot_area(schedule, chains) + rest


cdef inline Py_ssize_t slot_area(const Schedule *schedule, const Chains *chains) noexcept nogil:
    return chains.slots * strip_rows(schedule) * (schedule.block_lanes + LANE_UNIT)


cdef Py_ssize_t sum_by_sweeps(const Entry *entry, ChainStrip strip, emu_word *swept) noexcept nogil:
    """Run the sweeps, and hand their sums over to the slots. Returns how many additions it ran."""
    cdef const Chains *chains = &entry.program.chains
    cdef bint is_lone = strip.lanes < entry.job.kernels.vector_lanes
    cdef Handover handover = chains.lone_handover if is_lone else chains.handover
    cdef Block to = Block(strip.sums, strip.rows * strip.pitch, handover.live, strip.lanes)
    cdef Block sums = Block(swept, odd_lines(chains.count + LANE_UNIT), strip.rows * strip.lanes, 0)
    cdef View view = View(<char *>swept, 4, 4 * sums.pitch, EMU_f32, False, False, False)
    cdef Py_ssize_t r, pitch = strip.pitch
    if strip.lanes % entry.job.kernels.vector_lanes:
        memset(to.data, 0, 4 * to.rows * to.pitch)
    strip.sums, strip.pitch = swept, sums.pitch
    entry.job.kernels.multiply_sweeps(&strip, chains.sweeps, chains.sweep_count)
    entry.job.kernels.add_along(&sums, chains.additions, handover.early)
    for r in range(strip.rows):
        entry.job.kernels.load(&view, &to, False)
        view.data += strip.lanes * view.col
        to.data += pitch
    return handover.early


cdef void add_up(
    const Entry *entry, Block slots, Py_ssize_t index, OutputTile tile
) noexcept nogil:
    """Run the additions from `index` on. `slots` is the first slot."""
    cdef const Addition *additions = entry.program.chains.additions
    cdef Py_ssize_t end, count = entry.program.chains.addition_count
    cdef Py_ssize_t words = slots.rows * slots.pitch
    cdef const CombineRule *rule
    cdef Block x = slots
    while index < count:
        end = index
        while end < count and additions[end].rule == NONE:
            end += 1
        entry.job.kernels.add_slots(slots.data, words, additions + index, end - index)
        if end == count:
            return
        rule, index = &entry.program.rules[additions[end].rule], end + 1
        if additions[end].addend == NONE:
            x.data = slots.data + additions[end].to * words
            init_sums(entry, rule, &x, tile)
        else:
            x.data = slots.data + additions[end].addend * words
            combine_partial(entry, rule, &x, slots.data + additions[end].to * words, NULL, NULL)


cdef Py_ssize_t padded_lanes(const Worker *worker, OutputTile tile, Py_ssize_t pitch) noexcept nogil:
    """How many of the tile's columns of b can be read past their end, since others follow them."""
    cdef const Schedule *schedule = &worker.task.schedule
    cdef Py_ssize_t overhang = for_vectors(worker.entry.job, worker.entry.program.chains.overhang)
    if not overhang:
        return tile.lanes
    if not schedule.packs_a or pitch <= 0:
        return 0
    cdef Py_ssize_t end = schedule.lanes.start + schedule.lanes.size - ceil_div(4 * overhang, pitch)
    return min(tile.lanes, end - tile.lane)


cdef void run_strip(Worker *worker, ChainStrip strip, OutputTile tile) noexcept nogil:
    cdef const Entry *entry = &worker.entry
    cdef const Chains *chains = &entry.program.chains
    cdef Method method = worker.task.schedule.method
    cdef emu_word *rest = worker.b + slot_area(&worker.task.schedule, chains)
    cdef Py_ssize_t added = 0, lanes = round_up(tile.lanes, entry.job.kernels.vector_lanes)
    strip.b = subview(entry.views[side_of(entry.swapped, True)], entry.start_k, tile.lane)
    strip.sums, strip.pitch = worker.b, odd_lines(lanes) if lanes > MOST_SWEPT_LANES else lanes
    strip.rows, strip.lanes = tile.rows, tile.lanes
    strip.k_indices, strip.first_k, strip.depth = chains.k_indices, 0, entry.program.summary.positions
    if method == BY_SWEEPS:
        strip.padded_lanes = padded_lanes(worker, tile, strip.b.col)
        added = sum_by_sweeps(entry, strip, rest)
    elif method == BY_WHOLE_CHAINS and lanes == tile.lanes:
        entry.job.kernels.multiply_pieces(&strip, chains.whole, chains.count)
    else:
        entry.job.kernels.multiply_panels(&strip, chains.by_panel, chains.panel_starts)
    cdef Block x = Block(worker.b, strip.pitch, tile.rows, lanes)
    add_up(entry, x, added, tile)
    x.data, x.cols = x.data + chains.result * x.rows * x.pitch, tile.lanes
    run_epilogue(entry, &x, tile.row, tile.lane, worker.last_block)


cdef bint run_chains(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile over all of the launch's k. Returns False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Chains *chains = &entry.program.chains
    cdef Py_ssize_t k = entry.program.summary.positions, vector = entry.job.kernels.vector_lanes
    cdef View given = subview(entry.views[side_of(entry.swapped, False)], tile.row, entry.start_k)
    cdef Block a = Block(<emu_word *>given.data, given.row // 4, tile.rows, k)
    cdef OutputTile part = tile
    cdef Py_ssize_t r
    cdef ChainStrip strip
    if schedule.packs_a:
        a.data, a.pitch = worker.a, schedule.a_pitch
        entry.job.kernels.load(&given, &a, False)
        for r in range(a.rows):
            memset(a.data + r * a.pitch + k, 0, 4 * (a.pitch - k))
    strip.dealt_a = worker.a
    if deals_runs(worker.task):
        strip.dealt_a += a.pitch
        entry.job.kernels.deal_runs(a.data, chains.sweeps, chains.sweep_count, a.data + a.pitch)
    while part.lane < tile.lane + tile.lanes:
        part.row, part.lanes = tile.row, min(schedule.block_lanes, tile.lane + tile.lanes - part.lane)
        if schedule.method == BY_WHOLE_CHAINS and part.lanes > vector:
            part.lanes -= part.lanes % vector
        while part.row < tile.row + tile.rows:
            part.rows = min(strip_rows(schedule), tile.row + tile.rows - part.row)
            strip.a, strip.a_pitch = a.data + (part.row - tile.row) * a.pitch, a.pitch
            run_strip(worker, strip, part)
            part.row += part.rows
        part.lane += part.lanes
        worker.work_since_clock += tile.rows * part.lanes * k
        if must_stop(&worker.task.interrupts, worker.is_caller, &worker.work_since_clock):
            return False
    return True
