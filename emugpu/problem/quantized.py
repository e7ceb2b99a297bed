"""Quantized tensors with their scales and zero points, and the common quantization schemes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.problem.dtypes import DType, as_dtype, types_by_numpy
from emugpu.problem.foreign import from_torch, is_torch, torch_type
from emugpu.problem.groups import Grouped, spread
from emugpu.problem.packed import Packed, pack
from emugpu.problem.post_ops import as_integer


class Scheme(NamedTuple):
    """A quantization scheme. By default a scale has the input's type and covers a whole axis."""

    type: DType
    scale_type: DType | None = None
    group: int | None = None

    @property
    def has_zero_points(self) -> bool:
        return self.type in (DType.U4, DType.U8)


SCHEMES = {
    **{str(type_): Scheme(type_) for type_ in (DType.U4, DType.S4, DType.U8, DType.S8)},
    **{str(type_): Scheme(type_, DType.F32) for type_ in (DType.F8_E4M3, DType.F8_E5M2)},
    "mxfp8": Scheme(DType.F8_E4M3, DType.E8M0, 32),
    "mxfp4": Scheme(DType.F4_E2M1, DType.E8M0, 32),
    "nvfp4": Scheme(DType.F4_E2M1, DType.F8_E4M3, 16),
}
_WIDE_FLOATS = (DType.F32, DType.F16, DType.BF16)


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """Represents `(values - zero_points) * scales * tensor_scale`. Made by `emugpu.quantize`.

    Each scale and zero point applies to a block of shape `groups`. 4-bit `values` are `Packed`.
    """

    values: Any
    scales: np.ndarray
    zero_points: np.ndarray | None
    groups: tuple[int, ...]
    tensor_scale: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return types_by_numpy()[self.values.dtype].numpy

    @property
    def nbytes(self) -> int:
        """The bytes of the values, scales and zero points together."""
        values = self.values.buffer if isinstance(self.values, Packed) else self.values
        return sum(x.nbytes for x in (values, self.scales, self.zero_points) if x is not None)

    @property
    def T(self) -> Quantized:
        """A view with the last two dims exchanged."""
        if self.ndim < 2:
            return self
        return replace(
            self,
            values=self.values.T if isinstance(self.values, Packed) else self.values.mT,
            scales=self.scales.mT,
            zero_points=None if self.zero_points is None else self.zero_points.mT,
            groups=(*self.groups[:-2], *self.groups[:-3:-1]),
        )

    @in_default_float_mode
    def dequantize(self) -> np.ndarray:
        """The tensor's real values, in f32."""
        result = np.asarray(self.values).astype(np.float32)
        scales, points = self._params
        if points is not None:
            result -= spread(points.values.astype(np.float32), self.groups, self.shape)
        result *= spread(scales.values.astype(np.float32), self.groups, self.shape)
        return result

    @property
    def _params(self) -> tuple[Grouped, Grouped | None]:
        """The scales and zero points to pass to `matmul`. The scales include `tensor_scale`."""
        scales = self.scales if self.tensor_scale == 1 else self._combined_scales()
        points = None if self.zero_points is None else Grouped(self.zero_points, self.groups)
        return Grouped(scales, self.groups), points

    def _combined_scales(self) -> np.ndarray:
        """`scales * tensor_scale`. It costs more than a GEMV, so it is kept until they change."""
        content = self.scales.tobytes("A")
        last: tuple[bytes, np.ndarray] | None = self.__dict__.get("_widened")
        if last is None or last[0] != content:
            whole = self.scales.astype(np.float32) * np.float32(self.tensor_scale)
            last = self.__dict__["_widened"] = content, whole
        return last[1]

    def __repr__(self) -> str:
        return f"<Quantized: {self.shape} {self.dtype} in groups of {self.groups}>"


@in_default_float_mode
def quantize(
    tensor: Any, scheme: str, *, group: Any = None, axis: int | None = None, scale_dtype: Any = None
) -> Quantized:
    """Quantize a tensor by rounding to nearest, with a scale for each group.

    Args:
        scheme: "u4" or "u8", with zero points; "s4", "s8", "f8_e4m3" or "f8_e5m2", without;
            or "mxfp8", "mxfp4" or "nvfp4".
        group: How many elements along `axis` share a scale; the last group may be short. By
            default 32 for MX, 16 for NVFP4, and else the whole axis. A tuple gives a block over
            the last axes, such as (128, 128).
        axis: The k axis, which the GEMM sums over. By default -2, for weights; use -1 for src.
        scale_dtype: f32, f16 or bf16. By default the tensor's own for integers, and f32 for fp8.
    """
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise InvalidProblem(f"unknown scheme {scheme!r}; expected one of {', '.join(SCHEMES)}")
    chosen = SCHEMES[scheme]
    array = from_torch(tensor, "the tensor") if is_torch(tensor) else np.asarray(tensor)
    scale_type = _scale_type(scheme, types_by_numpy().get(array.dtype), scale_dtype)
    x = _finite_f32(array)
    groups = _groups(x.shape, chosen.group if group is None else group, axis)
    high = np.maximum(_reduce_groups(np.maximum, x, groups), 0).astype(np.float64)
    low = np.minimum(_reduce_groups(np.minimum, x, groups), 0).astype(np.float64)
    top, largest = np.maximum(high, -low), float(chosen.type.limits.max)

    points, tensor_scale = None, 1.0
    if scale_type == DType.E8M0:
        exponents = np.frexp(top)[1] - np.frexp(largest)[1]
        scales = np.ldexp(1.0, np.where(top > 0, exponents, -127).clip(-127, 127))
        scales = scales.astype(scale_type.numpy)
    elif scale_type == DType.F8_E4M3:
        limits = scale_type.limits
        whole = top.max(initial=0) / largest / float(limits.max)
        tensor_scale = float(_round_scales_up(np.asarray(whole), DType.F32))
        wanted = top / largest / tensor_scale
        scales = wanted.clip(float(limits.smallest_normal), float(limits.max))
        scales = scales.astype(np.float32).astype(scale_type.numpy)
    elif chosen.has_zero_points:
        scales = _round_scales_up((high - low) / largest, scale_type)
        points = np.rint(-low / scales.astype(np.float64)).clip(0, largest).astype(np.uint8)
    else:
        scales = _round_scales_up(top / largest, scale_type)

    x /= spread(scales.astype(np.float32) * np.float32(tensor_scale), groups, x.shape)
    if not chosen.type.is_float:
        np.rint(x, out=x)
    if points is not None:
        x += spread(points, groups, x.shape)
        points = points.astype(chosen.type.numpy)
    values = x.clip(float(chosen.type.limits.min), largest, out=x).astype(chosen.type.numpy)
    stored = pack(values) if chosen.type.bits == 4 else values
    return Quantized(stored, scales, points, groups, tensor_scale)


def _scale_type(scheme: str, own: DType | None, asked: Any) -> DType:
    usual = SCHEMES[scheme].scale_type or (own if own and own in _WIDE_FLOATS else DType.F32)
    type_ = usual if asked is None else torch_type(asked) or as_dtype(asked, "scale_dtype")
    allowed = _WIDE_FLOATS if usual in _WIDE_FLOATS else (usual,)
    if type_ not in allowed:
        raise InvalidProblem(f"scale_dtype is {type_}; {scheme} takes {', '.join(allowed)}")
    return type_


def _finite_f32(array: np.ndarray) -> np.ndarray:
    if not array.ndim or (array.dtype.kind not in "iuf" and array.dtype not in types_by_numpy()):
        raise InvalidProblem(
            f"the tensor is {array.dtype} of shape {array.shape}; expected an array of real numbers"
        )
    with np.errstate(over="ignore"):
        x = array.astype(np.float32)
    if not np.isfinite(x).all():
        raise InvalidProblem("the tensor holds a NaN, an infinity or a value beyond f32")
    return x


def _groups(shape: tuple[int, ...], group: Any, axis: int | None) -> tuple[int, ...]:
    rank = len(shape)
    if isinstance(group, tuple | list):
        if len(group) > rank or axis is not None:
            raise InvalidProblem(f"group is {group}; expected at most {rank} sizes, and no axis")
        return (1,) * (rank - len(group)) + Grouped(None, tuple(group)).groups
    along = as_integer(-min(2, rank) if axis is None else axis, "axis", -rank, rank - 1) % rank
    size = max(shape[along], 1) if group is None else as_integer(group, "group", 1)
    return tuple(size if dim == along else 1 for dim in range(rank))


def _reduce_groups(function: np.ufunc, x: np.ndarray, groups: tuple[int, ...]) -> np.ndarray:
    for axis, group in enumerate(groups):
        if group > 1 and x.shape[axis]:
            x = function.reduceat(x, np.arange(0, x.shape[axis], group), axis)
    return x


def _round_scales_up(wanted: np.ndarray, type_: DType) -> np.ndarray:
    """Round scales up to positive values of `type_`, so that no quantized value is clipped."""
    if wanted.max(initial=0) > float(type_.limits.max):
        raise InvalidProblem(
            f"a scale of {wanted.max():g} is beyond {type_}; use scale_dtype='f32'"
        )
    wanted = np.where(wanted > 0, np.maximum(wanted, 2.0**-126), 1.0)
    scales = np.array(wanted.astype(np.float32).astype(type_.numpy))
    scales.view(f"u{scales.itemsize}")[...] += scales.astype(np.float64) < wanted
    return scales
