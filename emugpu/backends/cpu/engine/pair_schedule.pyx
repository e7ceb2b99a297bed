"""Decides whether a launch runs as a tensor core's GEMV or with the rounding test, and in which
macro-tiles. None of it affects the bits."""

from libc.math cimport INFINITY

from emugpu.plans.flatten cimport ACCUMULATE

from .combine cimport has_scales
from .macro_tile cimport program_of
from .native cimport EMU_DOT_MATRIX, EMU_bf16, EMU_f16, Unit, View
from .pairs cimport PairKernels, emu_pair_kernels_for
from .records cimport (
    DST,
    NONE,
    SRC,
    CombineRule,
    Job,
    Launch,
    Program,
    Settings,
    ceil_div,
    is_column_major,
    side_of,
    transposed_if,
)
from .schedule cimport (
    BY_PAIR_GEMV,
    BY_ROUNDING_TEST,
    Schedule,
    schedule_one_way,
    thread_words,
    threads_for,
)


cdef enum:
    MOST_OPS = 256
    MOST_TESTED_POSITIONS = 1 << 15  # The bound's margin assumes it.
    PACKED_ROW_LANES = 256
    LEAST_GEMV_LANES = 8
    MOST_GEMV_ROWS = 2

# In cycles, roughly.
cdef double PER_GEMV_PRODUCT = 0.2
cdef double PER_TESTED_PRODUCT = 0.035
cdef double PER_PACKED_ELEMENT = 0.2
cdef double GAIN_OVER_MICRO_KERNEL = 2.5


cdef bint has_plain_operands(const Job *job) noexcept nogil:
    """Whether NVIDIA's tensor cores sum, in f32, two matrices of f16 or of bf16 as they are."""
    cdef const Settings *settings = &job.arithmetic.settings
    cdef const Unit *unit = &job.arithmetic.unit
    cdef int side, type_ = job.operands[SRC].view.type
    if job.dot_kind != EMU_DOT_MATRIX or type_ not in (EMU_f16, EMU_bf16):
        return False
    for side in range(2):
        if job.operands[side].view.type != type_ or job.operands[side].view.byteswapped:
            return False
        if job.arithmetic.conversion[side].step_count:
            return False
    return (
        not (settings.wider_operands or settings.has_window or settings.start != NONE)
        and not (unit.floors or unit.adds_late or unit.rounds_nearest or unit.sums_f16)
        and unit.terms in (8, 16)
        and unit.result_bits == 23 <= unit.fraction_bits <= 25
        and unit.least_exponent < -96
        and unit.least_a == unit.least_b == (-14 if type_ == EMU_f16 else -126)
    )


cdef bint only_adds_runs(const Program *program, Py_ssize_t terms) noexcept nogil:
    """Whether each instruction takes consecutive k indices, and the partial sums are just added."""
    cdef const Summary *summary = &program.summary
    cdef const CombineRule *rule
    cdef Py_ssize_t index
    if summary.positions == 0 or summary.op_count > MOST_OPS:
        return False
    for index in range(summary.run_count):
        if program.runs[index].step != 1 or program.runs[index].position % terms:
            return False
    for index in range(summary.op_count):
        if program.ops[index].kind != ACCUMULATE:
            rule = &program.rules[program.ops[index].rule]
            if rule.onto != NONE or rule.beta != 1 or rule.sums_integers or has_scales(rule):
                return False
    return True


cdef bint schedule_gemv(Task *task, const PairKernels *kernels, int threads) noexcept nogil:
    cdef const Launch *launch = task.launch
    cdef const Summary *summary = &program_of(task, 0).summary
    cdef bint swapped = launch.m.size < launch.n.size
    cdef View b = transposed_if(task.job.operands[side_of(swapped, True)].view, swapped)
    cdef Py_ssize_t rows = min(launch.m.size, launch.n.size)
    cdef Py_ssize_t lanes = max(launch.m.size, launch.n.size)
    cdef Py_ssize_t words = rows * (2 * vector_words(summary) + summary.slots * SLOT_WORDS)
    cdef double outputs = <double>launch.batch * rows * lanes
    threads = threads_for(PER_GEMV_PRODUCT * outputs * summary.positions, threads)
    if 2 not in (b.row, b.col) or lanes < LEAST_GEMV_LANES:
        return False
    if b.row != 2 and lanes < 2 * kernels.panel_lines and lanes % kernels.panel_lines:
        return False  # Too much of each row of b would be padding.
    if words > thread_words(task.job, threads) // 2:
        return False
    cdef Schedule *schedule = start_schedule(task, kernels, swapped, threads)
    # Rows of b are read best in long runs. Smaller tiles of columns balance the load better.
    cdef Py_ssize_t parts = ceil_div(threads, launch.batch)
    if b.row == 2 and threads > 1:
        parts *= max(1, min(8, lanes // parts // 256))
    schedule.method, schedule.pair_words = BY_PAIR_GEMV, words
    schedule.macro_rows = rows
    schedule.macro_lanes = round_up(ceil_div(lanes, parts), kernels.panel_lines)
    return True


cdef Schedule *start_schedule(
    Task *task, const PairKernels *kernels, bint swapped, int threads
) noexcept nogil:
    """Schedule the micro-kernel, on which both methods fall back."""
    cdef Schedule *schedule = &task.schedule
    cdef const Summary *summary = &program_of(task, 0).summary
    schedule[0] = schedule_one_way(task.job, task.launch, summary, swapped, threads)
    schedule.exact_rows, schedule.exact_lanes = schedule.macro_rows, schedule.macro_lanes
    schedule.pair_kernels = kernels
    return schedule


cdef void choose_tested_tiles(
    Schedule *schedule, Py_ssize_t batch, Py_ssize_t most_rows
) noexcept nogil:
    """Find the macro-tile that finishes soonest. Each one packs its own rows and lanes."""
    cdef Py_ssize_t lines = schedule.pair_kernels.panel_lines, threads = schedule.threads
    cdef Py_ssize_t all_rows = schedule.rows.size, all_lanes = schedule.lanes.size
    cdef Py_ssize_t fewest = ceil_div(all_rows, most_rows), row_parts, waves, rows, lanes, tiles
    cdef double cost, least = INFINITY, straggling = 0.1 if threads > 1 else 0
    for row_parts in range(fewest, fewest + 2 * threads - 1):
        rows = min(round_up(ceil_div(all_rows, row_parts), lines), all_rows)
        tiles = batch * ceil_div(all_rows, rows)
        for waves in range(1, 5):
            lanes = round_up(ceil_div(all_lanes, max(1, waves * threads // tiles)), lines)
            cost = PER_TESTED_PRODUCT * rows * lanes + PER_PACKED_ELEMENT * (rows + lanes)
            cost *= ceil_div(tiles * ceil_div(all_lanes, lanes), threads) + straggling
            if cost < least:
                least, schedule.macro_rows, schedule.macro_lanes = cost, rows, lanes


cdef bint schedule_test(Task *task, const PairKernels *kernels, int threads) noexcept nogil:
    cdef const Job *job = task.job
    cdef const Launch *launch = task.launch
    cdef const Summary *summary = &program_of(task, 0).summary
    cdef Py_ssize_t lines = kernels.panel_lines, m = launch.m.size, n = launch.n.size
    if job.arithmetic.settings.tested_steps == NONE or summary.positions > MOST_TESTED_POSITIONS:
        return False
    if job.operands[SRC].view.type != EMU_bf16:
        return False
    # A block may have few rows, but takes as long with few lanes as with all.
    cdef bint swapped = m < n if min(m, n) < lines else is_column_major(&job.operands[DST].view)
    if max(m, n) < lines // 2:
        return False
    cdef View b = transposed_if(job.operands[side_of(swapped, True)].view, swapped)
    if min(m, n) < lines and 2 not in (b.row, b.col):  # Packing would take most of the time.
        return False
    cdef double per_term = PER_TESTED_PRODUCT * m * n + PER_PACKED_ELEMENT * (m + n)
    threads = threads_for(per_term * summary.positions * launch.batch, threads)
    cdef Py_ssize_t panel = panel_words(summary, lines)
    cdef Py_ssize_t panels = thread_words(job, threads) // 2 // panel, b_panels = 1
    if panels < 2:
        return False
    # Rows of b are read best in long runs.
    if b.col == 2:
        b_panels = min(<Py_ssize_t>PACKED_ROW_LANES // lines, panels // 2)
    cdef Schedule *schedule = start_schedule(task, kernels, swapped, threads)
    choose_tested_tiles(schedule, launch.batch, (panels - b_panels) * lines)
    schedule.method, schedule.packed_lanes = BY_ROUNDING_TEST, b_panels * lines
    schedule.pair_words = (ceil_div(schedule.macro_rows, lines) + b_panels) * panel
    schedule.pair_words += (2 * summary.slots + 2) * SLOT_WORDS
    return True


cdef bint leaves_threads_idle(const Task *task, Py_ssize_t lines, int threads) noexcept nogil:
    """Both methods give all of k to one thread, whereas `partitions` can share out a split k."""
    cdef const Launch *launch = task.launch
    cdef const Summary *summary = &program_of(task, 0).summary
    cdef double outputs = <double>launch.batch * launch.m.size * launch.n.size
    cdef double blocks = <double>launch.batch * ceil_div(launch.m.size, lines)
    blocks *= ceil_div(launch.n.size, lines)
    threads = threads_for(PER_GEMV_PRODUCT * outputs * summary.positions, threads)
    return summary.op_count > 1 and GAIN_OVER_MICRO_KERNEL * blocks < threads


cdef bint schedule_pairs(Task *task, int threads) noexcept nogil:
    """Set the task's schedule, and return True, if one of the two methods suits its launch."""
    if not has_plain_operands(task.job):
        return False
    cdef const PairKernels *kernels = emu_pair_kernels_for(task.job.kernels.name)
    if kernels == NULL or not only_adds_runs(program_of(task, 0), task.job.arithmetic.unit.terms):
        return False
    if leaves_threads_idle(task, kernels.panel_lines, threads):
        return False
    if min(task.launch.m.size, task.launch.n.size) <= MOST_GEMV_ROWS:
        return schedule_gemv(task, kernels, threads)
    return schedule_test(task, kernels, threads)
