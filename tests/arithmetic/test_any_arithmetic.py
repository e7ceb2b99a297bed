"""Random values of `Arithmetic`, which no planner need choose, on every back end."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import threadpoolctl
from oracle.reduction import staged, summed
from seeds import seeds

import emugpu
from emugpu import Strategy
from emugpu.api.describe import describe
from emugpu.api.execution import load
from emugpu.api.options import resolve_options
from emugpu.api.request import collect
from emugpu.devices.files import as_device
from emugpu.devices.units import UNITS
from emugpu.planning.dispatch import dispatch
from emugpu.plans.arithmetic import Arithmetic, Staging
from emugpu.plans.dot import matrix_dot, vector_dot
from emugpu.plans.reduction import Level, Reduction, Region
from emugpu.problem.dtypes import DType

MATRIX_DOTS = [matrix_dot(name, x, x, sums) for name, unit in UNITS.items() for x, sums in unit]
HOPPER = matrix_dot("hopper", "bf16", "bf16")
EIGHT_TERMS = replace(HOPPER, adder=replace(HOPPER.adder, terms=8))
SMALL_INTEGERS = (DType.S4, DType.U4, DType.S8, DType.U8)


class Case:
    """A problem of two batch entries, its arrays and its arithmetic."""

    def __init__(self, seed, most=(40, 150, 300), splits=False):
        self.rng = np.random.default_rng(seed)
        m, n, k = (self.pick(1, 2, self.rng.integers(1, size), size - 4, size) for size in most)
        k = self.pick(k, -(-k // 32) * 32)
        self.dot = self.pick(
            *map(vector_dot, (DType.F32, DType.F32, DType.F16, DType.S32)),
            *[self.pick(*MATRIX_DOTS)] * 3,
            self.pick(HOPPER, EIGHT_TERMS),
        )
        self.group = self.pick(1, 3, 8, 32, 32, 64)
        self.scales, self.zero_points, self.spread, self.late = {}, {}, {}, []
        self.src, src = self.factor("src", (2, m, k), -1)
        self.weights, weights = self.factor("weights", (2, k, n), -2)

        levels, regions = self.levels(), ()
        while splits and not levels:
            levels = self.levels()
        if self.rng.random() < 0.2 and m > 1 and n > 1:
            own = (Level(cuts=(k // 3, k // 2), among="groups"), *levels)
            regions = (Region(range(1, 2), range(1, m), range(n // 2, n), own),)
        reduction = Reduction(k, levels, regions, first_tile=self.pick(1, 1, 32, 64))
        self.bias = None
        if any(level.onto == "bias" for level in levels):
            self.bias = self.values(self.pick((2, 1, n), (2, m, n)), DType.BF16)
            self.spread["bias"] = self.bias
        is_s32 = reduction.sum_type(self.dot.accumulator) == DType.S32
        self.old = (self.rng.standard_normal((2, m, n)) * 9).astype("i4" if is_s32 else "f4")
        self.arithmetic = Arithmetic(
            self.dot, reduction, src=src, weights=weights, stores_bits=is_s32
        )

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def values(self, shape, type_):
        if type_.is_float:
            values = self.rng.standard_normal(shape) * (self.rng.random(shape) > self.pick(0, 0.5))
        else:
            values = self.rng.integers(type_.limits.min, type_.limits.max, shape, endpoint=True)
        values = values.astype(type_.numpy)
        return self.pick(values, values.mT.copy().mT)

    def param(self, name, shape, k_axis, type_):
        groups = [1, *[self.pick(1, 1, 5, 10**6)] * 2]
        groups[k_axis] = self.pick(self.group, self.group, 10**6)
        counts = [-(-size // group) for size, group in zip(shape, groups, strict=True)]
        values = self.values(counts, type_)
        if type_ == DType.S32:
            values >>= self.pick(0, 18, 28)
        if values.size == 1 and values.item() in (0, 1):  # the problem would drop it as neutral
            values[...] = 2
        indices = (np.arange(size) // group for size, group in zip(shape, groups, strict=True))
        self.spread[name] = values[np.ix_(*indices)]
        return emugpu.Grouped(values, tuple(groups))

    def factor(self, name, shape, k_axis):
        format_ = self.dot.factors[0] if self.dot.factors else str(self.dot.accumulator)
        is_integer = format_ == "s32" or ("f8" not in format_ and self.rng.random() < 0.5)
        type_ = self.pick(*SMALL_INTEGERS) if is_integer else DType(format_.replace("tf32", "f32"))
        if type_ == DType.F32 and format_ == "f32":
            type_ = self.pick(type_, type_, DType.F16, DType.BF16)
        fields = {}
        if is_integer and self.pick(False, True):
            fields["zero_point"] = f"{name}_zero_point"
            types = (type_, DType.U8, DType.S32) if format_ in ("s32", "f32", "bf16") else (type_,)
            self.zero_points[name] = self.param(
                fields["zero_point"], shape, k_axis, self.pick(*types)
            )
        if self.pick(False, True):
            scale_type = self.pick(DType.F32, DType.F16, DType.F8_E4M3)
            self.scales[name] = self.param(f"{name}_scale", shape, k_axis, scale_type)
            if is_integer and format_ != "s32":
                fields |= {"scale": f"{name}_scale", "scale_rounding": self.pick("f32", format_)}
            else:
                self.late.append(f"{name}_scale")
        if is_integer and format_ != "s32":
            fields |= {"rounding": format_, "difference_rounding": self.pick("f32", format_)}
        return self.values(shape, type_), Staging(**fields)

    def levels(self):
        levels = []
        for among in ("groups", "threads", "thread"):
            if self.rng.random() < 0.4:
                cut = self.pick(
                    {"parts": 3, "multiple": self.pick(1, 8)},
                    {"parts": self.pick(2, 5), "chunk": self.pick(1, 7, 16, 64)},
                    {"chunk": self.pick(40, 128)},
                    {"cuts": self.pick((5, 32, 33), (0, 9))},
                    {"chunk": 16, "remainder": (32, 4, self.pick(0, 64))},
                )
                if self.rng.random() < 0.25:
                    cut |= {"buffers": self.pick(1, 2, 3), "last_leads": self.pick(False, True)}
                    cut |= {"inner_buffers": self.pick((), (2,), (2, 2))}
                levels.append(Level(**cut, among=among, onto=self.pick("nothing", "zero")))
        if self.rng.random() < 0.2:
            levels += [Level(parts=2, chunk=self.pick(1, 4))] * self.pick(2, 5, 6)
        if self.dot.kind != "integer" and self.rng.random() < 0.2:
            place = self.rng.integers(len(levels) + 1)
            levels.insert(place, Level(parts=self.pick(1, 3), onto="bias"))
        if self.late:
            scales, fused = tuple(self.late[:: self.pick(1, -1)]), self.pick(False, True)
            levels.append(
                Level(chunk=self.group, scales=scales, fused=fused, type=DType.F32, onto="zero")
            )
        if levels and not levels[0].fused and self.rng.random() < 0.4:
            type_ = self.pick(DType.F32, DType.F16, DType.BF16, DType.S32)
            narrow = self.pick(None, DType.BF16)
            onto = self.pick("dst", "zero", levels[0].onto)
            levels[0] = replace(levels[0], type=type_, stored_as=narrow, onto=onto)
            if levels[0].onto == "dst" and type_ != DType.S32:
                levels[0] = replace(levels[0], beta=self.pick(1.0, 0.3))
        return tuple(levels)

    def expected(self):
        arithmetic, results = self.arithmetic, np.empty_like(self.old)
        first_tile = arithmetic.reduction.first_tile
        for region in arithmetic.reduction.regions(*self.old.shape):
            box = np.ix_(region.rows, region.columns)
            for entry in region.batch:
                params = {name: values[entry] for name, values in self.spread.items()}
                with np.errstate(over="ignore"):
                    factors = [
                        staged(values[entry], staging, params, self.dot.kind == "integer")
                        for values, staging in (
                            (self.src, arithmetic.src),
                            (self.weights, arithmetic.weights),
                        )
                    ]
                results[entry][box] = summed(
                    *factors, self.dot, region.levels, params, self.old[entry], 0, first_tile
                )[box]
        return results

    def run(self, strategy=None, **options):
        src, weights = (
            emugpu.pack(x) if "4" in x.dtype.name[-1] and self.pick(True, True, False) else x
            for x in (self.src, self.weights)
        )
        params = {"bias": self.bias, "scales": self.scales, "zero_points": self.zero_points}
        request, arrays = collect(src, weights, self.old.copy(), **params)
        problem = describe(request)
        strategy = strategy or Strategy(unroll_m=self.pick(1, 8), unroll_n=4, wg_m=2, wg_n=2)
        plan = dispatch(problem, as_device("uhd-630"), "ref_matmul", strategy)
        return load(replace(plan, arithmetic=self.arithmetic), resolve_options(arrays, **options))(
            arrays
        )


@pytest.mark.parametrize("seed", seeds(30, 200))
def test_on_every_instruction_set_and_thread_count(seed, cpu_paths):
    case = Case(seed, most=(20, 80, 300))
    expected = case.expected()
    for label in cpu_paths(threads=(1, 3)):
        oracle.assert_same_bits(case.run(), expected, f"{case.arithmetic}, {label}")


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_with_a_k_of_many_pieces(seed, cpu_paths):
    case = Case(1000 + seed, most=(8, 37, 2500))
    expected = case.expected()
    for label in cpu_paths(threads=(2,)):
        oracle.assert_same_bits(case.run(), expected, f"{case.arithmetic}, {label}")


@pytest.mark.parametrize("seed", seeds(15, 60))
def test_when_threads_outnumber_the_tiles_and_share_out_k(seed, cpu_paths):
    case = Case(3000 + seed, most=(14, 70, 6000), splits=True)
    with threadpoolctl.threadpool_limits(1, user_api="emugpu"):
        expected = case.run()
    for label in cpu_paths(threads=(3, 16)):
        oracle.assert_same_bits(case.run(), expected, f"{case.arithmetic}, {label}")


@pytest.mark.parametrize("seed", seeds(20, 80))
def test_in_checked_mode(seed):
    case = Case(2000 + seed, most=(9, 20, 100))
    local = {"slm_a": seed % 2 == 0, "slm_b": seed % 4 < 2, "slm_buffers": seed % 3}
    strategy = Strategy(unroll_m=8, unroll_n=4, wg_m=2, wg_n=2, **local)
    oracle.assert_same_bits(case.run(strategy, check=True), case.expected(), str(case.arithmetic))


@pytest.mark.opencl
@pytest.mark.parametrize("seed", seeds(1, 25))
def test_through_opencl(seed):
    case = Case(3000 + seed, most=(9, 20, 100))
    oracle.assert_same_bits(case.run(backend="opencl"), case.expected(), str(case.arithmetic))
