"""Private: sets IEEE's default floating-point mode, which rounds to nearest and keeps subnormals.

Other libraries switch on flush-to-zero for a whole thread, and Python and NumPy obey it. So every
entry point of emugpu that computes sets the default mode, and restores the caller's afterwards.
"""

cimport cython

from functools import wraps


cdef extern from "host.h":
    ctypedef struct emu_float_mode:
        pass

    void emu_set_float_mode(emu_float_mode *saved)
    void emu_restore_float_mode(const emu_float_mode *saved)


@cython.final
cdef class DefaultFloatMode:
    """A context manager that sets the default mode. An instance must not be nested in itself."""

    cdef emu_float_mode saved

    def __enter__(self):
        emu_set_float_mode(&self.saved)

    def __exit__(self, kind, error, traceback):
        emu_restore_float_mode(&self.saved)


def in_default_float_mode(function):
    """A decorator that sets the default mode. On hot paths, `DefaultFloatMode` is cheaper."""

    def call(*arguments, **keywords):
        cdef emu_float_mode saved
        emu_set_float_mode(&saved)
        try:
            return function(*arguments, **keywords)
        finally:
            emu_restore_float_mode(&saved)

    return wraps(function)(call)
