"""Random operands, and the many ways of laying one out in memory."""

import numpy as np
from oracle import BF16

F32, F16, S32, S8, U8 = map(np.dtype, ("f4", "f2", "i4", "i1", "u1"))
TYPES = {"f32": F32, "f16": F16, "bf16": BF16, "s32": S32, "s8": S8, "u8": U8}
GAP = 0xFF  # As a float of any width, a run of these bytes is a NaN.

LIMITS = np.finfo(F32)
_SIZES = [0, LIMITS.smallest_subnormal, 1e-40, LIMITS.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 88.72283]
_SIZES += [88.72284, 103.9, 104, 2**23 - 0.5, 2**23 + 1, 2**24, LIMITS.max, np.inf, np.nan]
SPECIAL = np.array(_SIZES + [-float(size) for size in _SIZES], F32)


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def random(rng, shape, dtype=F32):
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype)
    limits = np.iinfo(np.int16 if dtype == S32 else dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)


def sweep(count):
    """`count` values spread over every binade, as many where activations live, and the edges."""
    patterns = np.arange(0, 2**32, 2**32 // count | 1).astype(np.uint32).view(F32)
    usual = [np.linspace(-reach, reach, count // 2, dtype=F32) for reach in (6, 105)]
    return np.concatenate([SPECIAL, patterns[~np.isnan(patterns)], *usual])


def _strided(values, strides, offset=0):
    """A copy of `values` with these byte strides, in a buffer that is otherwise all GAP."""
    reach = [stride * max(n - 1, 0) for n, stride in zip(values.shape, strides, strict=True)]
    before = offset - sum(step for step in reach if step < 0)
    size = offset + sum(map(abs, reach)) + values.itemsize + 16
    buffer = np.full(size, GAP, np.uint8)
    array = np.ndarray(values.shape, values.dtype, buffer, before, strides)
    array[...] = values
    return array


def _nested(values, order=None, step=None, padding=0, offset=0):
    """`order` lists the axes from outermost to innermost; `step` is the innermost stride."""
    strides, stride = [0] * values.ndim, step or values.itemsize
    for axis in reversed(range(values.ndim) if order is None else order):
        strides[axis] = stride
        stride *= max(values.shape[axis], 1) + padding
    return _strided(values, strides, offset)


def _last_two_swapped(values):
    axes = list(range(values.ndim))
    return axes[:-2] + axes[:-3:-1]


def _reversed(values):
    return _strided(values, [-stride for stride in _nested(values).strides])


def _byte_swapped(values):
    return values if values.dtype == BF16 else values.astype(values.dtype.newbyteorder())


LAYOUTS = {
    "dense": _nested,
    "transposed": lambda x: _nested(x, _last_two_swapped(x)),
    "padded": lambda x: _nested(x, padding=3),
    "padded_transposed": lambda x: _nested(x, _last_two_swapped(x), padding=1),
    "fortran": lambda x: _nested(x, range(x.ndim)[::-1]),
    "every_other": lambda x: _nested(x, step=2 * x.itemsize),
    "every_other_transposed": lambda x: _nested(x, _last_two_swapped(x), 2 * x.itemsize),
    "reversed": _reversed,
    "unaligned": lambda x: _nested(x, offset=1),
    "unaligned_transposed": lambda x: _nested(x, _last_two_swapped(x), offset=3),
    "record_field": lambda x: _nested(x, step=x.itemsize + 1),
    "byte_swapped": lambda x: _nested(_byte_swapped(x)),
    "byte_swapped_transposed": lambda x: _nested(_byte_swapped(x), _last_two_swapped(x)),
}


def transposed_if(flag, values):
    return LAYOUTS["transposed" if flag else "dense"](values)


def in_any_layout(rng, values):
    common = ["dense", "transposed"]
    return LAYOUTS[pick(rng, common if rng.random() < 0.5 else LAYOUTS)](values)


def owner(array):
    """The array whose memory this one is a view of."""
    return owner(array.base) if isinstance(array.base, np.ndarray) else array
