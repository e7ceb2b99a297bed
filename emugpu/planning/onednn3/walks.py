"""The orders in which a kernel's work-groups visit their tiles, when these are numbered in a line.

Each function gives the position along m and n of tile `number`, in a grid of `wide` by `high`.
"""

from __future__ import annotations

import math

from emugpu.plans.launches import ceil_div


def straight(number: int, wide: int, high: int, m_first: bool) -> tuple[int, int]:
    return (number % wide, number // wide) if m_first else divmod(number, high)


def hilbert(number: int, wide: int, high: int, m_first: bool, least: int) -> tuple[int, int]:
    """A Hilbert-like curve. Blocks are quartered until a side is at most `least`."""
    if min(wide, high) <= least:
        return straight(number, wide, high, m_first)
    # u and v are the block's sides, and `at` is its corner. `turned` says that u lies along n.
    turned = wide > high
    u, v = (high, wide) if turned else (wide, high)
    band = ceil_div(v, math.floor(2 * v / u + 0.5))
    index, number = divmod(number, u * band)
    odd, v = index % 2, min(v - index * band, band)
    first = v * ((u + 1 - odd) // 2)
    is_far = (number >= first) != odd
    number -= first * (number >= first)
    at = [(u + 1) // 2 * is_far, index * band]
    u, backwards = (u + 1 - is_far) // 2, bool(odd and not is_far)
    in_upper = False
    while True:
        if not is_far:
            u, v, at, turned = v, u, at[::-1], not turned
        if min(u, v) <= least:
            break
        last = u * v - 1
        number = last - number if in_upper else number
        in_upper = number >= u * ((v + 1) // 2)
        number = last - number if in_upper else number
        height = (v + 1 - in_upper) // 2
        is_far = number >= (u + 1) // 2 * height
        number -= (u + 1) // 2 * height * is_far
        at[0] += (u + 1 - backwards) // 2 * (is_far != backwards)
        at[1] += (v + 1 - backwards) // 2 * (in_upper != backwards)
        backwards ^= in_upper and not is_far
        u, v = (u + 1 - is_far) // 2, height
    if turned:
        u, v, at = v, u, at[::-1]
    along_m, along_n = straight(number, u, v, m_first)
    return at[0] + along_m, at[1] + along_n


def serpentine(number: int, wide: int, high: int, resident: int, aspect: float) -> tuple[int, int]:
    """Back and forth along bands, which hold about a square of the `resident` work-groups.

    `aspect` is a tile's width over its height. At a turn, the corner is swept along diagonals.
    """
    across_n, width, change, bands = _bands(wide, high, resident, aspect)
    across, length = (high, wide) if across_n else (wide, high)
    start = index = 0
    if number >= bands * width * length:
        number -= bands * width * length
        start, index, width = bands * width, bands, width + change
    later, number = divmod(number, width * length)
    start, index = start + later * width, index + later
    side = min(width, across - start)
    from_corner = number - (width * length - side * side)
    if start and number < side * side:
        i, j = _in_corner(number, side, is_entry=True)
        i = side - 1 - i
    elif start + width < across and from_corner >= 0:
        i, j = _in_corner(from_corner, side, is_entry=False)
        j = length - 1 - j
    else:
        j, i = divmod(number, side)
    j = length - 1 - j if index % 2 else j
    return (j, start + i) if across_n else (start + i, j)


def _in_corner(number: int, side: int, is_entry: bool) -> tuple[int, int]:
    """A position in a square that is swept as two triangles, the first of them backwards."""
    first = side * (side - 1) // 2 if is_entry else side * (side + 1) // 2
    in_first = number < first
    number = first - 1 - number if in_first else number - first
    row = (1 + math.isqrt(8 * number + 1)) // 2
    rest = number - row * (row - 1) // 2
    return (row, rest) if in_first == is_entry else (rest, row - 1)


def _bands(wide: int, high: int, resident: int, aspect: float) -> tuple[bool, int, int, int]:
    """Whether the bands divide n, their width, and by how much it changes after how many.

    The first exact cover that leaves room for two corners in a band is taken.
    """
    sides = {True: (high, wide, resident * aspect), False: (wide, high, resident / aspect)}
    preferred = wide > high
    exact = (
        (across_n, *cover)
        for across_n in (preferred, not preferred)
        for across, length, area in [sides[across_n]]
        for width, other in _width_pairs(area, resident)
        if other > 0 and length >= 2 * max(width, other) and (cover := _cover(across, width, other))
    )
    across, _, area = sides[preferred]
    ideal = math.sqrt(area)
    count = 1 if across < 1.5 * ideal else ceil_div(across, max(math.floor(ideal + 0.5), 1))
    whole, rest = divmod(across, across // count)
    return next(exact, (preferred, across // count, 1, max(0, whole - rest)))


def _width_pairs(area: float, resident: int) -> list[tuple[int, int]]:
    """Neighbouring widths near the side of a square, or around one that divides `resident`."""
    floor, ceiling = math.floor(math.sqrt(area)), math.ceil(math.sqrt(area))
    divisor = next((each for each in (ceiling + 1, ceiling) if resident % each == 0), 0)
    upper, lower = divisor or ceiling, divisor or floor
    return [(upper, upper - 1), (upper, upper + 1), (lower, lower - 1)]


def _cover(size: int, width: int, other: int) -> tuple[int, int, int] | None:
    """Solve `size = first * width + later * other` with the fewest later bands, if possible."""
    change = other - width
    later = size * change % width
    first = (size - later * other) // width
    if first == 0 and change < 0:
        return other, 1, size
    return (width, change, first) if first >= 0 else None
