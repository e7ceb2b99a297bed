# The fast path: launches in order, and within each, patches of EU threads on all CPU threads.

cdef enum:
    # The columns of a launch table. Along m, then n: the block, its grid and its tiles.
    START = 0
    SIZE = 1
    GROUPS = 2
    THREADS_PER_GROUP = 3
    UNROLL = 4
    AXIS_COLUMNS = 5
    START_K = 10
    SIZE_K = 11
    LAST_BLOCK = 12
    BATCH = 13
    LAUNCH_COLUMNS = 14

cdef double SIGNAL_SECONDS = 0.1
cdef Py_ssize_t WORK_BETWEEN_CLOCKS = 1 << 20

ctypedef struct Walk:
    const Job *job
    Launch launch
    Schedule schedule
    Py_ssize_t next_patch
    int interrupted, out_of_memory
    double signals_due  # this and the next are the calling thread's alone
    Py_ssize_t work_since_clock

ctypedef struct Patch:
    Py_ssize_t row, rows, lane, lanes

ctypedef struct Worker:
    Walk *walk
    bint is_caller
    Entry entry
    Multiply multiply
    emu_word *a
    emu_word *b
    emu_word *paused


cdef Extent launched_extent(const int64_t *axis) noexcept nogil:
    """The outputs of the EU threads that the launch's work-groups hold; the rest stay unwritten."""
    cdef Py_ssize_t threads = axis[GROUPS] * axis[THREADS_PER_GROUP]
    return Extent(axis[START], min(axis[SIZE], threads * axis[UNROLL]), axis[UNROLL])


cdef void look_for_signals(void *context) noexcept nogil:
    cdef Walk *walk = <Walk *>context
    cdef double now = emu_seconds()
    walk.work_since_clock = 0
    if walk.signals_due == 0:
        walk.signals_due = now + SIGNAL_SECONDS
    elif now >= walk.signals_due and not emu_read_flag(&walk.interrupted):
        walk.signals_due = now + SIGNAL_SECONDS
        with gil:
            if run_signal_handlers():
                emu_raise_flag(&walk.interrupted)


cdef inline bint must_stop(Worker *worker, Py_ssize_t work) noexcept nogil:
    if worker.is_caller:
        worker.walk.work_since_clock += work
        if worker.walk.work_since_clock > WORK_BETWEEN_CLOCKS:
            look_for_signals(worker.walk)
    return emu_read_flag(&worker.walk.interrupted)


cdef void supply_b(
    Worker *worker, Strip *strip, Py_ssize_t k, Py_ssize_t terms, Py_ssize_t lane, Py_ssize_t lanes
) noexcept nogil:
    cdef const Entry *entry = &worker.entry
    cdef const Kernels *kernels = entry.job.kernels
    cdef Py_ssize_t tile = kernels.tile_lanes
    cdef Panels panels = Panels(worker.b, min(tile, strip.lanes), tile, tile * strip.depth)
    cdef View b
    worker.multiply = kernels.multiply[entry.job.chain]
    if worker.walk.schedule.stages_b or lanes < strip.lanes:
        clear_spare_lanes(panels, strip.depth, lanes, kernels.vector_lanes)
        stage(entry, True, k, lane, terms, lanes, panels)
        strip.b, strip.b_pitch, strip.b_panel = panels.data, panels.pitch, panels.apart
        strip.b_ahead = STAGED_AHEAD_BYTES
    else:
        b = moved(entry.views[staging_of(entry.job, entry.swapped, True).operand], k, lane)
        strip.b, strip.b_pitch, strip.b_panel = <emu_word *>b.data, b.row // 4, tile
        strip.b_ahead = 4 * lanes
        if worker.walk.schedule.transposes_b:
            worker.multiply, strip.b_pitch = kernels.multiply_transposed, b.col // 4


cdef bint run_block(
    Worker *worker, Strip *strip, Patch block, emu_word *paused, bint first_piece, bint last_piece
) noexcept nogil:
    """Continue the chains of a block, a strip of rows at a time. False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Job *job = entry.job
    cdef const Launch *launch = &worker.walk.launch
    cdef bint first_block = launch.start_k == 0
    cdef bint straight_to_dst = block.lanes == strip.lanes and sums_are_results(
        entry, first_block, launch.last_block
    )
    cdef const emu_word *a = strip.a
    cdef Block x = Block(entry.x, strip.lanes, 0, block.lanes)
    cdef Py_ssize_t r = 0
    strip.start_pitch = strip.lanes
    while r < block.rows:
        strip.rows = x.rows = min(<Py_ssize_t>EMU_STRIP_ROWS, block.rows - r)
        strip.a = a + r * strip.a_pitch
        if not first_piece:
            strip.start = paused + r * strip.lanes
        elif job.arithmetic.start != NONE:
            load_start(entry, &x, block.row + r, block.lane)
            strip.start = x.data
        else:
            strip.start = NULL
        if not last_piece:
            strip.out, strip.out_pitch = paused + r * strip.lanes, strip.lanes
        elif straight_to_dst:
            strip.out = <emu_word *>moved(entry.views[DST], block.row + r, block.lane).data
            strip.out_pitch = entry.views[DST].row // 4
        else:
            strip.out, strip.out_pitch = x.data, x.pitch
        worker.multiply(strip)
        if last_piece and not straight_to_dst:
            finish(entry, &x, block.row + r, block.lane, first_block, launch.last_block)
        if must_stop(worker, strip.rows * strip.lanes * (strip.depth + 16)):
            return False
        r += strip.rows
    return True


cdef bint run_patch(Worker *worker, Patch patch) noexcept nogil:
    """Take a patch through all of the launch's k. False if interrupted."""
    cdef const Entry *entry = &worker.entry
    cdef const Job *job = entry.job
    cdef const Schedule *schedule = &worker.walk.schedule
    cdef const Launch *launch = &worker.walk.launch
    cdef Py_ssize_t vector = job.kernels.vector_lanes
    cdef Py_ssize_t start_k = launch.start_k, end_k = start_k + launch.size_k
    cdef Py_ssize_t k = start_k, terms, done
    cdef Panels staged_a = Panels(worker.a, schedule.a_pitch, 0, 0)
    cdef emu_word *paused
    cdef const emu_word *a
    cdef View view
    cdef Strip strip
    cdef Patch block = patch
    while True:
        terms = min(schedule.piece, end_k - k)
        strip.depth = words_of(job, terms)
        if schedule.stages_a:
            stage(entry, False, patch.row, k, patch.rows, terms, staged_a)
            a, strip.a_pitch = worker.a, schedule.a_pitch
        else:
            view = moved(entry.views[staging_of(job, entry.swapped, False).operand], patch.row, k)
            a, strip.a_pitch = <emu_word *>view.data, view.row // 4
        done = 0
        while done < patch.lanes:
            block.lane = patch.lane + done
            block.lanes = min(schedule.block_lanes, patch.lanes - done)
            # Where b is read in place, only a last part of a vector needs staging.
            if not schedule.stages_b and block.lanes > vector:
                block.lanes -= block.lanes % vector
            strip.a, strip.lanes = a, round_up(block.lanes, vector)
            supply_b(worker, &strip, k, terms, block.lane, block.lanes)
            paused = worker.paused + done * patch.rows if schedule.paused_words else NULL
            if not run_block(worker, &strip, block, paused, k == start_k, k + terms == end_k):
                return False
            done += block.lanes
        k += terms
        if k == end_k:
            return True


cdef void take_patches(void *context, int is_caller) noexcept nogil:
    cdef Walk *walk = <Walk *>context
    cdef const Schedule *schedule = &walk.schedule
    cdef Py_ssize_t fixed_words = schedule.b_words + BUFFERS * BUFFER_WORDS
    cdef emu_word *scratch = <emu_word *>emu_borrow_scratch(
        4 * (fixed_words + schedule.a_words + schedule.paused_words)
    )
    if scratch == NULL:
        emu_raise_flag(&walk.out_of_memory)
        return
    cdef Worker worker
    worker.walk, worker.is_caller = walk, is_caller
    open_entry(&worker.entry, walk.job, schedule.swapped, scratch)
    worker.b = scratch + BUFFERS * BUFFER_WORDS
    worker.a = scratch + fixed_words
    worker.paused = worker.a + schedule.a_words

    cdef emu_float_mode mode
    cdef Py_ssize_t down = ceil_div(schedule.rows.size, schedule.patch_rows)
    cdef Py_ssize_t across = ceil_div(schedule.lanes.size, schedule.patch_lanes)
    cdef Py_ssize_t number, row, lane
    cdef Patch patch
    emu_set_float_mode(&mode)
    while True:
        number = emu_take_task(&walk.next_patch)
        if number >= walk.launch.batch * down * across:
            break
        seek_batch(&worker.entry, number // (down * across))
        row = number // across % down * schedule.patch_rows
        lane = number % across * schedule.patch_lanes
        patch = Patch(
            row=schedule.rows.start + row,
            rows=min(schedule.patch_rows, schedule.rows.size - row),
            lane=schedule.lanes.start + lane,
            lanes=min(schedule.patch_lanes, schedule.lanes.size - lane),
        )
        if not run_patch(&worker, patch):
            break
    emu_restore_float_mode(&mode)
    emu_return_scratch(scratch)


cdef int walk_launches(const Job *job, const int64_t *table, Py_ssize_t count) except -1:
    cdef Walk walk
    cdef const int64_t *columns
    cdef Py_ssize_t index
    cdef int threads = get_threads()
    memset(&walk, 0, sizeof(walk))
    walk.job = job
    with nogil:
        for index in range(count):
            columns = table + index * LAUNCH_COLUMNS
            walk.launch = Launch(
                m=launched_extent(columns),
                n=launched_extent(columns + AXIS_COLUMNS),
                start_k=columns[START_K],
                size_k=columns[SIZE_K],
                batch=columns[BATCH],
                last_block=columns[LAST_BLOCK],
            )
            if walk.launch.m.size == 0 or walk.launch.n.size == 0 or walk.launch.batch == 0:
                continue
            walk.schedule = choose_schedule(job, &walk.launch, threads)
            walk.next_patch = 0
            emu_run_together(take_patches, look_for_signals, &walk, walk.schedule.threads)
            if walk.interrupted or walk.out_of_memory:
                break
    if walk.interrupted:
        return -1
    if walk.out_of_memory:
        raise MemoryError("there is no memory left for the emulator's panels")
    return 0
