"""Patching PTX to use Hopper's own instructions, which no OpenCL build option enables.

The source holds them as marked comments. NVIDIA's driver returns a built program as PTX text, and
accepts such text as a binary. In between, they are uncommented and the target is changed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from emugpu.errors import Unsupported

_MARK = "//hopper "

# Before this version, the assembler took the strides of a tensor map in other units.
_LEAST_VERSION = (8, 6)


class PatchRefused(Unsupported):
    """The driver's PTX cannot be patched, or the driver does not load the patched text."""


def patched(ptx: str, directives: Sequence[str]) -> str:
    """The PTX for the target sm_90a, with `directives` on the kernel `gemm`."""
    version = re.search(r"^\.version (\d+)\.(\d+)", ptx, re.MULTILINE)
    if version is None or _MARK not in ptx:
        raise PatchRefused("its binary is not PTX with comments")
    if (int(version[1]), int(version[2])) < _LEAST_VERSION:
        raise PatchRefused(f"its PTX is version {version[1]}.{version[2]}, and 8.6 is needed")
    ptx, targets = re.subn(r"^\.target sm_\w+", ".target sm_90a", ptx, flags=re.MULTILINE)
    lines = "".join(f"\n{directive}" for directive in directives)
    ptx, kernels = re.subn(r"\.entry gemm\([^)]*\)", lambda entry: entry[0] + lines, ptx)
    if (targets, kernels) != (1, 1):
        raise PatchRefused("its PTX has an unknown form")
    return ptx.replace(_MARK, "")
