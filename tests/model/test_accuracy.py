"""The accuracy that docs/reference/time-model.md states, recomputed from stored timings."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import pytest

from emugpu.devices.files import presets, read_device
from emugpu.formats.timings import read_timings
from emugpu.planning.stock_tiles import legal_strategies
from emugpu.tools.performance.accuracy import assess, by_problem, samples_of

DATA = Path(__file__).parent / "data"


def own_kernels(card):
    return presets()[f"{card}+onednn-2.3"]


@cache
def held_out(card):
    return samples_of(read_timings(DATA / f"{card}_held_out.csv"), own_kernels(card))


@pytest.mark.parametrize("card", ["h100", "h200"])
def test_the_error_and_the_first_choice_on_held_out_problems(card):
    accuracy, claimed = assess(held_out(card)), own_kernels(card).calibration
    assert accuracy.problems == claimed.held_out_problems >= 200
    assert accuracy.model.mean <= 0.08
    assert accuracy.model.p90 <= 0.20
    assert accuracy.first_choice >= 0.95
    assert accuracy.model == pytest.approx((claimed.mean_error, claimed.p90_error), abs=1e-4)


def test_every_strategy_was_timed():
    """Otherwise the first choice would be judged against too few rivals."""
    for group in by_problem(held_out("h100")).values():
        assert len(group) == len(legal_strategies(group[0].plan, own_kernels("h100")))


@pytest.mark.slow
@pytest.mark.parametrize("card", ["h100", "h200"])
def test_the_preset_is_the_fit_of_its_timings(cli, card):
    start = {"format_version": 1, "arch": "hopper"} | {
        name: getattr(own_kernels(card), name)
        for name in ("eu_count", "clock_mhz", "memory_gbs", "cache_kb")
    }
    Path("start.json").write_text(json.dumps(start))
    files = ("--timings", DATA / f"{card}_fit.csv", "--held-out", DATA / f"{card}_held_out.csv")
    assert cli("calibrate", "--device", "start.json", *files, "-o", "fitted.json")[0] == 0
    fitted = read_device(Path("fitted.json")).constants
    assert asdict(fitted) == pytest.approx(asdict(own_kernels(card).constants), rel=0.05)
