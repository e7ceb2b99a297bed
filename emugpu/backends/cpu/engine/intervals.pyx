"""The rounding test's first pass alone, so that its bound can be checked."""

from libc.stdint cimport uint16_t

import numpy as np

from .isa cimport chosen_kernels
from .native cimport Unit, emu_word
from .pairs cimport (
    EMU_CHUNK_TERMS,
    EMU_MOST_PANEL_LINES,
    Lines,
    PairBlock,
    PairKernels,
    PairPanels,
    emu_pair_kernels_for,
)
from .records cimport ceil_div, round_up


def enclose(src, weights, Unit unit):
    """The ends (low, high) of the intervals that hold the unit's sequential sums of two bf16
    matrices. Returns None if the instruction set has no rounding test, or a value is out of range.
    """
    cdef const PairKernels *kernels = emu_pair_kernels_for(chosen_kernels().name)
    if kernels == NULL:
        return None
    cdef Py_ssize_t lines = kernels.panel_lines, row, lane, end, r, l
    a_panels, b_panels = packed(kernels, src, unit.terms), packed(kernels, weights.T, unit.terms)
    if a_panels is None or b_panels is None:
        return None
    cdef float[:, ::1] a = a_panels, b = b_panels
    result = np.empty((2, len(a) * lines, len(b) * lines), np.float32)
    cdef float[:, :, ::1] all_ends = result
    cdef emu_word ends[2 * EMU_MOST_PANEL_LINES * EMU_MOST_PANEL_LINES]
    cdef PairBlock block
    block.rows, block.depth, block.unit = lines, round_up(len(weights), unit.terms), &unit
    for row in range(len(a)):
        for lane in range(len(b)):
            block.a, block.b = panel_at(a, row, lines), panel_at(b, lane, lines)
            kernels.enclose(&block, ends)
            for end in range(2):
                for r in range(lines):
                    for l in range(lines):
                        all_ends[end, row * lines + r, lane * lines + l] = (
                            ends[(end * lines + r) * lines + l]
                        )
    return tuple(result[:, : len(src), : weights.shape[1]])


cdef PairPanels panel_at(float[:, ::1] panels, Py_ssize_t index, Py_ssize_t lines) noexcept:
    return PairPanels(&panels[index, 2 * lines], &panels[index, 0], panels.shape[1])


cdef object packed(const PairKernels *kernels, matrix, int terms):
    cdef const uint16_t[:, :] rows = matrix.view(np.uint16)
    cdef Lines lines = Lines(
        <const char *>&rows[0, 0], rows.strides[1], rows.strides[0], rows.shape[1], rows.shape[0]
    )
    cdef Py_ssize_t width = kernels.panel_lines, pairs = round_up(lines.depth, EMU_CHUNK_TERMS) // 2
    panels = np.zeros((ceil_div(lines.count, width), (2 + pairs) * width), np.float32)
    cdef PairPanels first = panel_at(panels, 0, width)
    return panels if kernels.pack(&lines, &first, terms) else None
