"""The arguments of a call, with the defaults filled in."""

from dataclasses import dataclass, field

import numpy as np

from .arithmetic import BF16, f32

TYPE_NAMES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int32": "s32",
    "int8": "s8",
    "uint8": "u8",
}
BYTES = {"s8", "u8"}


def type_name(dtype):
    return TYPE_NAMES.get(dtype.name)


def kind(op):
    return type(op).__name__


@dataclass
class Call:
    src: np.ndarray
    weights: np.ndarray
    out: object = None
    dtype: object = None
    bias: object = None
    output_scale: object = None
    scales: object = None
    zero_points: object = None
    post_ops: object = ()
    dropout: object = None
    device: object = None
    impl: object = None
    strategy: object = None
    # These two say where and how a call runs, and so cannot change its result.
    backend: object = None
    check: bool = False
    dropped_axes: list = field(default_factory=list, init=False)

    def __post_init__(self):
        if self.src.ndim == 1:
            self.src = np.array(self.src)[None, :].copy()
            self.dropped_axes.append(-2)
        if self.weights.ndim == 1:
            self.weights = np.array(self.weights)[:, None].copy()
            self.dropped_axes.append(-1)
        batch = np.broadcast_shapes(self.src.shape[:-2], self.weights.shape[:-2])
        self.shape = (*batch, self.src.shape[-2], self.weights.shape[-1])
        self.inputs = {type_name(self.src.dtype), type_name(self.weights.dtype)}
        self.scales = dict(self.scales or {})
        points = (self.zero_points or {}).items()
        # oneDNN takes a single zero point of 0, or an output scale of 1, as not set.
        self.zero_points = {k: np.asarray(v) for k, v in points if np.size(v) != 1 or np.any(v)}
        if np.size(self.output_scale) == 1 and np.all(self.output_scale == 1):
            self.output_scale = None
        self.dtype = np.dtype(self.dtype or self._default_dtype())
        if not self.dtype.isnative:
            self.dtype = self.dtype.newbyteorder("=")

    def _default_dtype(self):
        if self.out is not None:
            return self.out.dtype
        if self.inputs <= BYTES and not self.scales and self.output_scale is None:
            return np.int32
        return {("f16",): np.float16, ("bf16",): BF16}.get(tuple(self.inputs), np.float32)

    @property
    def result_shape(self):
        rank = len(self.shape)
        return tuple(n for i, n in enumerate(self.shape) if i - rank not in self.dropped_axes)

    def spread(self, operand):
        """An operand that broadcasts against the result, at the full shape of the product."""
        return np.broadcast_to(operand, self.result_shape).reshape(self.shape)

    def post_op(self, name):
        return next((op for op in self.post_ops if kind(op) == name), None)

    def zero_point(self, name):
        return self.zero_points.get(name, np.int32(0))

    @property
    def alpha(self):
        return f32(1 if self.output_scale is None else self.output_scale)

    @property
    def beta(self):
        op = self.post_op("Sum")
        return f32(0 if op is None else op.scale)
