"""OpenCL C, compiled by Intel's compiler, against what the language defines."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle.compare import assert_same_bits
from xe.harness import DTYPES, ISAS, everywhere, load, random_bits
from xe.iga_cases import compiled
from xe.test_integers import exactly, stored

pytestmark = [pytest.mark.intel, everywhere, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ITEMS, GROUP = 192, 48
TYPES = {
    "char": "b", "uchar": "ub", "short": "w", "ushort": "uw", "int": "d", "uint": "ud",
    "long": "q", "ulong": "uq", "half": "hf", "float": "f", "double": "df",
}  # fmt: skip


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _ceiling_as_short(a, b):
    return np.nan_to_num(np.ceil(a.astype(float))).clip(-32768, 32767).astype("i2").astype(a.dtype)


# Functions of a, b, c and the type's bits. Those of the builtins that end in _sat are clamped.
INTEGERS = {
    "(T)(a >> 1) / (T)(b | 1)": lambda a, b, c, n: _quotient(a >> 1, b | 1),
    "(T)(a >> 1) % (T)(b | 1)": lambda a, b, c, n: (a >> 1) - _quotient(a >> 1, b | 1) * (b | 1),
    "a / 7": lambda a, b, c, n: _quotient(a, 7),
    "(ulong)a * b + c": lambda a, b, c, n: a * b + c,
    "mul_hi(a, b)": lambda a, b, c, n: a * b >> n,
    "mad_sat(a, b, c)": lambda a, b, c, n: a * b + c,
    "add_sat(a, b)": lambda a, b, c, n: a + b,
    "sub_sat(a, b)": lambda a, b, c, n: a - b,
    "hadd(a, b)": lambda a, b, c, n: a + b >> 1,
    "rhadd(a, b)": lambda a, b, c, n: a + b + 1 >> 1,
    "abs_diff(a, b)": lambda a, b, c, n: abs(a - b),
    "rotate(a, b)": lambda a, b, c, n: a << b % n | a % 2**n >> n - b % n,
    "a >> (b & 7) ^ (ulong)c << (b & 63)": lambda a, b, c, n: a >> (b & 7) ^ c << (b & 63),
    "clz(a)": lambda a, b, c, n: n - (a % 2**n).bit_length(),
    "ctz(a)": lambda a, b, c, n: (a & -a).bit_length() - 1 if a else n,
    "popcount(a)": lambda a, b, c, n: (a % 2**n).bit_count(),
    "bitselect(a, b, c)": lambda a, b, c, n: a & ~c | b & c,
    "a < b ? max(b, c) : min(a, c)": lambda a, b, c, n: max(b, c) if a < b else min(a, c),
}
EXACT = {
    "a / b": np.divide,
    "sqrt(a)": lambda a, b: np.sqrt(a),
    "floor(a) - rint(b) + (T)0.5f": lambda a, b: np.floor(a) - np.rint(b) + 0.5,
    "fmod(a, b)": np.fmod,
    "copysign(a, b)": np.copysign,
    "ldexp(a, 3)": lambda a, b: np.ldexp(a, 3),
    "(T)convert_short_sat_rtp(a)": _ceiling_as_short,
}
APPROXIMATE = {
    "exp(a)": np.exp, "log(a)": np.log, "sin(a)": np.sin, "tanh(a)": np.tanh, "atan(a)": np.arctan,
    "cbrt(a)": np.cbrt, "rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "pow(fabs(a), (T)1.5f)": lambda a: abs(a) ** 1.5,
}  # fmt: skip


@cache
def _expressions(arch):
    """A kernel for each type. Row i of its result is the i-th expression for that type."""
    source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
    for name, type_ in TYPES.items():
        if (arch, name) != ("xe_hpg", "double"):
            expressions = [*EXACT, *APPROXIMATE] if "f" in type_ else INTEGERS
            lines = "".join(f"y[i + {ITEMS * row}] = {e};" for row, e in enumerate(expressions))
            source += f"""
                #define T {name}
                kernel void on_{name}(const global T *x, global T *y) {{
                    int i = get_global_id(0);
                    T a = x[i], b = x[i + {ITEMS}], c = x[i + {2 * ITEMS}];
                    {lines}
                }}
                #undef T
            """
    return load(arch, compiled(arch, source, "-cl-fp32-correctly-rounded-divide-sqrt"))


def _evaluate(arch, name, x, rows):
    for isa in ISAS:
        y = np.zeros((rows, ITEMS), x.dtype)
        _expressions(arch).run(f"on_{name}", [ITEMS], [GROUP], [x, y], isa=isa)
        yield y


@pytest.mark.parametrize("name", list(TYPES)[:8])
def test_integer_builtins(arch, rng, name):
    type_ = TYPES[name]
    x = random_bits(rng, type_, (3, ITEMS))
    bits = np.full(ITEMS, 8 * x.itemsize)
    for y in _evaluate(arch, name, x, len(INTEGERS)):
        for row, (text, function) in zip(y, INTEGERS.items(), strict=True):
            expected = stored(exactly(function, *x, bits), type_, "_sat" in text)
            # The compiler's own code for this one returns LONG_MIN for 0 times a negative number.
            if (name, text) != ("long", "mad_sat(a, b, c)"):
                assert_array_equal(row, expected, text)


def test_float_builtins(arch, rng):
    for name in ("half", "float", "double")[: 2 + (arch != "xe_hpg")]:
        x = (5 * rng.normal(size=(3, ITEMS))).astype(DTYPES[TYPES[name]])
        x[:2, ::2] = random_bits(rng, TYPES[name], (2, ITEMS // 2))
        tolerance = {"rtol": 16 * np.finfo(x.dtype).eps, "atol": np.finfo(x.dtype).tiny}
        for y in _evaluate(arch, name, x, len(EXACT) + len(APPROXIMATE)):
            for row, (text, function) in zip(y, EXACT.items(), strict=False):
                assert_same_bits(row, function(*x[:2]), f"{text} in {name}")
            for row, (text, function) in zip(y[len(EXACT) :], APPROXIMATE.items(), strict=True):
                expected = function(x[0].astype(float)).astype(x.dtype)
                assert_allclose(row, expected, err_msg=f"{text} in {name}", **tolerance)


PROGRAM = """
constant int PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19};
typedef struct { char c; long n; } pair;

__attribute__((noinline)) int collatz(int n) {
    int steps = 0;
    for (; n > 1; steps++) {
        if (steps == 50) return -1;
        n = n & 1 ? 3 * n + 1 : n / 2;
    }
    return steps;
}

int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

kernel void mixture(const global int *x, global int *y, local int *tile, pair p, int n) {
    int i = get_global_id(0), lane = get_local_id(0), size = get_global_size(0), table[700];
    for (int j = 0; j < n; j++)
        table[j] = i * j + PRIMES[x[i] + j & 7];
    tile[lane] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = x[i] & 1 ? collatz(x[i]) : p.c + p.n;
    y[i + size] = table[x[i]];
    y[i + 2 * size] = tile[get_local_size(0) - 1 - lane];
    y[i + 3 * size] = work_group_scan_inclusive_add(x[i]);
    y[i + 4 * size] = intel_sub_group_shuffle_xor(x[i], 5);
    y[i + 6 * size] = fibonacci(x[i] & 7);
    atomic_add(y + 5 * size + (x[i] & 3), i);
}
"""


def _collatz(n, steps=0):
    if n <= 1 or steps == 50:
        return steps if n <= 1 else -1
    return _collatz(3 * n + 1 if n & 1 else n // 2, steps + 1)


@pytest.mark.parametrize("options", ["", "-cl-intel-256-GRF-per-thread", "-cl-opt-disable"])
def test_calls_private_arrays_and_work_group_functions(arch, rng, options):
    x, i = rng.integers(0, 700, ITEMS, "i4"), np.arange(ITEMS)
    groups, primes = x.reshape(-1, GROUP), np.array([2, 3, 5, 7, 11, 13, 17, 19])
    expected = [
        [_collatz(int(each)) if each & 1 else 97 for each in x],
        i * x + primes[2 * x & 7],
        groups[:, ::-1].ravel(),
        groups.cumsum(1).ravel(),
        x[i ^ 5],
        np.bincount(x & 3, i, ITEMS),
        np.take([0, 1, 1, 2, 3, 5, 8, 13], x & 7),
    ]
    program, pair = load(arch, compiled(arch, PROGRAM, options)), np.int64([-3, 100]).tobytes()
    for isa, threads in zip(ISAS, (1, 2, 5), strict=True):
        arguments = [x, y := np.zeros((7, ITEMS), "i4"), 4 * GROUP, pair, np.int32(700)]
        program.run("mixture", [ITEMS], [GROUP], arguments, isa=isa, threads=threads)
        assert_array_equal(y, expected)
