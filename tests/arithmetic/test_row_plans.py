"""The row engine gives the bits of a plan's definition, whatever the layouts, CPU and threads."""

import _thread
import math
import signal
import threading

import ml_dtypes
import numpy as np
import pytest
from arithmetic.row_oracle import evaluate
from conformance.float_modes import float_mode, in_each_mode
from seeds import seeds

from emugpu.backends.cpu import load_rows
from emugpu.plans.row_order import Edges, Join, RowOrder, by_warps, halve
from emugpu.plans.row_plan import RowBuilder

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES = FLOATS | {"f64": "f8", "s64": "i8", "s32": "i4", "s16": "i2", "s8": "i1", "u8": "u1"}
STEPS = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "max": 2, "neg": 1, "tanh": 1}
KINDS = ["sum", "sum_abs", "sum_squares", "max", "welford", "welford_reciprocal"]
SIZES = [1, 2, 3, 7, 8, 16, 33, 64, 100, 300, 1024, 2049, 5000]
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 6e-8, 65520.0, 3.4e38]


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def random_shape(rng, least_dims):
    while True:
        shape = [pick(rng, SIZES) for _ in range(rng.integers(least_dims, 5))]
        if math.prod(shape) <= 150_000:
            return tuple(shape)


def random_layout(rng, type, shape):
    """Zeroed memory that ends with its last element, and a view of it with gaps, in any order."""
    is_plain = rng.random() < 0.6
    strides, extent = [0] * len(shape), 1 if is_plain else pick(rng, [1, 1, 2])
    for dim in reversed(range(len(shape))) if is_plain else rng.permutation(len(shape)):
        strides[dim], extent = extent, extent * shape[dim] + (0 if is_plain else pick(rng, [0, 3]))
    memory = np.zeros(1 + int(np.dot(np.subtract(shape, 1), strides)), TYPES[type])
    in_bytes = [stride * memory.itemsize for stride in strides]
    return memory, np.lib.stride_tricks.as_strided(memory, shape, in_bytes), strides


class RandomPlan:
    def __init__(self, rng, shape, row_dims=0):
        self.rng, self.shape, self.rows = rng, shape, RowBuilder(shape, row_dims)
        self.inputs, self.outputs = [], []

    def load(self, types=FLOATS, broadcasts=True):
        rng, type = self.rng, pick(self.rng, types)
        shape = [1 if broadcasts and rng.random() < 0.4 else size for size in self.shape]
        _, view, strides = random_layout(rng, type, shape)
        with np.errstate(all="ignore"):
            view[...] = rng.integers(0, 100, shape) if type[0] in "su" else rng.normal(0, 3, shape)
            for value in AWKWARD if type in FLOATS and rng.random() < 0.3 else ():
                view[tuple(rng.integers(shape))] = value
        self.inputs.append(view)
        return self.rows.load(type, shape, strides)

    def mix(self, registers):
        name = pick(self.rng, STEPS)
        others = [pick(self.rng, [*registers, 0.75]) for _ in range(STEPS[name] - 1)]
        return self.rows.apply(name, registers[-1], *others)

    def store(self, register, shape):
        type = pick(self.rng, FLOATS)
        *output, strides = random_layout(self.rng, type, shape)
        self.rows.store(register, type, shape, strides)
        self.outputs.append(output)

    def check(self, labels):
        plan, expected = self.rows.plan(), []
        for (memory, view), values in zip(self.outputs, evaluate(plan, self.inputs), strict=True):
            with np.errstate(all="ignore"):
                view[...] = values
            bits = memory.view(f"i{memory.itemsize}").copy()
            expected.append(np.where(memory != memory, np.iinfo(bits.dtype).max, bits))
        program = load_rows(plan)
        for label in labels:
            for _, view in self.outputs:
                view[...] = 77
            arrays = [view for _, view in self.outputs] + self.inputs
            program.run(*(array.ctypes.data for array in arrays))
            for (memory, _), bits in zip(self.outputs, expected, strict=True):
                np.testing.assert_array_equal(memory.view(bits.dtype), bits, f"{label}: {plan}")


def random_order(rng, kind, kept_dims, length):
    spacing, joins = pick(rng, [1, 1, 4, 8]), []
    threads = max(pick(rng, [1, 4, 12, 32, 100, 128, 1024]), length // 64)
    size = partials = threads * spacing
    while size > 1:
        joins.append(Join(pick(rng, [2, 2, 3, 4, 8]), pick(rng, [1, 2, 4, 5, 8, 16, 64])))
        size = -(-size // math.prod(joins[-1])) * joins[-1].stride
        if len(joins) > 3:
            joins += halve(1 << (size - 1).bit_length())
            break
    vector, edges = pick(rng, [2, 4, 8]), None
    if kind != "welford_reciprocal" and threads >= vector and rng.random() < 0.3:
        edges = Edges(
            vector=vector,
            offset=int(rng.integers(16)),
            strides=tuple(map(int, rng.integers(0, 50, kept_dims))),
            head_threads=pick(rng, [vector, threads]),
            body_multiple=pick(rng, [vector, vector * threads]),
            spacing=spacing,
        )
    return RowOrder(partials, tuple(joins), pick(rng, [1, 1, 1, 3, 4, 8]), edges)


@pytest.mark.parametrize("seed", seeds(40, 400))
def test_elementwise_plans(rng, cpu_paths, seed):
    random = RandomPlan(rng, random_shape(rng, 0))
    registers = [random.load(pick(rng, [FLOATS, FLOATS, TYPES])) for _ in range(rng.integers(1, 4))]
    for _ in range(rng.integers(6)):
        registers.append(random.mix(registers))
    random.store(registers[-1], random.shape)
    if rng.random() < 0.3:
        random.store(pick(rng, registers), random.shape)
    random.check(cpu_paths(threads=(1, 3)))


@pytest.mark.parametrize("seed", seeds(40, 400))
def test_plans_with_reductions(rng, cpu_paths, seed):
    shape = random_shape(rng, 1)
    row_dims = int(rng.integers(1, min(len(shape), 2) + 1))
    random, kept = RandomPlan(rng, shape, row_dims), shape[:-row_dims]
    registers, per_row = [random.load(broadcasts=rng.random() < 0.2)], []
    for _ in range(rng.integers(1, 3)):
        if rng.random() < 0.5:
            registers.append(random.mix(per_row + registers))
        kind = pick(rng, KINDS)
        order = random_order(rng, kind, len(kept), math.prod(shape[-row_dims:]))
        per_row.append(random.rows.reduce(kind, registers[-1], order))
        if kind.startswith("welford"):
            per_row += [
                random.rows.statistic(x, per_row[-1]) for x in ("count", "squared_deviations")
            ]
    for register in [*per_row, random.mix(per_row)]:
        random.store(register, kept + (1,) * row_dims)
    result = random.rows.apply("sub", pick(rng, registers), pick(rng, per_row))
    result = random.rows.apply(pick(rng, ["mul", "div"]), result, pick(rng, per_row))
    random.store(random.mix([random.load(), random.load(), result]), shape)
    random.check(cpu_paths(threads=(1, 3)))


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_a_table_of_every_16_bit_input_equals_the_steps(rng, cpu_paths, type):
    random = RandomPlan(rng, (256, 256))
    random.inputs.append(np.arange(2**16, dtype=np.uint16).view(FLOATS[type]).reshape(256, 256).T)
    result = random.rows.apply("tanh", random.rows.load(type, (256, 256), (1, 256)))
    memory = np.zeros(2**16, FLOATS[type])
    random.rows.store(result, type, (256, 256), (256, 1))
    random.outputs.append((memory, memory.reshape(256, 256)))
    random.check(cpu_paths())


def total_of(length, stride, order):
    rows = RowBuilder((length,), 1)
    rows.store(rows.reduce("sum", rows.load("f32", (length,), (stride,)), order), "f32", (), ())
    return load_rows(rows.plan())


@in_each_mode
def test_the_callers_floating_point_mode_changes_nothing(mode):
    program = total_of(3, 1, RowOrder(1, ()))
    values, totals = np.float32([[1, 1e-8, 0], [1, -1e-8, 0], [1e-40] * 3]), np.empty(3, np.float32)
    with float_mode(mode):
        for row in range(3):
            program.run(totals[row:].ctypes.data, values[row].ctypes.data)
    assert totals.tolist() == [1, 1, 3 * float(values[2, 0])]


def test_ctrl_c_stops_one_endless_row(request):
    # A shell starts a background job with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    program, one = total_of(2**50, 0, RowOrder(64, by_warps(64))), np.ones(1, np.float32)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(one.ctypes.data, one.ctypes.data)


def test_bad_plans_and_calls_are_refused():
    with pytest.raises(ValueError, match="leave 2 results"):
        total_of(9, 1, RowOrder(4, halve(2)))
    with pytest.raises(ValueError, match="cannot be empty"):
        total_of(0, 1, RowOrder(1, ()))
    with pytest.raises(TypeError, match="takes 2 addresses, not 1"):
        total_of(9, 1, RowOrder(1, ())).run(0)
