"""A convolution's input, seen as the matrix that im2col would build."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class TapOrder:
    """A convolution's k in the order (ic // block, kd, kh, kw, ic % block).

    Zeros fill the last block of the `channels`, and follow each row of the kernel up to `width`.
    """

    channels: int
    block: int
    width: int

    def length(self, kernel: Triple) -> int:
        return -(-self.channels // self.block) * self.block * kernel[0] * kernel[1] * self.width

    def columns(self, kernel: Triple) -> np.ndarray:
        """For each k index, its place in the order (ic, kd, kh, kw), or -1 if it is a zero."""
        places = np.arange(self.channels * math.prod(kernel)).reshape(self.channels, *kernel)
        ends = (-self.channels % self.block, 0, 0, self.width - kernel[2])
        padded = np.pad(places, [(0, end) for end in ends], constant_values=-1)
        return padded.reshape(len(padded) // self.block, self.block, -1).swapaxes(1, 2).ravel()


@dataclass(frozen=True)
class Window:
    """Row (mb, od, oh, ow) and column (ic, kd, kh, kw) of src, both row-major, is the element

        image[..., mb, ic, od * stride[0] - padding[0] + kd * dilation[0], ...]

    The array bound as src is then the image: any batch dims, then (mb, ic, d, h, w).
    Positions outside it are read as 0, whatever src's zero point and scale.

    `channels_last` says that the image or the weights are stored so, which sways cuDNN's choice of
    kernel. Only the problem that a back end runs has a `tap_order`, which rearranges the columns.
    """

    image: Triple
    output: Triple
    kernel: Triple
    stride: Triple
    padding: Triple
    dilation: Triple
    channels_last: bool = False
    tap_order: TapOrder | None = None
