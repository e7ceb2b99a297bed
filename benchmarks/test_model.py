"""What a plan, a prediction and a calibration cost. The peer is a smaller or an older one."""

import itertools
from pathlib import Path

import pytest

import emugpu
from emugpu.devices.files import presets
from emugpu.formats.timings import read_timings
from emugpu.planning.retarget import best_tiles
from emugpu.tools.performance.accuracy import samples_of
from emugpu.tools.performance.fit import calibrate, split

WIDTHS = itertools.cycle(range(1024, 2**16, 16))  # more than the cache of plans holds


def cube(side, device):
    desc = emugpu.TensorDesc((side, side), "f32")
    return emugpu.plan(desc, desc, device=device)


@pytest.mark.parametrize("device", ["iris-xe-96", "h100+onednn-2.3"])
@pytest.mark.parametrize("side", [4096, 65536, 65537])
def test_prediction(beside, device, side):
    beside(cube(side, device).predict, cube(256, device).predict, "prediction", threads=1)


def test_ranking(beside):
    h100 = presets()["h100+onednn-2.3"]
    large, small = cube(65536, h100), cube(256, h100)
    beside(lambda: best_tiles(large, h100), lambda: best_tiles(small, h100), "ranking", threads=1)


@pytest.mark.parametrize("device", ["arc-b580", "arc-a770", "max-1550", "h100"])
@pytest.mark.parametrize("rows", [1, 64, 2048])
def test_a_new_plan(beside, device, rows):
    def planning(on):
        src = emugpu.TensorDesc((rows, 4096), "f16")
        return lambda: emugpu.plan(src, emugpu.TensorDesc((4096, next(WIDTHS)), "f16"), device=on)

    beside(planning(device), planning("iris-xe-96"), "planning", threads=1)


def test_calibrating_on_ten_times_the_timings(beside):
    h100 = presets()["h100+onednn-2.3"]
    timings = read_timings(Path(__file__).parents[1] / "tests/model/data/h200_fit.csv")

    def calibrating(count):
        return lambda: calibrate(h100, *split(samples_of(timings[:count], h100)), "H200")

    beside(calibrating(3000), calibrating(300), "calibration", threads=1)
