"""Converts Python objects to the structures of `records.pxd`, each given as a dict of its fields.

The `Stored` classes own the memory that those structures point to.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t

from .isa cimport portable_kernels
from .native cimport (
    EMU_DOT_F16_INPUTS,
    EMU_DOT_S16X2,
    EMU_DOT_S8X4,
    Block,
    EMU_s32,
    View,
    emu_itemsize,
    emu_word,
)
from .program cimport StoredProgram
from .records cimport MAX_OPERANDS, NONE, SRC, Conversion, Grouping, Operand, Step

from emugpu.backends.cpu.engine.isa import TYPE_NUMBERS
from emugpu.problem.dtypes import DType

cnp.import_array()

cdef dict TYPE_OF_NUMPY = {}  # filled on first use, since it needs ml_dtypes


cdef class StoredArithmetic:
    """`names` lists the operands in the order of their numbers: src, weights, dst, and the rest."""

    def __cinit__(self, tuple names, settings, conversions, steps, groupings, unit, window):
        if len(names) > MAX_OPERANDS:
            raise ValueError("the plan has too many operands")
        self.names = names
        self.record.settings = settings
        self.record.conversion = conversions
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
        """Fill in `job` for one call's arrays, which must outlive it."""
        cdef int number
        if kernels.multiply[self.record.settings.dot_kind] == NULL:
            kernels = portable_kernels()
        job.arithmetic, job.kernels = &self.record, kernels
        for number in range(self.record.settings.operand_count):
            array = arrays[self.names[number]]
            if cnp.PyArray_Check(array):
                bind_array(job, number, <cnp.ndarray>array)
            else:
                bind_nibbles(job, number, array.buffer, array.desc)
        choose_kernels(job, self.names, arrays)
        return 0


cdef class StoredLaunches:
    """A table of launches, each of which has an index into `programs`."""

    def __cinit__(self, launches, programs):
        self.count = len(launches)
        self.owners = (
            bytearray(len(launches) * sizeof(Launch)),
            bytearray(len(programs) * sizeof(Program)),
            tuple(programs),
        )
        self.launches = <Launch *><char *>self.owners[0]
        self.programs = <Program *><char *>self.owners[1]
        for index, launch in enumerate(launches):
            self.launches[index] = launch
        for index, program in enumerate(programs):
            self.programs[index] = (<StoredProgram?>program).record

    @property
    def nbytes(self):
        """The size of the programs' tables. It may grow in the first run."""
        return sum(program.nbytes for program in self.owners[2])


cdef int bind_array(Job *job, int number, cnp.ndarray array) except -1:
    cdef Operand *operand = &job.operands[number]
    cdef bint is_image = number == SRC and job.arithmetic.settings.has_window
    cdef int own_dims = 5 if is_image else 2
    cdef int dim, batch_dims = job.arithmetic.settings.batch_dims
    if not TYPE_OF_NUMPY:
        TYPE_OF_NUMPY.update({type_.numpy.num: TYPE_NUMBERS[type_] for type_ in DType})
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
    """The stride of an axis, counted from the last. It is 0 if the axis is absent or broadcast."""
    cdef int dim = cnp.PyArray_NDIM(array) - 1 - position
    return cnp.PyArray_STRIDE(array, dim) if dim >= 0 and cnp.PyArray_DIM(array, dim) > 1 else 0


cdef int bind_nibbles(Job *job, int number, cnp.ndarray buffer, desc) except -1:
    """Bind an array that has two 4-bit elements in each byte."""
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


cdef inline bint has_kernel(const Job *job, int dot_kind) noexcept:
    return job.kernels.multiply[dot_kind] != NULL


cdef int choose_kernels(Job *job, tuple names, dict arrays) except -1:
    """Select faster kernels where the types and zero points allow them. Integer sums are the same
    in any order, so small integers can go two or four to an instruction."""
    cdef const Conversion *conversion
    cdef long long size, largest = 0
    cdef int side
    job.dot_kind, job.k_per_word = job.arithmetic.settings.dot_kind, 1
    for side in range(2):
        conversion = &job.arithmetic.conversion[side]
        job.is_quantized[side] = conversion.dequantizer.is_possible and has_byte_strides(job, side)
        if job.arithmetic.settings.sums_integers:
            largest = max(largest, largest_difference(job, conversion, names, arrays))
        elif job.is_quantized[side] and conversion.dequantizer.exact_up_to:
            size = largest_difference(job, conversion, names, arrays)
            job.is_quantized[side] = size < conversion.dequantizer.exact_up_to
    if job.arithmetic.settings.has_f16_inputs and has_kernel(job, EMU_DOT_F16_INPUTS):
        job.dot_kind = EMU_DOT_F16_INPUTS
    if not job.arithmetic.settings.sums_integers:
        return 0
    if largest < 1 << 7 and has_kernel(job, EMU_DOT_S8X4):
        job.dot_kind, job.k_per_word = EMU_DOT_S8X4, 4
    elif largest < 1 << 15 and has_kernel(job, EMU_DOT_S16X2):
        job.dot_kind, job.k_per_word = EMU_DOT_S16X2, 2
    return 0


cdef long long largest_difference(
    const Job *job, const Conversion *conversion, tuple names, dict arrays
) except -1:
    """The least n such that every value minus its zero point lies in [-n - 1, n]."""
    cdef long long least = 0, most = 0
    cdef int32_t only
    cdef Block one = Block(<emu_word *>&only, 1, 1, 1)
    if conversion.zero_point != NONE and job.operands[conversion.zero_point].view.type == EMU_s32:
        zero_points = arrays[names[conversion.zero_point]]
        if zero_points.size == 1:
            job.kernels.load(&job.operands[conversion.zero_point].view, &one, True)
            least = most = only
        elif zero_points.size:
            least, most = zero_points.min(), zero_points.max()
    return max(conversion.most - least, most - conversion.least - 1)


cdef bint has_byte_strides(const Job *job, int side) noexcept:
    """Whether one matrix axis has unit stride, and all other strides are whole bytes."""
    cdef const Operand *operand = &job.operands[side]
    cdef Py_ssize_t others = operand.view.row + operand.view.col - 1
    cdef int dim
    for dim in range(job.arithmetic.settings.batch_dims):
        others |= operand.batch_strides[dim]
    if operand.view.nibbles and others & 1:
        return False
    return operand.view.row == 1 or operand.view.col == 1
