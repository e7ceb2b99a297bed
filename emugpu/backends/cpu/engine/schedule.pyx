"""Chooses the cache blocking, packing and thread count of a launch. None of it affects the bits.

A CPU thread computes a macro-tile, which covers the tiles of several adjacent EU threads. It goes
through k in panels (KC in BLIS). Within a k panel it takes the lanes in blocks, sized so that a
block of b fits the L2 cache.
"""

from libc.math cimport INFINITY
from libc.stdlib cimport llabs
from libc.string cimport memset

from .dequantize cimport has_gemv_kernel
from .native cimport (
    EMU_DOT_F16,
    EMU_DOT_F32,
    EMU_DOT_MATRIX,
    EMU_STRIP_ROWS,
    View,
    emu_itemsize,
    emu_l2_bytes,
)
from .packing cimport needs_packing
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    DST,
    MAX_BLOCK_LANES,
    is_column_major,
    is_im2col,
    side_of,
    transposed_if,
    words_of,
)


# A block of b may fill half of the L2 cache.
cdef Py_ssize_t CACHED_WORDS = min(<Py_ssize_t>emu_l2_bytes(), 1 << 20) // 8

cdef enum:
    SCRATCH_WORDS = 10 << 20  # of all threads together
    FRUGAL_SCRATCH_WORDS = 5 << 19  # the same, where weights were quantized to save memory
    LEAST_THREAD_WORDS = 5 << 14
    MOST_THREAD_WORDS = 5 << 19
    PANEL_WORDS = 1024
    SMALL_B_WORDS = 8192
    SAVED_SHARE = 8  # Shared partitions' sums may take an eighth of each thread's scratch memory.
    TILES_PER_THREAD = 4  # enough to balance the load
    FEW_ROWS = 64
    CACHE_WAY_BYTES = 4096  # of the first-level cache
    CACHE_WAYS = 8

# Costs are in cycles, roughly, and only rank alternatives.
cdef double CYCLES_PER_THREAD = 15000
cdef double CYCLES_PER_RUN = 40
cdef double CYCLES_PER_TILE = 400
cdef double CYCLES_PER_SAVED_SUM = 0.5
cdef double RUNS_PER_TRANSPOSED_ROW = 400  # measured: its many streams start slowly


cdef double packing_cost(const Job *job, bint swapped, bint is_b) noexcept nogil:
    """The cycles to pack one element of a or b."""
    cdef int side = side_of(swapped, is_b)
    cdef View view = transposed_if(job.operands[side].view, swapped)
    cdef Py_ssize_t size = emu_itemsize(view.type)
    cdef double passes = job.arithmetic.conversion[side].step_count + view.nibbles
    cdef double extra = 0.15 * passes + (0.5 if is_im2col(job, side) else 0)
    return extra + (0.35 if view.col == size else 0.6 if view.row == size else 2.0)


cdef double macro_tile_cost(
    const Job *job, const Schedule *schedule, Py_ssize_t rows, Py_ssize_t lanes, Py_ssize_t k
) noexcept nogil:
    """The cycles to compute one macro-tile of `rows` by `lanes`."""
    cdef Py_ssize_t vectors = ceil_div(lanes, job.kernels.vector_lanes)
    cdef bint is_slow = job.dot_kind == EMU_DOT_F16 or job.dot_kind == EMU_DOT_MATRIX
    cdef double madd_cost = 4.0 if is_slow else 1.3 if vectors == 1 else 1.0
    cdef View dst = transposed_if(job.operands[DST].view, schedule.swapped)
    cdef double per_a = packing_cost(job, schedule.swapped, False) if schedule.packs_a else 0
    cdef double per_b = packing_cost(job, schedule.swapped, True) if schedule.packs_b else 0.2
    cdef double per_output = 2.0 if is_column_major(&dst) else 0.2
    per_a += 0.05 * ceil_div(lanes, schedule.block_lanes)
    # Each contiguous run of b starts with cache misses, until the prefetcher catches up.
    cdef double runs = RUNS_PER_TRANSPOSED_ROW * (rows == 1) if schedule.transposes_b else k
    return (
        madd_cost * rows * vectors * words_of(job, k)
        + (per_a * rows + (0.3 if schedule.dequantizes_b else per_b) * lanes) * k
        + per_output * rows * lanes
        + CYCLES_PER_RUN * runs * (lanes < schedule.lanes.size)
        + CYCLES_PER_TILE
    )


cdef Py_ssize_t cacheable_rows(Py_ssize_t pitch) noexcept nogil:
    """How many rows of an unpacked b stay cached. At a power-of-two pitch they share few sets."""
    return 4 * CACHED_WORDS // max(pitch & -pitch, 2048)


cdef Py_ssize_t thread_words(const Job *job, int threads) noexcept nogil:
    """One thread's budget of scratch memory, in words."""
    cdef bint is_frugal = job.operands[0].view.nibbles or job.operands[1].view.nibbles
    is_frugal |= job.is_quantized[0] or job.is_quantized[1]
    cdef Py_ssize_t share = (FRUGAL_SCRATCH_WORDS if is_frugal else SCRATCH_WORDS) // threads
    return max(<Py_ssize_t>LEAST_THREAD_WORDS, min(<Py_ssize_t>MOST_THREAD_WORDS, share))


cdef int threads_for(double cycles, int threads) noexcept nogil:
    return <int>max(1.0, min(<double>threads, cycles / CYCLES_PER_THREAD))


cdef Schedule choose_blocking(
    const Job *job, const Launch *launch, const Summary *summary, bint swapped, int threads
) noexcept nogil:
    """Choose which inputs to pack, the depth of a k panel and the width of a block of lanes."""
    cdef int side = side_of(swapped, True)
    cdef bint may_skip_packing = summary.is_identity and job.dot_kind != EMU_DOT_MATRIX
    cdef Schedule schedule
    memset(&schedule, 0, sizeof(schedule))
    schedule.swapped, schedule.cycles = swapped, INFINITY
    schedule.rows = launch.m if swapped else launch.n
    schedule.lanes = launch.n if swapped else launch.m
    schedule.packs_a = not may_skip_packing or needs_packing(job, swapped, False, False)
    schedule.packs_b = not may_skip_packing or needs_packing(job, swapped, True, False)
    schedule.dequantizes_b = (
        job.is_quantized[side] and summary.is_8_aligned and launch.start_k % 8 == 0
    )

    cdef View b = transposed_if(job.operands[side].view, swapped)
    cdef Py_ssize_t tile = job.kernels.tile_lanes, k = max(summary.positions, 1)
    cdef Py_ssize_t rows = schedule.rows.size, lanes = round_up(schedule.lanes.size, tile)
    cdef Py_ssize_t cached = min(CACHED_WORDS, thread_words(job, threads) // 4)
    cdef Py_ssize_t width = MAX_BLOCK_LANES, depth = min(<Py_ssize_t>PANEL_WORDS, cached // 64)
    cdef bint is_f32 = job.dot_kind == EMU_DOT_F32
    cdef bint packs_spare_lanes = True
    cdef bint is_16_aligned = summary.is_16_aligned and launch.start_k % 16 == 0
    # With few rows b is barely reused: read it in place if it can be, and in its memory's order.
    if schedule.dequantizes_b and rows == 1 and has_gemv_kernel(job, side, is_16_aligned):
        schedule.packs_b, schedule.is_quantized_gemv = False, True
        width, depth = BUFFER_WORDS // 2, cached // 16
        if is_column_major(&b):
            # Partitions interleave within the columns, so one panel should cover all of k.
            packs_spare_lanes = schedule.lanes.size % job.kernels.vector_lanes != 0
            width, depth = 256, depth if packs_spare_lanes else cached // 2
    elif rows == 1 and is_f32 and not schedule.packs_b:
        width, depth = BUFFER_WORDS, cached // 16
    elif is_column_major(&b) and rows <= FEW_ROWS // 2:
        width, schedule.keeps_lanes_few = 64, job.dot_kind == EMU_DOT_MATRIX and rows == 1
        if rows <= EMU_STRIP_ROWS and may_skip_packing and is_f32 and summary.first_length >= 16:
            if not needs_packing(job, swapped, True, True):
                schedule.packs_b, schedule.transposes_b = False, True
                width, depth = BUFFER_WORDS if rows == 1 else width, cached // 16
    elif lanes * k <= SMALL_B_WORDS and (schedule.packs_b or llabs(b.row) <= 8 * lanes):
        pass  # A small, compact b stays cached without further blocking.
    elif schedule.packs_b:
        if rows <= FEW_ROWS // 2 and lanes > 64:
            width, depth = 256, 32
            if rows <= EMU_STRIP_ROWS:
                schedule.keeps_b_flat, width = True, MAX_BLOCK_LANES
    elif rows <= 2:
        depth = max(8, min(depth, SMALL_B_WORDS // lanes))
    elif tile <= 16 and b.row % CACHE_WAY_BYTES == 0:
        # All rows of b map to one cache set, and narrow register tiles revisit each line.
        schedule.packs_b = rows > 16
        if not schedule.packs_b:
            width, depth = 128, CACHE_WAYS
    elif rows <= min(<Py_ssize_t>FEW_ROWS, max(16, cacheable_rows(b.row))):
        width, depth = 64, min(depth, max(16, cacheable_rows(b.row)))
    else:
        schedule.packs_b = True

    depth *= job.k_per_word
    schedule.panel_depth = round_up(ceil_div(k, ceil_div(k, depth)), max(8, summary.alignment))
    schedule.saves_sums = schedule.panel_depth < k or summary.scaled_combines > MAX_SCALED_COMBINES
    schedule.scaled_combines = min(summary.scaled_combines, MAX_SCALED_COMBINES + summary.slots)
    cdef Py_ssize_t words = words_of(job, schedule.panel_depth)
    schedule.block_lanes = min(width, lanes)
    if schedule.packs_b or rows > 1 or not (is_f32 or schedule.is_quantized_gemv):
        schedule.block_lanes = min(schedule.block_lanes, max(cached // words // tile, 1) * tile)
    # If b is read in place, only its last partial vector is packed.
    lanes = schedule.block_lanes * schedule.packs_b + 32 * packs_spare_lanes
    schedule.b_words = round_up(words * lanes, 64)
    # An odd number of cache lines, so that a strip's rows fall into different sets.
    schedule.a_pitch = round_up(words, 16) | 16
    return schedule


cdef Py_ssize_t granularity(const Extent *extent, Py_ssize_t tile, int threads) noexcept nogil:
    """The granularity of macro-tiles along one axis: a multiple of both an EU thread's tile and the
    register `tile`, or of only the smaller if that would be too coarse."""
    cdef Py_ssize_t unit = extent.unroll
    while unit % tile:
        unit += extent.unroll
    if threads > 1 and extent.unroll > tile and TILES_PER_THREAD * threads * unit > extent.size:
        return tile
    return unit if 2 * unit <= extent.size or unit == tile else extent.unroll


cdef inline Py_ssize_t part_size(Py_ssize_t size, Py_ssize_t parts, Py_ssize_t unit) noexcept nogil:
    return min(round_up(ceil_div(size, parts), unit), size)


cdef void choose_macro_tiles(
    const Job *job, const Launch *launch, const Summary *summary, Schedule *schedule, Py_ssize_t k
) noexcept nogil:
    """Search for the macro-tile size that finishes soonest and fits the scratch memory, and keep it
    if it beats `schedule.cycles`. Smaller tiles balance the load better, but pack the same inputs
    more often. `k` is the length of the longest partition, if threads share those out."""
    cdef Py_ssize_t all_rows = schedule.rows.size, all_lanes = schedule.lanes.size
    cdef int threads = schedule.threads
    cdef Py_ssize_t row_unit = granularity(&schedule.rows, EMU_STRIP_ROWS, threads)
    cdef Py_ssize_t lane_unit = granularity(&schedule.lanes, job.kernels.tile_lanes, threads)
    cdef Py_ssize_t room = thread_words(job, schedule.threads)
    cdef Py_ssize_t row_parts, lane_parts = 1, rows, lanes, tiles, a_words, slot_words
    cdef Py_ssize_t repeats = launch.batch * max(schedule.partitions, 1)
    cdef double cost, straggling = 0.1 if schedule.threads > 1 else 0
    if schedule.is_quantized_gemv:
        lane_unit = job.kernels.tile_lanes  # Only the launch's last lanes may need packing.
    if schedule.keeps_lanes_few:
        lane_parts = ceil_div(all_lanes, 2 * schedule.block_lanes)
    room -= room // SAVED_SHARE * (schedule.partitions > 0)
    room -= schedule.b_words + BUFFERS * BUFFER_WORDS
    while True:
        lanes = part_size(all_lanes, lane_parts, lane_unit)
        # Stop if tiles this narrow would lose even with perfect load balance.
        cost = macro_tile_cost(job, schedule, all_rows, lanes, k)
        if cost * repeats * all_lanes >= schedule.cycles * lanes * schedule.threads:
            return
        row_parts = 1
        while True:
            rows = part_size(all_rows, row_parts, row_unit)
            tiles = ceil_div(all_rows, rows) * ceil_div(all_lanes, lanes) * repeats
            a_words = round_up(rows * schedule.a_pitch * schedule.packs_a, 64)
            slot_words = EMU_STRIP_ROWS * schedule.block_lanes * (summary.slots > 1)
            if schedule.saves_sums:  # A first and a last block may each be part of a vector.
                slot_words = rows * (round_up(lanes, 16) + 16 * schedule.dequantizes_b)
            if a_words + summary.slots * slot_words <= room or (
                rows <= row_unit and lanes <= lane_unit
            ):
                cost = macro_tile_cost(job, schedule, rows, lanes, k)
                cost *= ceil_div(tiles, schedule.threads) + straggling
                cost += CYCLES_PER_SAVED_SUM * schedule.partitions * rows * lanes
                if cost < schedule.cycles:
                    schedule.cycles = cost
                    schedule.macro_rows, schedule.macro_lanes = rows, lanes
                    schedule.a_words, schedule.slot_words = a_words, slot_words
                if schedule.threads == 1 and tiles == launch.batch:
                    return
                if tiles >= 16 * schedule.threads:
                    break
            if rows <= row_unit:
                break
            row_parts += 1 + row_parts // 8
        if lanes <= lane_unit:
            return
        lane_parts += 1 + lane_parts // 8


cdef Schedule schedule_one_way(
    const Job *job, const Launch *launch, const Summary *summary, bint swapped, int threads
) noexcept nogil:
    cdef Schedule schedule = choose_blocking(job, launch, summary, swapped, threads)
    schedule.threads = threads
    choose_macro_tiles(job, launch, summary, &schedule, summary.positions)
    return schedule


cdef Schedule choose_schedule(
    const Job *job, const Launch *launch, const Program *program, int threads
) noexcept nogil:
    """Schedule the product or its transpose, whichever is estimated to be faster."""
    cdef Py_ssize_t k = program.summary.positions
    cdef Schedule schedule = choose_blocking(job, launch, &program.summary, False, threads)
    cdef Schedule other = choose_blocking(job, launch, &program.summary, True, threads)
    cdef double cost = macro_tile_cost(job, &schedule, launch.n.size, launch.m.size, k)
    cdef double other_cost = macro_tile_cost(job, &other, launch.m.size, launch.n.size, k)
    if other_cost < cost:
        schedule, cost = other, other_cost
    schedule.threads = threads_for(cost * launch.batch, threads)
    choose_macro_tiles(job, launch, &program.summary, &schedule, k)
    return schedule


cdef bint divide_k(
    const Job *job, const Launch *launch, const Summary *summary, Schedule *schedule,
    Py_ssize_t partitions, Py_ssize_t longest,
) noexcept nogil:
    """Let the threads share out k's partitions too, if that is clearly faster and the partitions'
    sums fit in memory. Returns whether it has changed the schedule."""
    cdef double room = thread_words(job, schedule.threads) // SAVED_SHARE * schedule.threads
    cdef double outputs = <double>launch.batch * schedule.rows.size * schedule.lanes.size
    if outputs * (partitions + 1) > room:
        return False
    cdef Schedule other = schedule[0]
    other.partitions, other.cycles, other.macro_rows = partitions, 0.9 * schedule.cycles, 0
    choose_macro_tiles(job, launch, summary, &other, longest)
    if other.macro_rows == 0:
        return False
    if macro_tile_count(&other, launch) * saved_words(&other) * (partitions + 1) > room:
        return False
    schedule[0] = other
    return True
