"""A library is one record, and a user's strategy says exactly what it overrides."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import emugpu
from emugpu import Strategy, TensorDesc
from emugpu.api.observers import observing
from emugpu.devices.architecture import architectures
from emugpu.planning.libraries import LIBRARIES

SQUARE = TensorDesc((64, 64), "f32")


def test_the_architectures_name_exactly_the_libraries_that_exist():
    named = {name for each in architectures().values() for name in each.libraries}
    assert named == set(LIBRARIES)


def tile_of(strategy):
    used = emugpu.plan(SQUARE, SQUARE, device="uhd-630", strategy=strategy).strategy
    return used.unroll_m, used.unroll_n, used.split_k


@pytest.mark.parametrize("copy", [lambda x: x, replace, lambda x: pickle.loads(pickle.dumps(x))])
def test_tiles_count_as_given_even_with_their_default_values(copy):
    usual = tile_of(None)[:2]
    assert usual != (32, 16)
    assert tile_of(copy(Strategy(split_k=2))) == (*usual, 2)
    assert tile_of(copy(Strategy(unroll_m=32, unroll_n=16, split_k=2))) == (32, 16, 2)


def test_replacing_a_field_gives_only_that_field():
    usual = tile_of(None)[:2]
    assert tile_of(replace(Strategy(split_k=2), split_k=4)) == (*usual, 4)
    assert tile_of(replace(Strategy(), split_k=2)) == (*usual, 2)
    assert tile_of(replace(Strategy(split_k=2), unroll_m=8)) == (8, 16, 2)
    assert Strategy(unroll_m=32) == Strategy()


def test_a_convolution_reports_one_plan_however_its_images_are_laid_out(monkeypatch):
    monkeypatch.setattr("emugpu.api.conv._ROOM_FOR_COPIES", 0)
    image, weights, seen = np.ones((2, 3, 6, 6), "f4"), np.ones((5, 3, 3, 3), "f4"), []
    with observing(seen.append):
        emugpu.conv(image, weights, out=np.empty((2, 5, 4, 4), "f4"))
    assert [plan.problem.dst.shape for plan in seen] == [(32, 5)]
