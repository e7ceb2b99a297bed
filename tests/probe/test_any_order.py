"""Every order that a device file may hold has one meaning, on every back end."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from arithmetic.test_awkward_values import KINDS, any_adder, normal
from oracle.arithmetic import f32, store
from oracle.reduction import rounded, summed
from seeds import seeds

import emugpu
from emugpu.devices.orders import AMONG_PARTITIONS
from emugpu.devices.units import FORMATS, UNITS
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType

TYPES = [each for each in DType if each != DType.E8M0]
INTEGERS = [each for each in TYPES if not each.is_float]
RESULTS = ["f32"] * 8 + ["f16", "bf16", "s32", "s8"]
REAL_ADDERS = [adder for unit in UNITS.values() for adder in unit.values()]
DEVICES = [("hopper", 528), ("gen9", 24), ("xe2", 64)]


class Case:
    """An order with every field drawn at random, and calls that it takes."""

    def __init__(self, seed, most=(14, 80, 150)):
        self.rng = np.random.default_rng(seed)
        m, n, k = (self.pick(1, int(self.rng.integers(1, size)), size - 1, size) for size in most)
        self.order = {"m": m, "k": k, "n": n, "dst": self.pick(*RESULTS)}
        self.order["bias"] = self.pick("none", "last", "after_rounding", "first", *AMONG_PARTITIONS)
        self.order |= self.in_integers() if self.rng.random() < 0.1 else self.in_floats()
        self.device = emugpu.Device(*self.pick(*DEVICES), orders=[self.order])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def in_integers(self):
        types = {"src": self.pick(*INTEGERS), "weights": self.pick(*INTEGERS)}
        return types | {"dst": self.pick("s32", "s32", *RESULTS[-5:]), "accumulator": "s32"}

    def in_floats(self):
        src = self.pick(*TYPES, *[DType.F32, DType.F16, DType.BF16] * 3)
        fields = {
            "src": src,
            "weights": self.pick(src, src, self.pick(*TYPES)),
            "rounding": self.pick("f32", "f32", "f32", "tf32", "f16", "bf16"),
            "accumulator": self.pick("f32", "f32", "f16"),
            "first_tile": self.pick(1, 1, 7, 32, 2**40),
            "cuts": [self.cut() for _ in range(self.pick(0, 0, 1, 1, 2, 4))],
        }
        if self.rng.random() < 0.7:
            own = [src] * 4 if src in FORMATS else []
            fields["factors"] = self.pick(*FORMATS, *own)
            fields["adder"] = self.pick(*[any_adder(self.rng)] * 2, self.pick(*REAL_ADDERS))
        return fields

    def cut(self):
        parts = self.pick(
            {"chunk": self.pick(5, 32, 2**40)},
            {"chunk": self.pick(1, 7, 16, 64), "parts": self.pick(1, 2, 3)},
            {"at": self.pick([1], [5, 32, 33], [40, 2**40])},
        )
        narrow = ("f32", "f32", "f32", "f16", "bf16")
        parts |= {"buffers": self.pick(1, 1, 1, 2, 1024), "last_leads": self.rng.random() < 0.2}
        return parts | {"type": self.pick(*narrow), "stored_as": self.pick(*narrow)}

    def values(self, shape, type_):
        if not type_.is_float:
            limits = type_.limits
            values = self.rng.integers(limits.min, limits.max, shape, endpoint=True)
            values >>= self.pick(0, type_.bits // 2)
        else:
            values = self.pick(normal, self.pick(*KINDS))(self.rng, shape, type_.limits)
            values = values * self.pick(1, 1, 1, 1, 1, 2.0**-20, 0)
        return values.astype(type_.numpy)

    def call(self):
        """The operands, and the other arguments of `matmul`."""
        m, k, n = (self.order[size] for size in "mkn")
        src, weights = self.order["src"], self.order["weights"]
        factors = self.values((m, k), src), self.values((k, n), weights)
        options = {"dtype": self.order["dst"], "device": self.device, "scales": {}}
        if self.order["bias"] != "none":
            type_ = self.pick(src, DType.F32, DType.F16, DType.S32)
            options["bias"] = self.values(self.pick((n,), (m, n)), type_)
        for name, shape in (("src", (m, 1)), ("weights", (1, n))):
            if self.rng.random() < 0.2:
                options["scales"][name] = self.pick(0.3, f32(self.rng.uniform(0.1, 2, shape)))
        options["output_scale"] = self.pick(None, None, 0.7)
        options["accumulate"] = self.pick(None, "strict", *self.honoured())
        return [self.pick(each, each.T.copy().T) for each in factors], options

    def honoured(self):
        (order,) = self.device.orders
        types = {order.accumulator, *(x for cut in order.cuts for x in (cut.type, cut.stored_as))}
        is_wide = order.adder is None or order.adder.result_bits == 23
        return [order.accumulator] if is_wide and types in ({"f32"}, {"s32"}) else []

    def calls(self, count):
        """Each call's operands and other arguments, with the oracle's result."""
        for _ in range(count):
            with np.errstate(all="ignore"):
                factors, options = self.call()
                result = expected(self.device.orders[0], *factors, options)
            yield factors, options, result


def expected(order, src, weights, options):
    """The result as docs/reference/device-files.md defines it."""
    bias, scales, place = options.get("bias"), options["scales"], order.bias
    in_integers = order.accumulator == "s32"
    if place == "first" and (scales or (in_integers and "int" not in bias.dtype.name)):
        place = "last"
    if place in AMONG_PARTITIONS and (scales or not order.cuts):
        place = "last"
    wide = np.int64 if in_integers else np.float32
    factors = [each.astype(wide) for each in (src, weights)]
    if not in_integers:
        factors = [rounded(each, order.rounding) for each in factors]
    dot = SimpleNamespace(
        kind="integer" if in_integers else "matrix" if order.adder else "fma",
        accumulator=order.accumulator,
        adder=order.adder,
        factors=[order.factors] * 2,
    )
    levels = [
        Level(**{name: x for name, x in vars(cut).items() if name != "at"}, cuts=cut.at or None)
        for cut in order.cuts
    ]
    if place == "in_first_partition":
        levels.insert(1, Level(parts=1, onto="bias"))
    elif place == "after_first_partition":
        levels[0] = replace(levels[0], onto="bias")
    start = bias.astype(wide) if place == "first" else 0
    params = {} if bias is None else {"bias": f32(bias)}
    x = summed(*factors, dot, levels, params, None, start, order.first_tile)

    is_finished = not (scales or options["output_scale"]) and place in ("none", "first")
    if in_integers and order.dst == "s32" and is_finished:
        return x
    x = f32(x)
    for scale in scales.values():
        x = x * f32(scale)
    if place == "after_rounding" and order.dst in ("f16", "bf16"):
        x = rounded(x, order.dst)
    if place in ("last", "after_rounding"):
        x = x + f32(bias)
    x = x * f32(options["output_scale"] or 1)
    return store(x, DType(order.dst).numpy)


@pytest.mark.parametrize("seed", seeds(60, 600))
def test_on_every_instruction_set(seed, cpu_paths):
    case = Case(seed)
    for factors, options, result in case.calls(4):
        assert emugpu.plan(*factors, **options).impl == "probed"
        for label in cpu_paths(threads=[2]):
            got = emugpu.matmul(*factors, **options)
            oracle.assert_same_bits(got, result, f"{case.order}, {label}")


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_in_checked_mode(seed):
    case = Case(10_000 + seed, most=(5, 9, 70))
    for factors, options, result in case.calls(2):
        got = emugpu.matmul(*factors, **options, check=True)
        oracle.assert_same_bits(got, result, str(case.order))


@pytest.mark.opencl
@pytest.mark.parametrize("seed", seeds(2, 40))
def test_through_opencl(seed):
    case = Case(20_000 + seed, most=(9, 20, 100))
    for factors, options, result in case.calls(8):
        got = emugpu.matmul(*factors, **options, backend="opencl")
        oracle.assert_same_bits(got, result, str(case.order))
