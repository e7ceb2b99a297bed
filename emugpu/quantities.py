"""How messages and reports write numbers, times and rates."""

_TIME_UNITS = (
    (1e-6, 1e-9, "ns"),
    (1e-3, 1e-6, "us"),
    (1, 1e-3, "ms"),
    (120, 1, "s"),
    (7200, 60, "min"),
)
"""Each unit's upper limit and its length, both in seconds, and its name."""


def rounded(value: float, digits: int = 4) -> str:
    """The value to `digits` significant digits. A large one is written out, as in 12,350."""
    return f"{float(f'{value:.{digits}g}'):,.15g}"


def duration(seconds: float) -> str:
    """A time in the unit that suits it, such as "12.41 us"."""
    units = ((length, name) for limit, length, name in _TIME_UNITS if seconds < limit)
    length, name = next(units, (3600, "h"))
    return f"{rounded(seconds / length)} {name}" if seconds else "0 s"


def flop_rate(gflops: float) -> str:
    return f"{rounded(gflops)} GFLOP/s" if gflops < 1e3 else f"{rounded(gflops / 1e3)} TFLOP/s"


def counted(count: int, noun: str, plural: str = "s") -> str:
    """A count with its noun, such as "1 wave" or "1,024 waves"."""
    return f"{count:,} {noun}{plural * (count != 1)}"
