"""Checked mode: the GPU's threads stepped one at a time, with every access examined.

`kernels` is what one EU thread does, and the place to start reading. `machine` is the GPU that
runs such threads, `shares` says which of them sums which terms, and `memory` and `local` are what
they read and write.
"""

from emugpu.backends.checked.machine import load

__all__ = ["load"]
