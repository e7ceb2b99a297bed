"""Chooses the kernels for this CPU, and exports the C enums of steps, types and kinds of dot."""

from libc.stdlib cimport getenv as c_getenv
from libc.string cimport strcmp

from .native cimport (
    EMU_TO_BF16,
    EMU_TO_F16,
    EMU_UNROUNDED,
    emu_all_kernels,
    emu_dot_names,
    emu_step_names,
    emu_type_names,
)

from emugpu.errors import InvalidProblem


cdef dict numbered(const char **names):
    found = {}
    while names[len(found)] != NULL:
        found[names[len(found)].decode().removeprefix("step_").lower()] = len(found)
    return found


STEP_NUMBERS = numbered(<const char **>emu_step_names)
TYPE_NUMBERS = numbered(<const char **>emu_type_names)
DOT_NUMBERS = numbered(<const char **>emu_dot_names)
DEQUANTIZER_ROUNDINGS = {"f32": EMU_UNROUNDED, "f16": EMU_TO_F16, "bf16": EMU_TO_BF16}


def getenv(bytes name):
    """An environment variable, or "" if unset. `os.environ` is as slow as a whole small matmul."""
    cdef const char *value = c_getenv(name)
    return "" if value == NULL else value.decode(errors="replace")


def available_isas():
    cdef int index = 0
    names = []
    while emu_all_kernels[index] != NULL:
        if emu_all_kernels[index].usable():
            names.append(emu_all_kernels[index].name.decode())
        index += 1
    return tuple(names)


def chosen_isa():
    return chosen_kernels().name.decode()


cdef const Kernels *chosen_kernels() except NULL:
    """The table that EMUGPU_ISA names, or else the fastest that this CPU supports."""
    cdef const char *wanted = c_getenv("EMUGPU_ISA")
    cdef bint takes_any = wanted == NULL or not wanted[0]
    cdef const Kernels *kernels
    cdef int index = 0
    while emu_all_kernels[index] != NULL:
        kernels = emu_all_kernels[index]
        if kernels.usable() and (takes_any or not strcmp(wanted, kernels.name)):
            return kernels
        index += 1
    raise InvalidProblem(
        f"EMUGPU_ISA is {getenv(b'EMUGPU_ISA')!r}; this CPU has {', '.join(available_isas())}"
    )


cdef const Kernels *portable_kernels() noexcept:
    cdef int index = 0
    while emu_all_kernels[index + 1] != NULL:
        index += 1
    return emu_all_kernels[index]
