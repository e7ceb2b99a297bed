# Checks for Ctrl-C while the engine runs without the GIL.

from .native cimport emu_raise_flag, emu_read_flag, emu_seconds


cdef extern from "Python.h":
    # Declared without `except`: the exception stays pending until the threads have wound down.
    int run_signal_handlers "PyErr_CheckSignals"()


cdef enum:
    WORK_BETWEEN_CLOCKS = 1 << 20
    CHECKS_PER_SECOND = 10

ctypedef struct Interrupts:
    int interrupted
    double signals_due  # the time of the next check, which only the calling thread uses


cdef inline void check_signals(Interrupts *interrupts) noexcept nogil:
    """Run Python's signal handlers if a check is due. Only the calling thread may call this."""
    cdef double now = emu_seconds()
    if interrupts.signals_due == 0:
        interrupts.signals_due = now + 1.0 / CHECKS_PER_SECOND
    elif now >= interrupts.signals_due and not emu_read_flag(&interrupts.interrupted):
        interrupts.signals_due = now + 1.0 / CHECKS_PER_SECOND
        with gil:
            if run_signal_handlers():
                emu_raise_flag(&interrupts.interrupted)


cdef inline bint must_stop(
    Interrupts *interrupts, bint is_caller, Py_ssize_t *work_since_clock
) noexcept nogil:
    """Whether the call was interrupted. It reads the clock seldom, since that is slow."""
    if is_caller and work_since_clock[0] > WORK_BETWEEN_CLOCKS:
        work_since_clock[0] = 0
        check_signals(interrupts)
    return emu_read_flag(&interrupts.interrupted)
