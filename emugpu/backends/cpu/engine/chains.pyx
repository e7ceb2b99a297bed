"""Computes a few rows of outputs that each have many partial sums, as in cuBLAS's GEMV kernels.

Packing b in the order of summation would take far longer than multiplying it. So for a block of
lanes, all the chains are computed first, in an order that suits b's layout, and then added up.

- BY_WHOLE_CHAINS reads a row-major b in place, one chain after another.
- BY_SWEEPS reads a column-major b in place, where k is dealt in turn. A vector holds the sums of
  consecutive chains of one output.
- BY_PERIODS does so one output at a time, where each has hundreds of short chains.
- BY_CHAIN_PANELS takes any b. It copies a small panel at a time, and continues every chain in it.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

from .chain_schedule cimport (
    MOST_SWEPT_LANES,
    deals_runs,
    for_vectors,
    odd_lines,
    periodic_step,
    slot_area,
    strip_rows,
    sweep_width,
    swept_pitch,
)
from .combine cimport combine_partial, init_sums
from .epilogue cimport run_epilogue
from .interrupts cimport must_stop
from .native cimport Addition, Block, ChainStrip, EMU_f32, View, emu_word
from .records cimport (
    NONE,
    Chains,
    CombineRule,
    Entry,
    Handover,
    ceil_div,
    round_up,
    side_of,
    subview,
)
from .schedule cimport BY_PERIODS, BY_SWEEPS, BY_WHOLE_CHAINS, Method, Schedule


cdef inline void run_folds(
    const Entry *entry, emu_word *sums, Py_ssize_t count, Py_ssize_t width, int done
) noexcept nogil:
    """Run all but the first `done` folds on `count` consecutive sums of `width` words each."""
    cdef const Chains *chains = entry.program.chains
    cdef const int32_t *distances = &chains.fold_distances[done]
    entry.job.kernels.fold(sums, count * width, distances, chains.fold_count - done, width)


cdef Block sum_by_sweeps(const Entry *entry, ChainStrip strip, emu_word *sums) noexcept nogil:
    """Returns the folded sums, with a row for each output."""
    cdef const Chains *chains = entry.program.chains
    cdef Py_ssize_t outputs = strip.rows * strip.lanes
    strip.sums, strip.pitch = sums, swept_pitch(chains)
    entry.job.kernels.multiply_sweeps(&strip, chains.sweeps, chains.sweep_count)
    run_folds(entry, sums, outputs * strip.pitch, 1, 0)
    return Block(sums, strip.pitch >> chains.fold_count, outputs, 0)


cdef Block sum_by_periods(const Entry *entry, ChainStrip strip, emu_word *sums) noexcept nogil:
    """The same, for a few chains at a time, so that they are folded while they are cached."""
    cdef const Chains *chains = entry.program.chains
    cdef bint adds_pairs = chains.fold_distances[0] == 1
    strip.sums = sums
    for _ in range(strip.lanes):
        strip.first_k = 0
        while strip.first_k < chains.count:
            strip.pitch = min(periodic_step(chains), chains.count - strip.first_k)
            entry.job.kernels.multiply_periodic(&strip, chains.count, adds_pairs)
            run_folds(entry, strip.sums, strip.pitch >> adds_pairs, 1, adds_pairs)
            strip.first_k += strip.pitch
            strip.sums += strip.pitch >> chains.fold_count
        strip.b.data += strip.b.col
    return Block(sums, chains.left, strip.lanes, 0)


cdef Py_ssize_t hand_over(const Entry *entry, const ChainStrip *strip, Block sums) noexcept nogil:
    """Run the early additions, and transpose the sums into the slots. Returns how many it ran."""
    cdef const Chains *chains = entry.program.chains
    cdef bint is_lone = strip.lanes < entry.job.kernels.vector_lanes
    cdef Handover handover = chains.lone_handover if is_lone else chains.handover
    cdef Block to = Block(strip.sums, strip.rows * strip.pitch, handover.live, strip.lanes)
    cdef View view = View(<char *>sums.data, 4, 4 * sums.pitch, EMU_f32, False, False, False)
    if strip.lanes % entry.job.kernels.vector_lanes:
        memset(to.data, 0, 4 * to.rows * to.pitch)
    entry.job.kernels.add_along(&sums, chains.additions, handover.early)
    for _ in range(strip.rows):
        entry.job.kernels.load(&view, &to, False)
        view.data += strip.lanes * view.col
        to.data += strip.pitch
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


cdef Py_ssize_t padded_lanes(
    const Worker *worker, OutputTile tile, Py_ssize_t pitch
) noexcept nogil:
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
    cdef const Chains *chains = entry.program.chains
    cdef Method method = worker.task.schedule.method
    cdef emu_word *rest = worker.b + slot_area(&worker.task.schedule, chains)
    cdef Py_ssize_t added = 0, lanes = round_up(tile.lanes, entry.job.kernels.vector_lanes)
    strip.b = subview(entry.views[side_of(entry.swapped, True)], entry.start_k, tile.lane)
    strip.sums, strip.pitch = worker.b, odd_lines(lanes) if lanes > MOST_SWEPT_LANES else lanes
    strip.rows, strip.lanes, strip.depth = tile.rows, tile.lanes, entry.program.summary.positions
    strip.k_indices, strip.first_k = chains.k_indices, 0
    if method == BY_SWEEPS:
        strip.padded_lanes = padded_lanes(worker, tile, strip.b.col)
        added = hand_over(entry, &strip, sum_by_sweeps(entry, strip, rest))
    elif method == BY_PERIODS:
        added = hand_over(entry, &strip, sum_by_periods(entry, strip, rest))
    elif method == BY_WHOLE_CHAINS and lanes == tile.lanes:
        entry.job.kernels.multiply_pieces(&strip, chains.whole, chains.count)
    else:
        entry.job.kernels.multiply_panels(&strip, chains.by_panel, chains.panel_starts)
    if method not in (BY_SWEEPS, BY_PERIODS):
        run_folds(entry, worker.b, chains.count, tile.rows * strip.pitch, 0)
    cdef Block x = Block(worker.b, strip.pitch, tile.rows, lanes)
    add_up(entry, x, added, tile)
    x.data, x.cols = x.data + chains.result * x.rows * x.pitch, tile.lanes
    run_epilogue(entry, &x, tile.row, tile.lane, worker.last_block)


cdef bint run_chains(Worker *worker, OutputTile tile) noexcept nogil:
    """Compute a macro-tile over all of the launch's k. Returns False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Schedule *schedule = &worker.task.schedule
    cdef const Chains *chains = entry.program.chains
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
    strip.a, strip.dealt_a = a.data, worker.a
    strip.width = sweep_width(worker.task, entry.views[side_of(entry.swapped, True)].type)
    if deals_runs(worker.task):
        strip.dealt_a += a.pitch
        entry.job.kernels.deal_runs(&strip, chains.sweeps, chains.sweep_count, a.data + a.pitch)
    while part.lane < tile.lane + tile.lanes:
        part.row = tile.row
        part.lanes = min(schedule.block_lanes, tile.lane + tile.lanes - part.lane)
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
