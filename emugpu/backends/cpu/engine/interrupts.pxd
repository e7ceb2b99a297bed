# Ctrl-C, for threads that do not hold the GIL.

from .native cimport emu_raise_flag, emu_read_flag, emu_seconds


cdef extern from "Python.h":
    # Declared without `except`: the exception stays pending until the threads have wound down.
    int run_signal_handlers "PyErr_CheckSignals"()


cdef enum:
    WORK_BETWEEN_CLOCKS = 1 << 20
    LOOKS_PER_SECOND = 10

ctypedef struct Watch:
    int interrupted
    double signals_due  # the calling thread's alone


cdef inline void look_for_signals(Watch *watch) noexcept nogil:
    cdef double now = emu_seconds()
    if watch.signals_due == 0:
        watch.signals_due = now + 1.0 / LOOKS_PER_SECOND
    elif now >= watch.signals_due and not emu_read_flag(&watch.interrupted):
        watch.signals_due = now + 1.0 / LOOKS_PER_SECOND
        with gil:
            if run_signal_handlers():
                emu_raise_flag(&watch.interrupted)


cdef inline bint must_stop(
    Watch *watch, bint is_caller, Py_ssize_t *work_since_clock
) noexcept nogil:
    if is_caller and work_since_clock[0] > WORK_BETWEEN_CLOCKS:
        work_since_clock[0] = 0
        look_for_signals(watch)
    return emu_read_flag(&watch.interrupted)
