"""The floating-point modes that other libraries leave a thread in."""

import ctypes
import platform
from contextlib import contextmanager

import pytest

# The word of glibc's `fenv_t` that holds MXCSR or FPCR, and each mode's bits in it.
_WORD, MODES = {
    "x86_64": (7, {"flush": 0x8040, "up": 0x4000, "down": 0x2000}),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22}),
}.get(platform.machine() if platform.libc_ver()[0] == "glibc" else "", (0, {}))

in_each_mode = pytest.mark.parametrize("mode", MODES)


@contextmanager
def float_mode(name):
    """The block must leave the mode as it found it."""
    libm, (before, state) = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8 * 2)()
    libm.fegetenv(before)
    libm.fegetenv(state)
    state[_WORD] |= MODES[name]
    libm.fesetenv(state)
    try:
        yield
        libm.fegetenv(state)
    finally:
        libm.fesetenv(before)
    assert state[_WORD] & sum(MODES.values()) == MODES[name], "the mode was not restored"
