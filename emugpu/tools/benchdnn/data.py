"""Data on which a right kernel makes no error in its sums, so that any error shows.

Every element is a non-zero integer times a power of two. The integers are as large as they can be
while every partial sum, in any order, still fits the accumulator's significand. At even k the
large ones are in src and at odd k in the weights, so a kernel that drops bits of either fails.
The power of two brings the results to where post-ops bend and an 8-bit dst does not saturate.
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


# A sum of K terms with random signs passes 8 sqrt(K) times its largest term with a chance of 3e-14.
_SIGMAS = 8
# A scale with more significant bits than this leaves too few for the data.
_LARGEST_SCALE_DIGITS = 64
_LOUD_EVERY, _FIRST_LOUD = 8, 5
_F16_CEILING = 2.0**14

Values = dict[str, Any]


class Data(NamedTuple):
    values: Values  # by operand; dst is there only if a sum reads it
    slack: float  # the most that a right kernel's sum can be off; nearly always 0


@dataclass(frozen=True)
class _Side:
    """What src or the weights can hold, after the zero point: `sign * (offset + 1..limit)`."""

    sign: int  # 0 for both
    offset: int
    limit: int
    holds_zero: bool
    takes_unit: bool
    grain: float  # every scale is a multiple of this power of two
    top_scale: float
    is_half: bool  # it passes through f16, whose range is narrow
    error: float  # of staging, relative; nearly always 0

    @property
    def digits(self) -> float:
        return self.top_scale / self.grain


class _Terms(NamedTuple):
    """How large the terms of the sums may be, as products of two integers."""

    cancel: bool  # their signs are random
    quiet: float
    loud: float  # in every eighth row and column, which so try the whole range of 8-bit types
    density: float  # of src, which thins out where even terms of 1 would be too large
    gain: float  # from a sum to a result


def checking_data(lowered: Lowered, precision: Precision, rng: np.random.Generator) -> Data:
    problem, significand, blocks = lowered.problem, 2**precision.sums, precision.blocks
    values = _params(lowered, rng)
    factors = zip(("src", "weights"), precision.factors, strict=True)
    sides = [_side(problem, name, values, bits) for name, bits in factors]
    terms = _terms(problem, significand, values, sides)
    quiet, loud = _sizes(terms.quiet, *sides), _sizes(terms.loud, *sides)
    k = max(problem.src.shape[-1], 1)
    typical, reach = _growth(k * terms.density, terms.cancel)
    typical *= max(1, _largest_term(quiet, *sides) / 3)
    reach *= _largest_term(loud, *sides)

    units = _units(sides, _target(problem.dst.type) / terms.gain / typical, loud)
    for index, name in enumerate(("src", "weights")):
        sizes = _size_of_each(problem, name, quiet[index], loud[index])
        numbers = _integers(rng, problem.operands()[name].shape, sizes, sides[index].sign)
        numbers += sides[index].sign * sides[index].offset
        if name == "src" and terms.density < 1:
            numbers *= rng.random(numbers.shape, np.float32) < terms.density
        numbers *= units[index]
        if (param := problem.attrs.params().get(f"{name}_zero_point")) is not None:
            points = values[f"{name}_zero_point"].astype(np.float32)
            numbers += spread(points, param.groups if points.ndim else (), numbers.shape)
        values[name] = numbers

    scale = math.prod(units) * math.prod(side.top_scale for side in sides)
    grid = math.prod(units) * math.prod(side.grain for side in sides)
    typical, reach = typical * scale, reach * scale
    if problem.bias is not None:
        values["bias"], step = _around(rng, problem.bias, max(typical, 4 * grid), grid)
        reach, grid = reach + _top(values, "bias"), min(grid, step)
    values |= _later_operands(problem, rng, typical * _top(values, "output_scale"))

    roundings = 0
    if reach > grid * significand:
        roundings = 2 if precision.is_integer else k + 4
    if blocks > 1 and ("output_scale" in values or has_sum(problem)):
        roundings += 2 * blocks  # each block is scaled, and added to dst
    # Roundings of terms that all have one sign need not cancel either.
    slack = (roundings**0.5 if terms.cancel else roundings) / significand
    return Data(values, reach * (slack + sum(side.error for side in sides)))


def _growth(count: float, cancel: bool) -> tuple[float, float]:
    """A typical sum of so many terms of size 1, and the largest partial sum."""
    return (count**0.5, min(count, _SIGMAS * count**0.5)) if cancel else (count, count)


def _terms(problem: Problem, significand: int, values: Values, sides: list[_Side]) -> _Terms:
    k = max(problem.src.shape[-1], 1)
    along_k = problem.src.strides[-1], problem.weights.strides[-2]
    cancel = any(side.sign == 0 and step != 0 for side, step in zip(sides, along_k, strict=True))
    typical, largest = _growth(k, cancel)
    digits = [side.digits for side in sides if side.digits <= _LARGEST_SCALE_DIGITS]
    loud = significand / 2 / math.prod(digits) / largest  # the other half is the bias's

    gain = math.prod(side.top_scale for side in sides)
    gain *= _top(values, "output_scale") / _top(values, "dst_scale")
    if problem.dst.type == DType.S32:
        loud /= max(1, gain / 64)  # nocopy's dst zero point wraps if a result saturates
    gain = min(max(gain, 2**-6), 2**6)

    quiet = loud
    has_room = problem.dst.type in (DType.F32, DType.S32) and not problem.attrs.post_ops
    if not has_room and not any(side.takes_unit for side in sides):
        target = _target(problem.dst.type if problem.dst.type.bits == 4 else DType.S8)
        quiet = min(loud, 3 * target / gain / typical)
    if len(digits) < len(sides):
        loud = min(loud, 16 * max(quiet, 1))  # the sums round, and the loudest set the slack
    density = 1.0
    if quiet < 1 and sides[0].holds_zero:
        density = max(quiet**2 if cancel else quiet, min(1, 64 / k))
    return _Terms(cancel, quiet, loud, density, gain)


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


def _top(values: Values, name: str) -> float:
    """The largest magnitude, or 1 if there is none to speak of."""
    top = float(np.abs(np.asarray(values.get(name, 1), np.float64)).max(initial=0))
    return top if 0 < top < math.inf else 1.0


def _side(problem: Problem, name: str, values: Values, bits: int) -> _Side:
    """What src or the weights can hold, if staging keeps `bits` significant bits of each."""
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
    takes_unit = type_.is_float and type_.bits > 8 and f"{name}_zero_point" not in values
    top, error = _top(values, f"{name}_scale"), 0.0
    if bits < 24 and (room := int(2**bits * grain / top) - offset) >= 1:
        limit = min(limit, room)
    elif bits < 24:
        error = 3 * 2.0**-bits
    is_half = type_ == DType.F16 or bits == 11
    return _Side(sign, offset, limit, low <= 0 <= high, takes_unit, grain, top, is_half, error)


def _sizes(product: float, src: _Side, weights: _Side) -> list[tuple[int, int]]:
    """For src and then the weights: the largest integer at even k, and at odd k."""

    def wide_and_narrow(wide: _Side, narrow: _Side) -> tuple[int, int]:
        large = min(max(int(product // min(3, max(1, int(product**0.5)))), 1), wide.limit)
        return large, min(max(int(product // large), 1), narrow.limit)

    even, odd = wide_and_narrow(src, weights), wide_and_narrow(weights, src)
    return [(even[0], odd[1]), (even[1], odd[0])]


def _largest_term(sizes: list[tuple[int, int]], src: _Side, weights: _Side) -> int:
    pairs = zip(sizes[0], sizes[1], strict=True)
    return max((a + src.offset) * (w + weights.offset) for a, w in pairs)


def _target(dst: DType) -> float:
    """How large a typical result should be."""
    return 2 if dst.bits == 4 else 4 if dst.is_float else 32 if dst.is_8bit else 1024


def _power_of_two(value: float) -> float:
    return 2.0 ** math.floor(math.log2(value))


def _units(sides: list[_Side], wanted: float, sizes: list[tuple[int, int]]) -> list[float]:
    """A power of two for each of src and the weights. Their product is near `wanted`."""
    units, scalable = [], [side.takes_unit for side in sides]
    for index, side in enumerate(sides):
        unit = wanted ** (1 / sum(scalable[index:])) if scalable[index] else 1.0
        if side.is_half and scalable[index]:
            least = 2**-24 / (min(side.grain, 1) if side.digits <= _LARGEST_SCALE_DIGITS else 1)
            unit = min(max(unit, least), _F16_CEILING / max(sizes[index]))
        units.append(_power_of_two(unit))
        wanted /= units[-1]
    return units


def _size_of_each(
    problem: Problem, name: str, quiet: tuple[int, int], loud: tuple[int, int]
) -> np.ndarray:
    """The largest integer for each element of a matrix."""
    k = problem.src.shape[-1]
    sizes = np.array([quiet, loud], np.float32)[:, np.arange(k) % 2]
    lines = problem.dst.shape[-2 if name == "src" else -1] if quiet != loud else 1
    by_line: np.ndarray = sizes[(np.arange(lines) % _LOUD_EVERY == _FIRST_LOUD).astype(np.intp)]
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
    """Non-zero values up to about `size`, and their step, which is `grid` or more in a float."""
    low, high = _exact(desc.type)
    step = 1.0
    if desc.type.is_float:
        size = min(size, float(desc.type.limits.max) / 4)
        step = max(_power_of_two(size / min(high, 2**10)) * 2, min(grid, _power_of_two(size)))
    levels = min(max(int(size / step), 3), high)
    return _integers(rng, desc.shape, levels, sign=0 if low else 1) * np.float32(step), step


def _later_operands(problem: Problem, rng: np.random.Generator, typical: float) -> Values:
    """The post-ops' operands: factors are small, and the others are as large as the results."""
    typical = min(max(typical, 2**-20), 2**20)
    values = {}
    if has_sum(problem):
        values["dst"], _ = _around(rng, problem.dst, typical, _power_of_two(typical / 16))
    for index, op in enumerate(problem.attrs.post_ops):
        if (desc := operand_of(op)) is not None:
            is_factor = isinstance(op, PRelu) or (
                isinstance(op, Binary) and op.alg in ("mul", "div")
            )
            size = 2 if is_factor else typical
            values[post_op_name(index)], _ = _around(rng, desc, size, _power_of_two(size / 16))
        if isinstance(op, Select):
            values[condition_name(index)] = rng.integers(-1, 3, op.condition.shape)
    return values
