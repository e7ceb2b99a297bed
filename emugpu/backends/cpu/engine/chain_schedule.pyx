"""Chooses whether and how `chains` computes a launch. None of it affects the bits."""

from libc.string cimport memset

from .chain_tables cimport cut_into_panels
from .native cimport (
    EMU_PANEL_LANES,
    EMU_PERIOD_UNIT,
    EMU_bf16,
    EMU_f16,
    EMU_f32,
    View,
    emu_itemsize,
    emu_read_flag,
)
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    MOST_CHAIN_ROWS,
    Program,
    Summary,
    ceil_div,
    is_word_matrix,
    side_of,
    transposed_if,
)
from .schedule cimport BY_CHAIN_PANELS, BY_WHOLE_CHAINS, Method, thread_words, threads_for


cdef enum:
    MOST_SUM_WORDS = 1 << 18
    MOST_STREAMED_LANES = 4096
    LONG_CHAIN = 64
    LEAST_PERIOD = 256
    MOST_PERIODS = 4
    LONG_SWEPT_CHAIN = 256

# The time to transpose a vector, relative to a sweep's time to read and multiply it.
cdef double TRANSPOSING_COST = 0.75
cdef double PANEL_COST = 2.4


cdef bint prefers_sweeps(const Task *task, const View *b) noexcept nogil:
    """Whether sweeps fill enough of their vectors to beat panels, which may not fill theirs."""
    cdef const Program *program = program_of(task, 0)
    cdef Py_ssize_t rows = task.schedule.rows.size, lanes = task.schedule.lanes.size
    cdef bint has_runs = program.chains.has_runs
    if program.chains.sweeps == NULL or (has_runs and (rows > 1 or b.type != EMU_f32)):
        return False
    cdef double steps = for_vectors(task.job, program.chains.sweep_steps)
    steps *= <double>sweep_width(task, b.type) / task.job.kernels.vector_lanes
    cdef double vectors = ceil_div(lanes, task.job.kernels.vector_lanes)
    cdef double of_sweeps = (rows + TRANSPOSING_COST * has_runs) * steps * lanes
    return of_sweeps <= (rows + PANEL_COST) * vectors * program.summary.positions


cdef bint prefers_periods(const Task *task) noexcept nogil:
    """Whether the chains are so many and short that storing their sums would take most time."""
    cdef const Program *program = program_of(task, 0)
    cdef const Chains *chains = program.chains
    return (
        chains.is_periodic
        and chains.fold_count
        and task.schedule.rows.size == 1
        and chains.count % EMU_PERIOD_UNIT == 0
        and chains.count >= max(<Py_ssize_t>LEAST_PERIOD, program.summary.positions // MOST_PERIODS)
    )


cdef Method method_for(const Task *task, const View *b) noexcept nogil:
    if b.byteswapped or b.type not in (EMU_f32, EMU_f16, EMU_bf16):
        return BY_CHAIN_PANELS
    if b.row == emu_itemsize(b.type) and prefers_periods(task):
        return BY_PERIODS
    if b.row == emu_itemsize(b.type) and prefers_sweeps(task, b):
        return BY_SWEEPS
    return BY_WHOLE_CHAINS if b.col == emu_itemsize(b.type) else BY_CHAIN_PANELS


cdef bint suits_macro_tile(Method method, const Summary *summary, const View *b) noexcept nogil:
    """Whether the chains are contiguous and long, and its kernels can then read b faster."""
    if method == BY_WHOLE_CHAINS and b.type != EMU_f32:
        return False
    cdef Py_ssize_t least = LONG_SWEPT_CHAIN if method == BY_SWEEPS else LONG_CHAIN
    return summary.is_identity and summary.first_length >= least


cdef int schedule_chains(Task *task, int threads) except -1 nogil:
    """Set the task's schedule, or return False if `macro_tile` suits it better."""
    cdef const Program *program = program_of(task, 0)
    cdef Chains *chains = program.chains
    cdef Schedule *schedule = &task.schedule
    if chains == NULL:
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
    if suits_macro_tile(schedule.method, &program.summary, &b):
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
    schedule.packs_a |= (padding > 0 or rows > 1 or schedule.method == BY_PERIODS) and lanes > 4
    schedule.a_pitch = odd_lines(k + padding)
    schedule.a_words = schedule.packs_a * rows * schedule.a_pitch
    if deals_runs(task):
        schedule.a_words += LANE_UNIT * for_vectors(task.job, chains.sweep_steps)
    cdef Py_ssize_t room = thread_words(task.job, schedule.threads) - BUFFERS * BUFFER_WORDS
    choose_block(schedule, chains, min(room // 2, <Py_ssize_t>MOST_SUM_WORDS))
    if schedule.a_words + schedule.b_words > room:
        return False
    cdef bint fits = schedule.method == BY_WHOLE_CHAINS and lanes % LANE_UNIT == 0
    fits |= schedule.method in (BY_SWEEPS, BY_PERIODS)
    if not fits and not emu_read_flag(&chains.has_panels):
        with gil:
            cut_into_panels(chains)
    return True


cdef void choose_block(Schedule *schedule, const Chains *chains, Py_ssize_t room) noexcept nogil:
    """Choose the lanes of a block. The area for b holds the slots, and then any sweeps' sums."""
    cdef Py_ssize_t rows = strip_rows(schedule), lanes = EMU_PANEL_LANES, rest = 0
    if schedule.method == BY_SWEEPS:
        lanes = SWEPT_WORDS // (swept_pitch(chains) * rows)
        lanes = min(lanes, <Py_ssize_t>MOST_SWEPT_LANES)
    elif schedule.method == BY_WHOLE_CHAINS:
        lanes = min(room // slot_count(schedule, chains), <Py_ssize_t>MOST_STREAMED_LANES) // rows
    lanes = max(lanes // LANE_UNIT, 1) * LANE_UNIT
    if schedule.method != BY_CHAIN_PANELS:
        lanes = ceil_div(schedule.macro_lanes, ceil_div(schedule.macro_lanes, lanes))
    schedule.block_lanes = round_up(lanes, LANE_UNIT)
    if schedule.method == BY_SWEEPS:
        rest = rows * schedule.block_lanes * swept_pitch(chains)
    elif schedule.method == BY_PERIODS:
        rest = schedule.block_lanes * chains.left + periodic_step(chains)
    # Sweeps and folds may reach past the last sum.
    schedule.b_words = slot_area(schedule, chains) + rest + 2 * LANE_UNIT
