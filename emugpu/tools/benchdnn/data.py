"""Test data whose sums a correct kernel computes exactly, so that any error is a bug.

Every element is a nonzero integer times a power of two. The integers are as large as they can be
while every partial sum, in any order, still fits the accumulator's significand. At even k the large
ones are in src and at odd k in the weights, so a kernel that drops bits of either fails. The power
of two scales the results into the range where post-ops are nonlinear and an 8-bit dst does not
saturate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.tolerance import Precision
from emugpu.formats.benchdnn.lowering import Lowered
from emugpu.problem.attributes import PARAMS, ZERO_POINTS
from emugpu.problem.dtypes import DType
from emugpu.problem.groups import spread
from emugpu.problem.post_ops import Binary, PRelu, Select, condition_name, operand_of, post_op_name
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc
from emugpu.tools.benchdnn.arguments import as_type, has_sum


def _exact(type_: DType) -> tuple[int, int]:
    """A range in which every integer is a value of the type, and of f32."""
    if not type_.is_float:
        return max(int(type_.limits.min), -(2**24)), min(int(type_.limits.max), 2**24)
    return -(2 << type_.limits.nmant), 2 << type_.limits.nmant


# A sum of K products of random sign exceeds 8 sqrt(K) times the largest with a chance of 3e-14.
_SIGMAS = 8
# A scale with more significant bits than this leaves too few for the data.
_LARGEST_SCALE_DIGITS = 64
_LARGE_EVERY, _FIRST_LARGE = 8, 5
_F16_CEILING = 2.0**14

Values = dict[str, Any]


class Data(NamedTuple):
    values: Values  # by operand; dst is there only if a sum post-op reads it
    slack: float  # the most that a correct kernel's sum can be off; nearly always 0


@dataclass(frozen=True)
class _InputRange:
    """The integers that src or the weights can hold, once the zero point is subtracted.

    They are `sign * (offset + i)`, for i from 1 to `limit`.
    """

    sign: int  # 0 if both signs fit
    offset: int
    limit: int
    holds_zero: bool
    is_scalable: bool  # it is a wide float, so it can be scaled by a power of two
    grain: float  # every scale is a multiple of this power of two
    top_scale: float
    is_half: bool  # it passes through f16, whose range is narrow
    error: float  # the relative error of operand conversion; nearly always 0

    @property
    def digits(self) -> float:
        return self.top_scale / self.grain


class _ProductBounds(NamedTuple):
    """Bounds on the product of a src integer and a weights integer."""

    cancel: bool  # their signs are random
    usual: float  # in most rows and columns
    large: float  # in every eighth row and column, to exercise the whole range of 8-bit types
    density: float  # the share of nonzeros in src; below 1 if even products of 1 are too large
    gain: float  # the overall scale from a sum to a result


def checking_data(lowered: Lowered, precision: Precision, rng: np.random.Generator) -> Data:
    problem, significand, blocks = lowered.problem, 2**precision.sums, precision.blocks
    values = _params(lowered, rng)
    kept_bits = zip(("src", "weights"), precision.factors, strict=True)
    inputs = [_input_range(problem, name, values, bits) for name, bits in kept_bits]
    products = _product_bounds(problem, significand, values, inputs)
    usual, large = _sizes(products.usual, *inputs), _sizes(products.large, *inputs)
    k = max(problem.src.shape[-1], 1)
    typical, reach = _growth(k * products.density, products.cancel)
    typical *= max(1, _largest_product(usual, *inputs) / 3)
    reach *= _largest_product(large, *inputs)

    units = _units(inputs, _target(problem.dst.type) / products.gain / typical, large)
    for index, name in enumerate(("src", "weights")):
        sizes = _size_of_each(problem, name, usual[index], large[index])
        numbers = _integers(rng, problem.operands()[name].shape, sizes, inputs[index].sign)
        numbers += inputs[index].sign * inputs[index].offset
        if name == "src" and products.density < 1:
            numbers *= rng.random(numbers.shape, np.float32) < products.density
        numbers *= units[index]
        if (param := problem.attrs.params().get(f"{name}_zero_point")) is not None:
            points = values[f"{name}_zero_point"].astype(np.float32)
            numbers += spread(points, param.groups if points.ndim else (), numbers.shape)
        values[name] = numbers

    scale = math.prod(units) * math.prod(matrix.top_scale for matrix in inputs)
    grid = math.prod(units) * math.prod(matrix.grain for matrix in inputs)
    typical, reach = typical * scale, reach * scale
    if problem.bias is not None:
        values["bias"], step = _around(rng, problem.bias, max(typical, 4 * grid), grid)
        reach, grid = reach + _largest_magnitude(values, "bias"), min(grid, step)
    values |= _post_op_operands(problem, rng, typical * _largest_magnitude(values, "output_scale"))

    roundings = 0
    if reach > grid * significand:
        roundings = 2 if precision.is_integer else k + 4
    if blocks > 1 and ("output_scale" in values or has_sum(problem)):
        roundings += 2 * blocks  # each block is scaled, and added to dst
    # If the products all have one sign, their rounding errors may all add up.
    slack = (roundings**0.5 if products.cancel else roundings) / significand
    return Data(values, reach * (slack + sum(matrix.error for matrix in inputs)))


def _growth(count: float, cancel: bool) -> tuple[float, float]:
    """For `count` products of size 1: their typical sum, and their largest partial sum."""
    return (count**0.5, min(count, _SIGMAS * count**0.5)) if cancel else (count, count)


def _product_bounds(
    problem: Problem, significand: int, values: Values, inputs: list[_InputRange]
) -> _ProductBounds:
    k = max(problem.src.shape[-1], 1)
    along_k = problem.src.strides[-1], problem.weights.strides[-2]
    cancel = any(
        matrix.sign == 0 and step != 0 for matrix, step in zip(inputs, along_k, strict=True)
    )
    typical, largest = _growth(k, cancel)
    digits = [matrix.digits for matrix in inputs if matrix.digits <= _LARGEST_SCALE_DIGITS]
    large = significand / 2 / math.prod(digits) / largest  # the other half is the bias's

    gain = math.prod(matrix.top_scale for matrix in inputs)
    gain *= _largest_magnitude(values, "output_scale") / _largest_magnitude(values, "dst_scale")
    if problem.dst.type == DType.S32:
        large /= max(1, gain / 64)  # nocopy's dst zero point wraps if a result saturates
    gain = min(max(gain, 2**-6), 2**6)

    usual = large
    has_room = problem.dst.type in (DType.F32, DType.S32) and not problem.attrs.post_ops
    if not has_room and not any(matrix.is_scalable for matrix in inputs):
        target = _target(problem.dst.type if problem.dst.type.bits == 4 else DType.S8)
        usual = min(large, 3 * target / gain / typical)
    if len(digits) < len(inputs):
        large = min(large, 16 * max(usual, 1))  # the sums round, and the largest set the slack
    density = 1.0
    if usual < 1 and inputs[0].holds_zero:
        density = max(usual**2 if cancel else usual, min(1, 64 / k))
    return _ProductBounds(cancel, usual, large, density, gain)


def _params(lowered: Lowered, rng: np.random.Generator) -> Values:
    problem = lowered.problem
    values: Values = {}
    for name, desc in problem.operands().items():
        if name == "dst_scale" and problem.attrs.dynamic_scale:
            continue
        if name in lowered.values:
            numbers: Any = lowered.values[name]
        elif name in ZERO_POINTS:
            types = desc.type, problem.operands()[PARAMS[name]].type
            unsigned = any(type_.limits.min == 0 for type_ in types)
            numbers = rng.integers(0 if unsigned else -4, 5, desc.shape)
        elif name in PARAMS:
            numbers = rng.integers(2, 9, desc.shape) / (4 if desc.type.is_float else 2)
        else:
            continue
        values[name] = as_type(numbers, desc.type)
    return values


def _largest_magnitude(values: Values, name: str) -> float:
    """An operand's largest magnitude, or 1 if it is absent, all zero or not finite."""
    top = float(np.abs(np.asarray(values.get(name, 1), np.float64)).max(initial=0))
    return top if 0 < top < math.inf else 1.0


def _input_range(problem: Problem, name: str, values: Values, bits: int) -> _InputRange:
    """The range of src or of the weights, if the kernel keeps `bits` significant bits of them."""
    type_ = problem.operands()[name].type
    points = np.unique(
        np.asarray(values.get(f"{name}_zero_point", 0)).astype(np.int64)
    ).tolist() or [0]
    low, high = _exact(type_)[0] - points[0], _exact(type_)[1] - points[-1]
    if min(-low, high) >= min(16, _exact(type_)[1] // 3):
        sign, offset, limit = 0, 0, min(-low, high)
    else:
        sign, near, far = (1, low, high) if high > -low else (-1, -high, -low)
        offset = max(near - 1, 0)
        limit = far - offset
    scales = np.unique(np.asarray(values.get(f"{name}_scale", 1), np.float64)).tolist()
    ratios = [scale.as_integer_ratio() for scale in scales if 0 < scale < math.inf]
    grain = min(((top & -top) / bottom for top, bottom in ratios), default=1.0)
    is_scalable = type_.is_float and type_.bits > 8 and f"{name}_zero_point" not in values
    top, error = _largest_magnitude(values, f"{name}_scale"), 0.0
    if bits < 24 and (room := int(2**bits * grain / top) - offset) >= 1:
        limit = min(limit, room)
    elif bits < 24:
        error = 3 * 2.0**-bits
    is_half = type_ == DType.F16 or bits == 11
    return _InputRange(
        sign, offset, limit, low <= 0 <= high, is_scalable, grain, top, is_half, error
    )


def _sizes(product: float, src: _InputRange, weights: _InputRange) -> list[tuple[int, int]]:
    """The largest integers at even and at odd k, in src and the weights, for a given product."""

    def wide_and_narrow(wide: _InputRange, narrow: _InputRange) -> tuple[int, int]:
        large = min(max(int(product // min(3, max(1, int(product**0.5)))), 1), wide.limit)
        return large, min(max(int(product // large), 1), narrow.limit)

    even, odd = wide_and_narrow(src, weights), wide_and_narrow(weights, src)
    return [(even[0], odd[1]), (even[1], odd[0])]


def _largest_product(sizes: list[tuple[int, int]], src: _InputRange, weights: _InputRange) -> int:
    pairs = zip(sizes[0], sizes[1], strict=True)
    return max((a + src.offset) * (w + weights.offset) for a, w in pairs)


def _target(dst: DType) -> float:
    """How large a typical result should be."""
    return 2 if dst.bits == 4 else 4 if dst.is_float else 32 if dst.is_8bit else 1024


def _power_of_two(value: float) -> float:
    return 2.0 ** math.floor(math.log2(value))


def _units(inputs: list[_InputRange], wanted: float, sizes: list[tuple[int, int]]) -> list[float]:
    """The powers of two that scale src and the weights. Their product is near `wanted`."""
    units, scalable = [], [matrix.is_scalable for matrix in inputs]
    for index, matrix in enumerate(inputs):
        unit = wanted ** (1 / sum(scalable[index:])) if scalable[index] else 1.0
        if matrix.is_half and scalable[index]:
            least = 2**-24 / (min(matrix.grain, 1) if matrix.digits <= _LARGEST_SCALE_DIGITS else 1)
            unit = min(max(unit, least), _F16_CEILING / max(sizes[index]))
        units.append(_power_of_two(unit))
        wanted /= units[-1]
    return units


def _size_of_each(
    problem: Problem, name: str, usual: tuple[int, int], large: tuple[int, int]
) -> np.ndarray:
    """The largest integer for each element of a matrix."""
    k = problem.src.shape[-1]
    sizes = np.array([usual, large], np.float32)[:, np.arange(k) % 2]
    lines = problem.dst.shape[-2 if name == "src" else -1] if usual != large else 1
    by_line: np.ndarray = sizes[(np.arange(lines) % _LARGE_EVERY == _FIRST_LARGE).astype(np.intp)]
    return by_line if name == "src" else by_line.T


def _integers(
    rng: np.random.Generator, shape: tuple[int, ...], sizes: Any, sign: int
) -> np.ndarray:
    """Random integers from 1 to `sizes`, as f32. A sign of 0 stands for random signs."""
    numbers = rng.random(shape, np.float32)
    if sign == 0:
        numbers -= np.float32(0.5 - 2**-25)  # symmetric, and never 0
        numbers *= 2 * sizes
        return np.asarray(np.copysign(np.ceil(np.abs(numbers)), numbers, out=numbers))
    return np.asarray(sign * np.ceil((1 - numbers) * sizes))


def _around(
    rng: np.random.Generator, desc: TensorDesc, size: float, grid: float
) -> tuple[np.ndarray, float]:
    """Random nonzero values up to about `size`, and their spacing, which is a power of two.

    For a float type the spacing is at least `grid`, unless `size` is smaller than that.
    """
    low, high = _exact(desc.type)
    step = 1.0
    if desc.type.is_float:
        size = min(size, float(desc.type.limits.max) / 4)
        step = max(_power_of_two(size / min(high, 2**10)) * 2, min(grid, _power_of_two(size)))
    levels = min(max(int(size / step), 3), high)
    return _integers(rng, desc.shape, levels, sign=0 if low else 1) * np.float32(step), step


def _post_op_operands(problem: Problem, rng: np.random.Generator, typical: float) -> Values:
    """The post-ops' operands. Multipliers are small, and the rest are as large as the results."""
    typical = min(max(typical, 2**-20), 2**20)
    values = {}
    if has_sum(problem):
        values["dst"], _ = _around(rng, problem.dst, typical, _power_of_two(typical / 16))
    for index, op in enumerate(problem.attrs.post_ops):
        if (desc := operand_of(op)) is not None:
            is_multiplier = isinstance(op, PRelu) or (
                isinstance(op, Binary) and op.alg in ("mul", "div")
            )
            size = 2 if is_multiplier else typical
            values[post_op_name(index)], _ = _around(rng, desc, size, _power_of_two(size / 16))
        if isinstance(op, Select):
            values[condition_name(index)] = rng.integers(-1, 3, op.condition.shape)
    return values
