"""How the CPU goes through one launch. Nothing here can change a bit of the result.

A CPU thread takes a patch of neighbouring EU threads, whose tiles share staged panels as they
would share the GPU's cache. It pauses their sums after each piece of k, and within a piece takes
the lanes in blocks whose part of b fits the second-level cache.
"""

from libc.math cimport INFINITY
from libc.stdlib cimport llabs
from libc.string cimport memset

from .native cimport (
    EMU_CHAIN_F16,
    EMU_CHAIN_F32,
    EMU_CHAIN_MATRIX,
    EMU_STRIP_ROWS,
    View,
    emu_itemsize,
    emu_l2_bytes,
)
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    DST,
    MAX_BLOCK_LANES,
    Outline,
    Staging,
    ceil_div,
    is_windowed,
    lies_by_columns,
    oriented,
    round_up,
    side_of,
    words_of,
)
from .staging cimport needs_staging


cdef Py_ssize_t CACHED_WORDS = min(<Py_ssize_t>emu_l2_bytes(), 1 << 20) // 8

cdef enum:
    SCRATCH_WORDS = 10 << 20  # of all threads together
    FRUGAL_SCRATCH_WORDS = 5 << 19  # the same, where weights were quantised to save memory
    LEAST_THREAD_WORDS = 5 << 14
    MOST_THREAD_WORDS = 5 << 19
    PIECE_WORDS = 1024
    SMALL_B_WORDS = 8192
    FEW_ROWS = 64
    CACHE_WAY_BYTES = 4096  # of the first-level cache
    CACHE_WAYS = 8

# Costs are in cycles, roughly, and only rank alternatives.
cdef double CYCLES_PER_THREAD = 15000
cdef double CYCLES_PER_RUN = 40
cdef double CYCLES_PER_PATCH = 400
cdef double RUNS_PER_TRANSPOSED_ROW = 400  # as measured: its streams are many, and start slowly


cdef double staging_cost(const Job *job, bint swapped, bint is_b) noexcept nogil:
    cdef int side = side_of(swapped, is_b)
    cdef View view = oriented(job.operands[side].view, swapped)
    cdef Py_ssize_t size = emu_itemsize(view.type)
    cdef double passes = job.arithmetic.staging[side].step_count + view.packed
    cdef double extra = 0.15 * passes + (0.5 if is_windowed(job, side) else 0)
    return extra + (0.35 if view.col == size else 0.6 if view.row == size else 2.0)


cdef double patch_cost(
    const Job *job, const Schedule *schedule, Py_ssize_t rows, Py_ssize_t lanes, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t vectors = ceil_div(lanes, job.kernels.vector_lanes)
    cdef bint is_slow = job.chain == EMU_CHAIN_F16 or job.chain == EMU_CHAIN_MATRIX
    cdef double term = 4.0 if is_slow else 1.3 if vectors == 1 else 1.0
    cdef View dst = oriented(job.operands[DST].view, schedule.swapped)
    cdef double per_a = staging_cost(job, schedule.swapped, False) if schedule.stages_a else 0
    cdef double per_b = staging_cost(job, schedule.swapped, True) if schedule.stages_b else 0.2
    cdef double per_output = 2.0 if lies_by_columns(&dst) else 0.2
    per_a += 0.05 * ceil_div(lanes, schedule.block_lanes)
    # Each run of memory starts with misses, before the prefetcher has caught on.
    cdef double runs = RUNS_PER_TRANSPOSED_ROW * (rows == 1) if schedule.transposes_b else k
    return (
        term * rows * vectors * words_of(job, k)
        + (per_a * rows + (0.3 if schedule.decodes_b else per_b) * lanes) * k
        + per_output * rows * lanes
        + CYCLES_PER_RUN * runs * (lanes < schedule.lanes.size)
        + CYCLES_PER_PATCH
    )


cdef Py_ssize_t uncrowded_terms(Py_ssize_t pitch) noexcept nogil:
    """How many rows of b the cache holds in place. At a power-of-two pitch they share few sets."""
    return 4 * CACHED_WORDS // max(pitch & -pitch, 2048)


cdef Py_ssize_t thread_words(const Job *job, int threads) noexcept nogil:
    cdef bint is_frugal = job.operands[0].view.packed or job.operands[1].view.packed
    is_frugal |= job.has_codes[0] or job.has_codes[1]
    cdef Py_ssize_t share = (FRUGAL_SCRATCH_WORDS if is_frugal else SCRATCH_WORDS) // threads
    return max(<Py_ssize_t>LEAST_THREAD_WORDS, min(<Py_ssize_t>MOST_THREAD_WORDS, share))


cdef Schedule blocked(
    const Job *job, const Launch *launch, const Outline *outline, bint swapped, int threads
) noexcept nogil:
    """Choose what to stage, the pieces of k and the blocks of lanes."""
    cdef int side = side_of(swapped, True)
    cdef const Staging *staging = &job.arithmetic.staging[side]
    cdef bint may_stay = outline.is_direct and job.chain != EMU_CHAIN_MATRIX
    cdef Schedule schedule
    memset(&schedule, 0, sizeof(schedule))
    schedule.swapped = swapped
    schedule.rows = launch.m if swapped else launch.n
    schedule.lanes = launch.n if swapped else launch.m
    schedule.stages_a = not may_stay or needs_staging(job, swapped, False, False)
    schedule.stages_b = not may_stay or needs_staging(job, swapped, True, False)
    schedule.decodes_b = job.has_codes[side] and outline.is_in_eights and launch.start_k % 8 == 0

    cdef View b = oriented(job.operands[side].view, swapped)
    cdef Py_ssize_t tile = job.kernels.tile_lanes, k = max(outline.positions, 1)
    cdef Py_ssize_t rows = schedule.rows.size, lanes = round_up(schedule.lanes.size, tile)
    cdef Py_ssize_t cached = min(CACHED_WORDS, thread_words(job, threads) // 4)
    cdef Py_ssize_t width = MAX_BLOCK_LANES, depth = min(<Py_ssize_t>PIECE_WORDS, cached // 64)
    cdef bint is_f32 = job.chain == EMU_CHAIN_F32
    # With few rows b is barely reused: read it in place if it can be, and in its memory's order.
    if schedule.decodes_b and rows == 1 and is_f32 and staging.decoding.steps == staging.step_count:
        schedule.stages_b, schedule.multiplies_codes = False, True
        width, depth = 64 if lies_by_columns(&b) else BUFFER_WORDS // 2, cached // 16
    elif rows == 1 and is_f32 and not schedule.stages_b:
        width, depth = BUFFER_WORDS, cached // 16
    elif lies_by_columns(&b) and rows <= FEW_ROWS // 2:
        width, schedule.keeps_lanes_few = 64, job.chain == EMU_CHAIN_MATRIX and rows == 1
        if rows <= EMU_STRIP_ROWS and may_stay and is_f32 and outline.first_length >= 16:
            if not needs_staging(job, swapped, True, True):
                schedule.stages_b, schedule.transposes_b = False, True
                width, depth = BUFFER_WORDS if rows == 1 else width, cached // 16
    elif lanes * k <= SMALL_B_WORDS and (schedule.stages_b or llabs(b.row) <= 8 * lanes):
        pass  # A small, compact b stays in the cache as it lies.
    elif schedule.stages_b:
        if rows <= FEW_ROWS // 2 and lanes > 64:
            width, depth = 256, 32
            if rows <= EMU_STRIP_ROWS:
                schedule.keeps_b_flat, width = True, MAX_BLOCK_LANES
    elif rows <= 2:
        depth = max(8, min(depth, SMALL_B_WORDS // lanes))
    elif tile <= 16 and b.row % CACHE_WAY_BYTES == 0:
        # All rows of b meet in one set of the cache, and narrow tiles come back to their lines.
        schedule.stages_b = rows > 16
        if not schedule.stages_b:
            width, depth = 128, CACHE_WAYS
    elif rows <= min(<Py_ssize_t>FEW_ROWS, max(16, uncrowded_terms(b.row))):
        width, depth = 64, min(depth, max(16, uncrowded_terms(b.row)))
    else:
        schedule.stages_b = True

    depth *= job.terms_per_word
    schedule.piece = round_up(ceil_div(k, ceil_div(k, depth)), max(8, outline.alignment))
    schedule.pauses = schedule.piece < k or outline.scaled_joins > MAX_SCALED_JOINS
    schedule.scaled_joins = min(outline.scaled_joins, MAX_SCALED_JOINS + outline.slots)
    cdef Py_ssize_t words = words_of(job, schedule.piece)
    schedule.block_lanes = min(width, lanes)
    if schedule.stages_b or rows > 1 or not is_f32:
        schedule.block_lanes = min(schedule.block_lanes, max(cached // words // tile, 1) * tile)
    # Where b is read in place, only a last part of a vector is staged.
    schedule.b_words = round_up(words * (schedule.block_lanes * schedule.stages_b + 32), 64)
    # An odd number of cache lines, so that a strip's rows fall into different sets.
    schedule.a_pitch = round_up(words, 16) | 16
    return schedule


cdef Py_ssize_t patch_unit(const Extent *extent, Py_ssize_t tile) noexcept nogil:
    """Whole EU threads; and whole register tiles too, unless that would be coarse."""
    cdef Py_ssize_t unit = extent.unroll
    while unit % tile:
        unit += extent.unroll
    return unit if 2 * unit <= extent.size or unit == tile else extent.unroll


cdef inline Py_ssize_t part_size(Py_ssize_t size, Py_ssize_t parts, Py_ssize_t unit) noexcept nogil:
    return min(round_up(ceil_div(size, parts), unit), size)


cdef void choose_patches(
    const Job *job, const Launch *launch, const Outline *outline, Schedule *schedule
) noexcept nogil:
    """Find the split that ends soonest. Smaller patches balance better, and stage more often."""
    cdef Py_ssize_t all_rows = schedule.rows.size, all_lanes = schedule.lanes.size
    cdef Py_ssize_t row_unit = patch_unit(&schedule.rows, EMU_STRIP_ROWS)
    cdef Py_ssize_t lane_unit = patch_unit(&schedule.lanes, job.kernels.tile_lanes)
    cdef Py_ssize_t room = thread_words(job, schedule.threads)
    cdef Py_ssize_t row_parts, lane_parts = 1, rows, lanes, patches, a_words, slot_words
    cdef double cost, least = INFINITY, straggling = 0.1 if schedule.threads > 1 else 0
    if schedule.keeps_lanes_few:
        lane_parts = ceil_div(all_lanes, 2 * schedule.block_lanes)
    room -= schedule.b_words + BUFFERS * BUFFER_WORDS
    while True:
        lanes = part_size(all_lanes, lane_parts, lane_unit)
        # Not even perfect balance would make up for patches this narrow, or narrower.
        cost = patch_cost(job, schedule, all_rows, lanes, outline.positions)
        if cost * launch.batch * all_lanes >= least * lanes * schedule.threads:
            return
        row_parts = 1
        while True:
            rows = part_size(all_rows, row_parts, row_unit)
            patches = ceil_div(all_rows, rows) * ceil_div(all_lanes, lanes) * launch.batch
            a_words = round_up(rows * schedule.a_pitch * schedule.stages_a, 64)
            slot_words = EMU_STRIP_ROWS * schedule.block_lanes * (outline.slots > 1)
            if schedule.pauses:  # A first and a last block may each be part of a vector.
                slot_words = rows * (round_up(lanes, 16) + 16 * schedule.decodes_b)
            if a_words + outline.slots * slot_words <= room or (
                rows <= row_unit and lanes <= lane_unit
            ):
                cost = patch_cost(job, schedule, rows, lanes, outline.positions)
                cost *= ceil_div(patches, schedule.threads) + straggling
                if cost < least:
                    least = cost
                    schedule.patch_rows, schedule.patch_lanes = rows, lanes
                    schedule.a_words, schedule.slot_words = a_words, slot_words
                if schedule.threads == 1 and patches == launch.batch:
                    return
                if patches >= 16 * schedule.threads:
                    break
            if rows <= row_unit:
                break
            row_parts += 1 + row_parts // 8
        if lanes <= lane_unit:
            return
        lane_parts += 1 + lane_parts // 8


cdef Schedule choose_schedule(
    const Job *job, const Launch *launch, const Route *route, int threads
) noexcept nogil:
    cdef Py_ssize_t k = route.outline.positions
    cdef Schedule schedule = blocked(job, launch, &route.outline, False, threads)
    cdef Schedule other = blocked(job, launch, &route.outline, True, threads)
    cdef double cost = patch_cost(job, &schedule, launch.n.size, launch.m.size, k)
    cdef double other_cost = patch_cost(job, &other, launch.m.size, launch.n.size, k)
    if other_cost < cost:
        schedule, cost = other, other_cost
    schedule.threads = <int>max(1.0, min(<double>threads, cost * launch.batch / CYCLES_PER_THREAD))
    choose_patches(job, launch, &route.outline, &schedule)
    return schedule
