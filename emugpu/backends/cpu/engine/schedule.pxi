# How the CPU goes through one launch. Nothing here can change a bit of the result.
#
# A CPU thread takes a patch of neighbouring EU threads, whose tiles share staged panels as they
# would share the GPU's cache. It pauses their chains after each piece of k, and within a piece
# takes the lanes in blocks whose part of b fits the second-level cache.

ctypedef struct Extent:
    # A launch along one axis: its outputs, and how many of them one EU thread has.
    Py_ssize_t start, size, unroll

ctypedef struct Launch:
    Extent m, n
    Py_ssize_t start_k, size_k, batch
    bint last_block

ctypedef struct Schedule:
    bint swapped, stages_a, stages_b, transposes_b
    Extent rows, lanes
    Py_ssize_t piece, block_lanes, patch_rows, patch_lanes
    Py_ssize_t a_pitch, a_words, b_words, paused_words
    int threads

cdef Py_ssize_t CACHED_WORDS = min(emu_l2_bytes(), 1 << 20) // 8

cdef enum:
    SCRATCH_WORDS = 10 << 20  # of all threads together
    THREAD_SCRATCH_WORDS = 5 << 19
    PIECE_WORDS = 1024
    SMALL_B_WORDS = 8192
    FEW_ROWS = 64
    STAGED_AHEAD_BYTES = 2048

# Costs are in cycles, roughly, and only rank alternatives.
cdef double CYCLES_PER_THREAD = 15000
cdef double CYCLES_PER_RUN = 40
cdef double CYCLES_PER_PATCH = 400


cdef double staging_cost(const Job *job, bint swapped, bint is_b) noexcept nogil:
    cdef const Staging *staging = staging_of(job, swapped, is_b)
    cdef View view = oriented(job.operands[staging.operand].view, swapped)
    cdef Py_ssize_t size = emu_itemsize(view.type)
    cdef double gathering = 0.5 if is_windowed(job, staging) else 0
    return gathering + (0.35 if view.col == size else 0.6 if view.row == size else 2.0)


cdef double patch_cost(
    const Job *job, const Schedule *schedule, Py_ssize_t rows, Py_ssize_t lanes, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t vectors = ceil_div(lanes, job.kernels.vector_lanes)
    cdef double term = 4.0 if job.chain == EMU_CHAIN_F16 else 1.3 if vectors == 1 else 1.0
    cdef View dst = oriented(job.operands[DST].view, schedule.swapped)
    cdef double per_a = staging_cost(job, schedule.swapped, False) if schedule.stages_a else 0
    cdef double per_b = staging_cost(job, schedule.swapped, True) if schedule.stages_b else 0.2
    cdef double per_output = 2.0 if lies_by_columns(&dst) else 0.2
    per_a += 0.05 * ceil_div(lanes, schedule.block_lanes)
    # Each run of memory starts with misses, before the prefetcher has caught on.
    cdef double runs = 0 if schedule.transposes_b or lanes == schedule.lanes.size else k
    return (
        term * rows * vectors * words_of(job, k)
        + (per_a * rows + per_b * lanes) * k
        + per_output * rows * lanes
        + CYCLES_PER_RUN * runs
        + CYCLES_PER_PATCH
    )


cdef Py_ssize_t uncrowded_terms(Py_ssize_t pitch) noexcept nogil:
    """How many rows of b the cache holds in place. At a power-of-two pitch they share few sets."""
    return 4 * CACHED_WORDS // max(pitch & -pitch, 2048)


cdef Schedule blocked(
    const Job *job, const Launch *launch, bint swapped, int threads
) noexcept nogil:
    """Choose what to stage, the pieces of k and the blocks of lanes."""
    cdef Schedule schedule
    memset(&schedule, 0, sizeof(schedule))
    schedule.swapped = swapped
    schedule.rows = launch.m if swapped else launch.n
    schedule.lanes = launch.n if swapped else launch.m
    schedule.stages_a = needs_staging(job, swapped, False, False)
    schedule.stages_b = needs_staging(job, swapped, True, False)

    cdef View b = oriented(job.operands[staging_of(job, swapped, True).operand].view, swapped)
    cdef Py_ssize_t tile = job.kernels.tile_lanes, k = max(launch.size_k, 1)
    cdef Py_ssize_t rows = schedule.rows.size, lanes = round_up(schedule.lanes.size, tile)
    cdef Py_ssize_t cached = min(CACHED_WORDS, SCRATCH_WORDS // threads // 4)
    cdef Py_ssize_t width = MAX_BLOCK_LANES, depth = min(<Py_ssize_t>PIECE_WORDS, cached // 64)
    # With few rows b is barely reused: read it in place if it can be, and in its memory's order.
    if lies_by_columns(&b) and rows <= FEW_ROWS // 2:
        width = 64
        if rows <= EMU_STRIP_ROWS and k >= 16 and not needs_staging(job, swapped, True, True):
            schedule.stages_b, schedule.transposes_b = False, True
            depth = cached // 16
    elif lanes * k <= SMALL_B_WORDS and (schedule.stages_b or llabs(b.row) <= 8 * lanes):
        pass  # A small, compact b stays in the cache as it lies.
    elif schedule.stages_b:
        if rows <= FEW_ROWS // 2 and lanes > 64:
            width, depth = 256, 32
    elif rows <= 2:
        depth = max(8, min(depth, SMALL_B_WORDS // lanes))
    elif rows <= min(<Py_ssize_t>FEW_ROWS, max(16, uncrowded_terms(b.row))):
        width, depth = 64, min(depth, max(16, uncrowded_terms(b.row)))
    else:
        schedule.stages_b = True

    if job.chain == EMU_CHAIN_S16_PAIRS:
        depth *= 2
    schedule.piece = round_up(ceil_div(k, ceil_div(k, depth)), 2)
    cdef Py_ssize_t words = words_of(job, schedule.piece)
    schedule.block_lanes = min(width, lanes, max(cached // words // tile, 1) * tile)
    # Where b is read in place, only a last part of a vector is staged.
    schedule.b_words = words * (schedule.block_lanes if schedule.stages_b else 16)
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


cdef void choose_patches(const Job *job, const Launch *launch, Schedule *schedule) noexcept nogil:
    """Find the split that ends soonest. Smaller patches balance better, and stage more often."""
    cdef Py_ssize_t all_rows = schedule.rows.size, all_lanes = schedule.lanes.size
    cdef Py_ssize_t row_unit = patch_unit(&schedule.rows, EMU_STRIP_ROWS)
    cdef Py_ssize_t lane_unit = patch_unit(&schedule.lanes, job.kernels.tile_lanes)
    cdef Py_ssize_t room = min(THREAD_SCRATCH_WORDS, SCRATCH_WORDS // schedule.threads)
    cdef Py_ssize_t row_parts, lane_parts = 1, rows, lanes, patches, a_words, paused_words
    cdef double cost, least = INFINITY, straggling = 0.1 if schedule.threads > 1 else 0
    room -= schedule.b_words + BUFFERS * BUFFER_WORDS
    while True:
        lanes = part_size(all_lanes, lane_parts, lane_unit)
        row_parts = 1
        while True:
            rows = part_size(all_rows, row_parts, row_unit)
            patches = ceil_div(all_rows, rows) * ceil_div(all_lanes, lanes) * launch.batch
            a_words = rows * schedule.a_pitch * schedule.stages_a
            paused_words = rows * round_up(lanes, 16) * (schedule.piece < launch.size_k)
            if a_words + paused_words <= room or (rows <= row_unit and lanes <= lane_unit):
                cost = patch_cost(job, schedule, rows, lanes, launch.size_k)
                cost *= ceil_div(patches, schedule.threads) + straggling
                if cost < least:
                    least = cost
                    schedule.patch_rows, schedule.patch_lanes = rows, lanes
                    schedule.a_words, schedule.paused_words = a_words, paused_words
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


cdef Schedule choose_schedule(const Job *job, const Launch *launch, int threads) noexcept nogil:
    cdef Schedule schedule = blocked(job, launch, False, threads)
    cdef Schedule other = blocked(job, launch, True, threads)
    cdef double cost = patch_cost(job, &schedule, launch.n.size, launch.m.size, launch.size_k)
    cdef double other_cost = patch_cost(job, &other, launch.m.size, launch.n.size, launch.size_k)
    if other_cost < cost:
        schedule, cost = other, other_cost
    schedule.threads = <int>max(1.0, min(<double>threads, cost * launch.batch / CYCLES_PER_THREAD))
    choose_patches(job, launch, &schedule)
    return schedule
