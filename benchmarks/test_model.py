"""What a prediction costs. The peer is the prediction for 256 cubed."""

import pytest

import emugpu
from emugpu.api.ranking import best_tiles
from emugpu.devices.files import presets


def cube(side, device):
    desc = emugpu.TensorDesc((side, side), "f32")
    return emugpu.plan(desc, desc, device=device)


@pytest.mark.parametrize("device", ["iris-xe-96", "h100"])
@pytest.mark.parametrize("side", [4096, 65536, 65537])
def test_prediction(beside, device, side):
    beside(cube(side, device).predict, cube(256, device).predict, "prediction", threads=1)


def test_ranking(beside):
    h100 = presets()["h100"]
    large, small = cube(65536, h100), cube(256, h100)
    beside(lambda: best_tiles(large, h100), lambda: best_tiles(small, h100), "ranking", threads=1)
