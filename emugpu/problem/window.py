"""A convolution's input, seen as the matrix that im2col would build."""

from __future__ import annotations

from dataclasses import dataclass

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Window:
    """Row (mb, od, oh, ow) and column (ic, kd, kh, kw) of src, both row-major, is the element

        image[..., mb, ic, od * stride[0] - padding[0] + kd * dilation[0], ...]

    The array bound as src is then the image: any batch dims, then (mb, ic, d, h, w).
    Positions outside it are read as 0, whatever src's zero point and scale.
    """

    image: Triple
    output: Triple
    kernel: Triple
    stride: Triple
    padding: Triple
    dilation: Triple
