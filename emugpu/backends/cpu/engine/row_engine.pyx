"""The row engine's entry point: takes blocks of rows through a plan's passes, in parallel."""

from libc.stdint cimport uint16_t
from libc.stdlib cimport free, malloc

from ._emugpu_engine cimport borrow_scratch, get_threads, return_scratch, run_parallel
from .interrupts cimport Interrupts, check_signals, must_stop
from .isa cimport chosen_kernels
from .native cimport (
    emu_fetch_increment,
    emu_float_mode,
    emu_raise_flag,
    emu_restore_float_mode,
    emu_set_float_mode,
    emu_word,
)
from .row_records cimport (
    EACH_COLUMN,
    EACH_ROW,
    MAX_OPERANDS,
    Instruction,
    Layout,
    Location,
    Operand,
    Pass,
    Program,
    Reduction,
    Tile,
    Worker,
)
from .row_reductions cimport finish_reduction, row_kernels_for, start_reduction
from .row_steps cimport chosen_step_kernel, mufu_tables
from .row_tiles cimport run_tile


cdef enum:
    ELEMENTS_PER_CLAIM = 1 << 14
    GIVEN = -1
    KEPT_SCRATCH_BYTES = 10_000_000  # A longer row's memory is freed after the call.

# An item is one span of one block.
ctypedef struct Shared:
    Worker worker  # what each thread starts from
    Py_ssize_t items, items_per_claim
    Interrupts interrupts
    int out_of_memory
    char rest_of_cache_line[64]
    Py_ssize_t claims


cdef inline void seek_block(Worker *worker, const Worker *first, Py_ssize_t index) noexcept nogil:
    cdef const Program *program = worker.program
    cdef const Layout *layout = &program.layout
    cdef Py_ssize_t row = index % layout.blocks * layout.block_rows, dim, place
    cdef int number
    worker.rows = min(layout.block_rows, layout.rows - row)
    for number in range(program.operand_count):
        worker.addresses[number] = (
            first.addresses[number] + row * program.operands[number].row_stride
        )
    index //= layout.blocks
    for dim in range(layout.outer_dims):
        place = index % layout.outer_sizes[dim]
        index //= layout.outer_sizes[dim]
        for number in range(program.operand_count):
            worker.addresses[number] += place * program.operands[number].outer_strides[dim]


cdef bint run_passes(
    Worker *worker, Py_ssize_t begin, Interrupts *interrupts, bint is_caller, Py_ssize_t *work
) noexcept nogil:
    """Run one span of the block, from column `begin`. Returns False if it was interrupted."""
    cdef const Program *program = worker.program
    cdef const Layout *layout = &program.layout
    cdef const Pass *each
    cdef Py_ssize_t end = min(begin + layout.span_columns, layout.columns), rows
    cdef Tile tile
    cdef int index
    for index in range(program.pass_count):
        each = &program.passes[index]
        if each.covers == EACH_ROW:
            tile = Tile(True, 0, worker.rows, 0, 1, 1, worker.rows)
            run_tile(worker, each, &tile)
            continue
        rows = worker.rows
        if each.covers == EACH_COLUMN:
            rows, worker.has_columns = not worker.has_columns, True
        if each.reduction >= 0:
            start_reduction(worker, &program.reductions[each.reduction])
        tile.across, tile.row = layout.across, 0
        while tile.row < rows:
            tile.rows, tile.column = min(layout.tile_rows, rows - tile.row), begin
            while tile.column < end:
                tile.columns = min(layout.tile_columns, end - tile.column)
                tile.lines = tile.columns if tile.across else tile.rows
                tile.width = tile.rows if tile.across else tile.columns
                run_tile(worker, each, &tile)
                work[0] += tile.rows * tile.columns
                if must_stop(interrupts, is_caller, work):
                    return False
                tile.column += tile.columns
            tile.row += tile.rows
        if each.reduction >= 0:
            finish_reduction(worker, &program.reductions[each.reduction])
    return True


cdef void run_items(Shared *shared, Worker *worker, bint is_caller) noexcept nogil:
    cdef const Layout *layout = &worker.program.layout
    cdef Py_ssize_t item, first, begin, work = 0
    while True:
        first = emu_fetch_increment(&shared.claims) * shared.items_per_claim
        for item in range(first, first + shared.items_per_claim):
            if item >= shared.items:
                return
            seek_block(worker, &shared.worker, item // layout.spans)
            begin = item % layout.spans * layout.span_columns
            if not run_passes(worker, begin, &shared.interrupts, is_caller, &work):
                return


cdef void run_worker(void *context, int index, int is_caller) noexcept nogil:
    cdef Shared *shared = <Shared *>context
    cdef Worker worker = shared.worker
    cdef size_t size = 4 * (worker.program.tiles_words + worker.program.block_words)
    cdef emu_float_mode mode
    worker.tiles = <emu_word *>(malloc(size) if size > KEPT_SCRATCH_BYTES else borrow_scratch(size))
    if worker.tiles == NULL:
        emu_raise_flag(&shared.out_of_memory)
        return
    worker.block, worker.has_columns = worker.tiles + worker.program.tiles_words, False
    emu_set_float_mode(&mode)
    run_items(shared, &worker, is_caller)
    emu_restore_float_mode(&mode)
    if size > KEPT_SCRATCH_BYTES:
        free(worker.tiles)
    else:
        return_scratch(worker.tiles)


cdef void while_waiting(void *context) noexcept nogil:
    check_signals(&(<Shared *>context).interrupts)


cdef class RowProgram:
    """A loaded row plan. `row_loader.py` makes the arguments."""

    cdef Program program
    cdef list memory
    cdef Py_ssize_t address_count, items, items_per_claim, most_threads
    cdef Py_ssize_t fixed[MAX_OPERANDS]  # each operand's address, or GIVEN

    def __cinit__(self, layout, code, str special_functions, bytes table):
        self.memory = [table, code.fixed]
        self.program.table = <const uint16_t *><const char *>table
        self.program.mufu = mufu_tables(special_functions)
        self.set_layout(layout)
        self.set_operands(layout.operands, code.fixed)
        self.set_code(code)

    cdef void *allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Memory that lives as long as the program."""
        cdef bytearray memory = bytearray((count + 1) * size)
        self.memory.append(memory)
        return <char *>memory

    cdef const Py_ssize_t *integers(self, values) except NULL:
        cdef Py_ssize_t *copy = <Py_ssize_t *>self.allocate(len(values), sizeof(Py_ssize_t))
        for index, value in enumerate(values):
            copy[index] = value
        return copy

    cdef set_layout(self, given):
        cdef Layout *layout = &self.program.layout
        layout.across, layout.rows, layout.columns = given.across, given.rows, given.columns
        layout.block_rows, layout.span_columns, layout.tile_rows, layout.tile_columns = given.tiling
        layout.blocks = (layout.rows + layout.block_rows - 1) // layout.block_rows
        layout.spans = (layout.columns + layout.span_columns - 1) // layout.span_columns
        layout.outer_dims, layout.column_dims = len(given.outer_sizes), len(given.column_sizes)
        layout.outer_sizes = self.integers(given.outer_sizes)
        layout.column_sizes = self.integers(given.column_sizes)
        self.items = layout.blocks * layout.spans
        for size in given.outer_sizes:
            self.items *= size
        self.items_per_claim = 1 + ELEMENTS_PER_CLAIM // (layout.block_rows * layout.span_columns)

    cdef set_operands(self, given, dict fixed):
        if len(given) > MAX_OPERANDS:
            raise ValueError(f"a row plan has at most {MAX_OPERANDS} operands")
        cdef Operand *operands = <Operand *>self.allocate(len(given), sizeof(Operand))
        for index, (number, stride, outer, columns) in enumerate(given):
            operands[index] = Operand(number, stride, self.integers(outer), self.integers(columns))
            known = fixed.get(index, GIVEN)
            self.fixed[index] = <Py_ssize_t><const char *>known if type(known) is bytes else known
        self.program.operands, self.program.operand_count = operands, len(given)
        self.address_count = len(given) - len(fixed)

    cdef set_code(self, code):
        cdef Program *program = &self.program
        cdef Instruction *steps = <Instruction *>self.allocate(
            len(code.instructions), sizeof(Instruction)
        )
        cdef Pass *passes = <Pass *>self.allocate(len(code.passes), sizeof(Pass))
        cdef Reduction *reductions = <Reduction *>self.allocate(
            len(code.reductions), sizeof(Reduction)
        )
        cdef unsigned *constants = <unsigned *>self.allocate(len(code.constants), 4)
        cdef Instruction *step
        cdef Reduction *how
        for index, (kind, number, to, sources) in enumerate(code.instructions):
            step = &steps[index]
            step.code, step.number, step.source_count = kind, number, len(sources)
            step.to = Location(to[0], to[1], to[2])
            for which, source in enumerate(sources):
                step.sources[which] = Location(source[0], source[1], source[2])
        for index, each in enumerate(code.passes):
            passes[index] = Pass(each[0], each[1], each[2], each[3])
        for index, each in enumerate(code.reductions):
            how = &reductions[index]
            how.kind, how.offsets = each.kind, each.offsets
            how.room, how.result = each.room, each.result
            how.partials, how.run = each.order.partials, each.order.run
            how.join_count = len(each.order.joins)
            how.joins = self.integers([number for join in each.order.joins for number in join])
            if edges := each.order.edges:
                how.vector, how.head_threads = edges.vector, edges.head_threads
                how.body_multiple, how.spacing = edges.body_multiple, edges.spacing
        for index, bits in enumerate(code.constants):
            constants[index] = bits
        program.instructions, program.passes, program.reductions = steps, passes, reductions
        program.pass_count, program.constants = len(code.passes), <emu_word *>constants
        program.tiles_words, program.block_words = code.tiles_words, code.block_words
        program.partials_offset = code.partials_offset
        claims = (self.items + self.items_per_claim - 1) // self.items_per_claim
        self.most_threads = max(1, min(claims, code.most_threads))

    def run(self, *addresses):
        """Run on the outputs and then the inputs, whose layouts must be the plan's."""
        if len(addresses) != self.address_count:
            raise TypeError(f"the plan takes {self.address_count} addresses, not {len(addresses)}")
        cdef Shared shared
        cdef Worker *worker = &shared.worker
        cdef Py_ssize_t index, taken = 0
        for index in range(self.program.operand_count):
            worker.addresses[index] = self.fixed[index]
            if self.fixed[index] == GIVEN:
                worker.addresses[index] = addresses[taken]
                taken += 1
        worker.program, worker.kernels = &self.program, chosen_kernels()
        worker.row_kernels, worker.step = row_kernels_for(worker.kernels.name), chosen_step_kernel()
        shared.items, shared.items_per_claim, shared.claims = self.items, self.items_per_claim, 0
        shared.interrupts, shared.out_of_memory = Interrupts(False, 0), False
        cdef int threads = min(self.most_threads, get_threads()) if self.most_threads > 1 else 1
        run_on_pool(&shared, threads)


cdef int run_on_pool(Shared *shared, int threads) except -1:
    with nogil:
        run_parallel(run_worker, while_waiting, shared, threads)
    if shared.interrupts.interrupted:
        return -1
    if shared.out_of_memory:
        raise MemoryError("there is no memory left for the emulator's scratch buffers")
    return 0
