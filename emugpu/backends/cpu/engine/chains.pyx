"""Computes a few rows of outputs that each have many partial sums, as in cuBLAS's GEMV kernels.

Packing b in the order of summation would take far longer than multiplying it. So for a block of
lanes, all the chains are computed first, in an order that suits b's layout, and then added up.

- BY_WHOLE_CHAINS reads a row-major b in place, one chain after another.
- BY_SWEEPS reads a column-major b in place, where k is dealt singly. A vector holds the sums of
  consecutive chains of one output.
- BY_CHAIN_PANELS takes any b. It copies a small panel at a time, and continues every chain in it.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

from .combine cimport combine_partial, init_sums
from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .macro_tile cimport program_of
from .native cimport (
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
    CHAIN_PANEL_DEPTH,
    MOST_CHAIN_ROWS,
    NONE,
    Chains,
    CombineRule,
    Entry,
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
    PANEL_LANES = 32
    PANEL_WORDS = CHAIN_PANEL_DEPTH * PANEL_LANES
    SWEPT_WORDS = 4096  # of sums, which should stay in the L1 cache
    MOST_SWEPT_LANES = 256
    MOST_SUM_WORDS = 1 << 18
    MOST_STREAMED_LANES = 4096
    STREAMED_ROWS = 8
    LONG_CHAIN = 64


cdef Method method_for(const Job *job, const Chains *chains, const View *b) noexcept nogil:
    if b.byteswapped or b.type not in (EMU_f32, EMU_f16, EMU_bf16):
        return BY_CHAIN_PANELS
    if b.row == emu_itemsize(b.type) and chains.narrowest_sweep >= job.kernels.vector_lanes:
        return BY_SWEEPS
    return BY_WHOLE_CHAINS if b.col == emu_itemsize(b.type) else BY_CHAIN_PANELS


cdef inline Py_ssize_t odd_lines(Py_ssize_t words) noexcept nogil:
    """A pitch of an odd number of cache lines, so that rows fall into different sets."""
    return round_up(words, 16) | 16


cdef inline Py_ssize_t strip_rows(const Schedule *schedule) noexcept nogil:
    cdef Py_ssize_t rows = schedule.rows.size
    return min(rows, <Py_ssize_t>EMU_SWEEP_ROWS) if schedule.method == BY_SWEEPS else rows


cdef bint schedule_chains(Task *task, int threads) noexcept nogil:
    """Set the task's schedule, or return False if `macro_tile` suits it better."""
    cdef const Program *program = program_of(task, 0)
    cdef const Chains *chains = &program.chains
    cdef Schedule *schedule = &task.schedule
    if not chains.count:
        return False
    if program.summary.is_identity and program.summary.first_length >= LONG_CHAIN:
        return False
    cdef bint swapped = task.launch.m.size < task.launch.n.size
    cdef View a = transposed_if(task.job.operands[side_of(swapped, False)].view, swapped)
    cdef View b = transposed_if(task.job.operands[side_of(swapped, True)].view, swapped)
    memset(schedule, 0, sizeof(Schedule))
    schedule.swapped, schedule.method = swapped, method_for(task.job, chains, &b)
    schedule.rows = task.launch.m if swapped else task.launch.n
    schedule.lanes = task.launch.n if swapped else task.launch.m
    if schedule.rows.size > MOST_CHAIN_ROWS or a.nibbles or b.nibbles:
        return False

    cdef Py_ssize_t k = program.summary.positions, lanes = schedule.lanes.size
    cdef Py_ssize_t batch = task.launch.batch, rows = schedule.rows.size
    schedule.threads = threads_for((0.2 + 0.07 * rows) * batch * lanes * k, threads)
    cdef Py_ssize_t parts = 1 if batch >= 4 * schedule.threads else schedule.threads
    schedule.macro_rows, schedule.macro_lanes = rows, round_up(ceil_div(lanes, parts), LANE_UNIT)
    schedule.threads = min(schedule.threads, batch * ceil_div(lanes, schedule.macro_lanes))
    schedule.packs_a, schedule.a_pitch = not is_word_matrix(&a, EMU_f32), odd_lines(k)
    schedule.a_words = schedule.packs_a * rows * schedule.a_pitch
    cdef Py_ssize_t room = thread_words(task.job, schedule.threads) - BUFFERS * BUFFER_WORDS
    choose_block(schedule, chains, min(room // 2, <Py_ssize_t>MOST_SUM_WORDS))
    return schedule.a_words + schedule.b_words <= room


cdef void choose_block(Schedule *schedule, const Chains *chains, Py_ssize_t room) noexcept nogil:
    """Choose the lanes of a block. The area for b holds the slots, and then a panel or the sums of
    the sweeps."""
    cdef Py_ssize_t rows = strip_rows(schedule), lanes = PANEL_LANES, rest = PANEL_WORDS
    if schedule.method == BY_SWEEPS:
        lanes = min(SWEPT_WORDS // (chains.count * rows), <Py_ssize_t>MOST_SWEPT_LANES)
    elif schedule.method == BY_WHOLE_CHAINS:
        lanes = min(room // chains.slots, <Py_ssize_t>MOST_STREAMED_LANES) // rows
    lanes = max(lanes // LANE_UNIT, 1) * LANE_UNIT
    lanes = ceil_div(schedule.macro_lanes, ceil_div(schedule.macro_lanes, lanes))
    schedule.block_lanes = round_up(lanes, LANE_UNIT)
    if schedule.method == BY_SWEEPS:
        rest = rows * schedule.block_lanes * odd_lines(chains.count)
    schedule.b_words = slot_area(schedule, chains) + rest


cdef inline Py_ssize_t slot_area(const Schedule *schedule, const Chains *chains) noexcept nogil:
    return chains.slots * strip_rows(schedule) * (schedule.block_lanes + LANE_UNIT)


cdef void sum_by_panels(const Entry *entry, ChainStrip strip, emu_word *panel) noexcept nogil:
    cdef const Chains *chains = &entry.program.chains
    cdef const int32_t *starts = chains.panel_starts
    cdef Block to = Block(panel, PANEL_LANES, 0, strip.lanes)
    cdef View b = strip.b, part
    strip.lanes = round_up(strip.lanes, entry.job.kernels.vector_lanes)
    if strip.lanes > to.cols:  # Stale data could be slow subnormals.
        memset(panel, 0, 4 * PANEL_WORDS)
    strip.b = View(<char *>panel, 4 * PANEL_LANES, 4, EMU_f32, False, False, False)
    strip.depth = 0
    while strip.first_k < entry.program.summary.positions:
        to.rows = min(entry.program.summary.positions - strip.first_k, CHAIN_PANEL_DEPTH)
        part = subview(b, strip.first_k, 0)
        entry.job.kernels.load(&part, &to, False)
        entry.job.kernels.multiply_pieces(
            &strip, chains.by_panel + starts[0], starts[1] - starts[0]
        )
        strip.first_k += CHAIN_PANEL_DEPTH
        starts += 1


cdef void sum_by_sweeps(const Entry *entry, ChainStrip strip, emu_word *swept) noexcept nogil:
    """Run the sweeps and the early additions, and transpose what is left into the slots."""
    cdef const Chains *chains = &entry.program.chains
    cdef Block to = Block(strip.sums, strip.rows * strip.pitch, chains.live, strip.lanes)
    cdef Block sums = Block(swept, odd_lines(chains.count), strip.rows * strip.lanes, chains.count)
    cdef View view = View(<char *>swept, 4, 4 * sums.pitch, EMU_f32, False, False, False)
    cdef Py_ssize_t r, pitch = strip.pitch
    if strip.lanes % entry.job.kernels.vector_lanes:
        memset(to.data, 0, 4 * to.rows * to.pitch)
    strip.sums, strip.pitch = swept, sums.pitch
    entry.job.kernels.multiply_sweeps(&strip, chains.sweeps, chains.sweep_count)
    entry.job.kernels.add_along(&sums, chains.additions, chains.early)
    for r in range(strip.rows):
        entry.job.kernels.load(&view, &to, False)
        view.data += strip.lanes * view.col
        to.data += pitch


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


cdef void run_strip(Worker *worker, ChainStrip strip, OutputTile tile) noexcept nogil:
    cdef const Entry *entry = &worker.entry
    cdef const Chains *chains = &entry.program.chains
    cdef Method method = worker.task.schedule.method
    cdef emu_word *rest = worker.b + slot_area(&worker.task.schedule, chains)
    cdef Py_ssize_t lanes = round_up(tile.lanes, entry.job.kernels.vector_lanes)
    strip.b = subview(entry.views[side_of(entry.swapped, True)], entry.start_k, tile.lane)
    strip.sums, strip.pitch = worker.b, odd_lines(lanes) if lanes > MOST_SWEPT_LANES else lanes
    strip.rows, strip.lanes = tile.rows, tile.lanes
    strip.k_indices, strip.first_k, strip.depth = chains.k_indices, 0, STREAMED_ROWS
    if method == BY_SWEEPS:
        sum_by_sweeps(entry, strip, rest)
    elif method == BY_WHOLE_CHAINS and lanes == tile.lanes:
        entry.job.kernels.multiply_pieces(&strip, chains.whole, chains.count)
    else:
        sum_by_panels(entry, strip, rest)
    cdef Block x = Block(worker.b, strip.pitch, tile.rows, lanes)
    add_up(entry, x, chains.early if method == BY_SWEEPS else 0, tile)
    x.data, x.cols = x.data + chains.result * x.rows * x.pitch, tile.lanes
    run_epilogue(entry, &x, tile.row, tile.lane, worker.last_block)


cdef bint run_chains(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile over all of the launch's k. Returns False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef Py_ssize_t k = entry.program.summary.positions, vector = entry.job.kernels.vector_lanes
    cdef View given = subview(entry.views[side_of(entry.swapped, False)], tile.row, entry.start_k)
    cdef Block a = Block(<emu_word *>given.data, given.row // 4, tile.rows, k)
    cdef OutputTile part = tile
    cdef ChainStrip strip
    if schedule.packs_a:
        a.data, a.pitch = worker.a, schedule.a_pitch
        entry.job.kernels.load(&given, &a, False)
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
