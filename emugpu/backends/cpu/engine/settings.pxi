# The instruction set and the number of threads.

cdef int usable_cpus = 1
cdef int thread_limit = 0  # threadpoolctl's, while it differs from the default


def getenv(bytes name):
    """A variable, or "". `os.environ` takes as long as a small product does."""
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


cdef int default_threads() except -1:
    text = getenv(b"EMUGPU_NUM_THREADS")
    if not text:
        return min(usable_cpus, <int>EMU_MAX_THREADS)
    if not text.strip().isdecimal() or int(text) < 1:
        raise InvalidProblem(f"EMUGPU_NUM_THREADS is {text!r}; expected a positive integer")
    return min(int(text), EMU_MAX_THREADS)


cpdef int get_threads() except -1:
    return thread_limit or default_threads()


def set_threads(count):
    global thread_limit
    count = max(1, min(count, EMU_MAX_THREADS))
    thread_limit = 0 if count == default_threads() else count


def set_usable_cpus(int count):
    global usable_cpus
    usable_cpus = count
