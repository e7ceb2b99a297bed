"""Each kernel's name and order, against the launches and the results of an H100."""

import json
import lzma
from functools import cache
from pathlib import Path

import pytest

from emugpu.devices.files import as_device
from emugpu.devices.survey_shape import Choice, Shape
from emugpu.tools.survey.confirm import emulated, shape_arithmetic
from emugpu.tools.survey.kernel_orders import likely_orders
from emugpu.tools.survey.kernels import identify
from emugpu.tools.survey.launches import KernelLaunch
from emugpu.tools.survey.operands import revealing_operands
from recorder.kernel_orders import hash_of

H100 = as_device("h100")


@cache
def recorded():
    with lzma.open(Path(__file__).parents[1] / "data/h100_kernel_orders.jsonl.xz", "rt") as file:
        cases = [json.loads(line) for line in file]
    return [(Shape(*x["shape"]), Choice(*x["choice"]), x["launches"], x["hash"]) for x in cases]


def known_cases():
    for shape, (kernel, parts), _, expected in recorded():
        if order := next(likely_orders(kernel, shape.type, shape.has_bias), None):
            yield shape, kernel, order, parts, expected


def reproduces(shape, _, order, parts, expected):
    arithmetic = shape_arithmetic(shape, H100, order, parts)
    corners = (emulated(shape, x, H100, arithmetic) for x in revealing_operands(shape))
    return hash_of(corners) == expected


def test_each_distinct_order_gives_the_cards_bits():
    longest_last = sorted((x for x in known_cases() if x[0].k < 2500), key=lambda x: x[0].k)
    distinct = {(x[2], x[0].type[-2:], x[0].has_bias, x[3] > 1): x for x in longest_last}
    assert len(distinct) > 100
    assert [case[:2] for case in distinct.values() if not reproduces(*case)] == []


@pytest.mark.slow
def test_every_recorded_kernel_gives_the_cards_bits():
    assert [case[:2] for case in known_cases() if not reproduces(*case)] == []


def test_few_kernels_have_no_known_order():
    assert len(list(known_cases())) > 0.98 * len(recorded())


def test_the_recorded_launches_keep_their_names():
    for shape, choice, launches, _ in recorded():
        given = [KernelLaunch(x[0], *map(tuple, x[1:3]), x[3], tuple(x[4])) for x in launches]
        assert identify(shape, given) == choice
