"""From Python's objects to the engine's records. A record comes as a dict of its fields."""

cimport numpy as cnp
from libc.stdint cimport int32_t

from .isa cimport portable_kernels
from .native cimport (
    EMU_CHAIN_HALVES,
    EMU_CHAIN_S16_PAIRS,
    EMU_CHAIN_S8_QUADS,
    Block,
    EMU_s32,
    View,
    emu_itemsize,
    emu_word,
)
from .records cimport (
    MAX_OPERANDS,
    NONE,
    SRC,
    Grouping,
    Joining,
    Op,
    Operand,
    Run,
    Staging,
    Step,
)

from emugpu.backends.cpu.engine.isa import TYPE_NUMBERS
from emugpu.problem.dtypes import DType

cnp.import_array()

cdef dict TYPE_OF_NUMPY = {type_.numpy.num: TYPE_NUMBERS[type_] for type_ in DType}


cdef class StoredArithmetic:
    """`names` numbers the operands, and starts with src, the weights and dst."""

    def __cinit__(self, tuple names, settings, stagings, steps, groupings, unit, window):
        if len(names) > MAX_OPERANDS:
            raise ValueError("the plan has too many operands")
        self.names = names
        self.record.settings = settings
        self.record.staging = stagings
        self.steps = bytearray(len(steps) * sizeof(Step))
        self.record.steps = <Step *><char *>self.steps
        for index, step in enumerate(steps):
            (<Step *>self.record.steps)[index] = step
        self.groupings = bytearray(len(groupings) * sizeof(Grouping))
        self.record.groupings = <Grouping *><char *>self.groupings
        for index, grouping in enumerate(groupings):
            (<Grouping *>self.record.groupings)[index] = grouping
        if unit is not None:
            self.record.unit = unit
        if window is not None:
            self.record.window = window

    cdef int bind(self, Job *job, const Kernels *kernels, dict arrays) except -1:
        cdef int number
        if kernels.multiply[self.record.settings.chain] == NULL:
            kernels = portable_kernels()
        job.arithmetic, job.kernels = &self.record, kernels
        for number in range(self.record.settings.operand_count):
            array = arrays[self.names[number]]
            if cnp.PyArray_Check(array):
                bind_array(job, number, <cnp.ndarray>array)
            else:
                bind_packed(job, number, array.buffer, array.desc)
        choose_kernels(job, self.names, arrays)
        return 0


cdef class StoredRoute:
    def __cinit__(self, outline, ops, runs, joinings):
        self.record.outline = outline
        self.ops = bytearray(len(ops) * sizeof(Op))
        self.record.ops = <Op *><char *>self.ops
        for index, op in enumerate(ops):
            (<Op *>self.record.ops)[index] = op
        self.runs = bytearray(len(runs) * sizeof(Run))
        self.record.runs = <Run *><char *>self.runs
        for index, (position, term, count, step) in enumerate(runs):
            (<Run *>self.record.runs)[index] = Run(position, term, count, step)
        self.joinings = bytearray(len(joinings) * sizeof(Joining))
        self.record.joinings = <Joining *><char *>self.joinings
        for index, joining in enumerate(joinings):
            (<Joining *>self.record.joinings)[index] = joining


cdef class StoredLaunches:
    """Each launch names one of `routes` by its number."""

    def __cinit__(self, launches, routes):
        self.count = len(launches)
        self.owners = (
            bytearray(len(launches) * sizeof(Launch)),
            bytearray(len(routes) * sizeof(Route)),
            tuple(routes),
        )
        self.launches = <Launch *><char *>self.owners[0]
        self.routes = <Route *><char *>self.owners[1]
        for index, launch in enumerate(launches):
            self.launches[index] = launch
        for index, route in enumerate(routes):
            self.routes[index] = (<StoredRoute?>route).record


cdef int bind_array(Job *job, int number, cnp.ndarray array) except -1:
    cdef Operand *operand = &job.operands[number]
    cdef bint is_image = number == SRC and job.arithmetic.settings.has_window
    cdef int own_dims = 5 if is_image else 2
    cdef int dim, batch_dims = job.arithmetic.settings.batch_dims
    operand.view = View(
        cnp.PyArray_BYTES(array),
        stride_from_end(array, 1),
        stride_from_end(array, 0),
        TYPE_OF_NUMPY[cnp.PyArray_TYPE(array)],
        cnp.PyArray_ISBYTESWAPPED(array),
        False,
        False,
    )
    for dim in range(batch_dims):
        operand.batch_strides[dim] = stride_from_end(array, own_dims + batch_dims - 1 - dim)
    if is_image:
        for dim in range(5):
            job.image_strides[dim] = stride_from_end(array, 4 - dim)
        # Gathering runs along the output positions, which are src's rows.
        operand.view.row, operand.view.col = emu_itemsize(operand.view.type), 0
    return 0


cdef inline Py_ssize_t stride_from_end(cnp.ndarray array, int position) noexcept:
    """Broadcasting is a zero stride."""
    cdef int dim = cnp.PyArray_NDIM(array) - 1 - position
    return cnp.PyArray_STRIDE(array, dim) if dim >= 0 and cnp.PyArray_DIM(array, dim) > 1 else 0


cdef int bind_packed(Job *job, int number, cnp.ndarray buffer, desc) except -1:
    cdef Operand *operand = &job.operands[number]
    cdef int dim, batch_dims = job.arithmetic.settings.batch_dims
    strides = [stride if size > 1 else 0 for size, stride in zip(desc.shape, desc.strides)]
    strides = [0] * (batch_dims + 2 - len(strides)) + strides
    operand.view = View(
        cnp.PyArray_BYTES(buffer),
        strides[batch_dims],
        strides[batch_dims + 1],
        TYPE_NUMBERS[desc.type],
        False,
        True,
        False,
    )
    for dim in range(batch_dims):
        operand.batch_strides[dim] = strides[dim]
    return 0


cdef int choose_kernels(Job *job, tuple names, dict arrays) except -1:
    """Small integers allow faster kernels. Their sum is the same in any order, so several terms
    can go in one instruction."""
    cdef const Staging *staging
    cdef long long size, largest = 0
    cdef int side
    job.chain, job.terms_per_word = job.arithmetic.settings.chain, 1
    for side in range(2):
        staging = &job.arithmetic.staging[side]
        job.has_codes[side] = staging.decoding.is_possible and lies_in_whole_bytes(job, side)
        if job.arithmetic.settings.sums_integers:
            largest = max(largest, largest_difference(job, staging, names, arrays))
        elif job.has_codes[side] and staging.decoding.exact_up_to:
            size = largest_difference(job, staging, names, arrays)
            job.has_codes[side] = size < staging.decoding.exact_up_to
    if job.arithmetic.settings.sums_halves and job.kernels.multiply[<int>EMU_CHAIN_HALVES] != NULL:
        job.chain = EMU_CHAIN_HALVES
    if not job.arithmetic.settings.sums_integers:
        return 0
    if largest < 1 << 7 and job.kernels.multiply[<int>EMU_CHAIN_S8_QUADS] != NULL:
        job.chain, job.terms_per_word = EMU_CHAIN_S8_QUADS, 4
    elif largest < 1 << 15 and job.kernels.multiply[<int>EMU_CHAIN_S16_PAIRS] != NULL:
        job.chain, job.terms_per_word = EMU_CHAIN_S16_PAIRS, 2
    return 0


cdef long long largest_difference(
    const Job *job, const Staging *staging, tuple names, dict arrays
) except -1:
    """The least n for which every element less its zero point lies from -n - 1 to n."""
    cdef long long least = 0, most = 0
    cdef int32_t only
    cdef Block one = Block(<emu_word *>&only, 1, 1, 1)
    if staging.zero_point != NONE and job.operands[staging.zero_point].view.type == EMU_s32:
        zero_points = arrays[names[staging.zero_point]]
        if zero_points.size == 1:
            job.kernels.load(&job.operands[staging.zero_point].view, &one, True)
            least = most = only
        elif zero_points.size:
            least, most = zero_points.min(), zero_points.max()
    return max(staging.most - least, most - staging.least - 1)


cdef bint lies_in_whole_bytes(const Job *job, int side) noexcept:
    """Whether one axis has neighbouring elements, and a step along any other is whole bytes."""
    cdef const Operand *operand = &job.operands[side]
    cdef Py_ssize_t others = operand.view.row + operand.view.col - 1
    cdef int dim
    for dim in range(job.arithmetic.settings.batch_dims):
        others |= operand.batch_strides[dim]
    if operand.view.packed and others & 1:
        return False
    return operand.view.row == 1 or operand.view.col == 1
