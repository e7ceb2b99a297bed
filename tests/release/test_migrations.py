"""Files of format 1 give the plans that the releases which wrote them gave."""

import json

import numpy as np
import pytest

import emugpu
from emugpu.devices.files import as_device, device_json
from emugpu.formats.timings import read_timings, timings_text
from emugpu.tools.performance.accuracy import plan_of

CARD = {"arch": "hopper", "eu_count": 456, "clock_mhz": 1755, "memory_gbs": 2000, "cache_kb": 51200}
ONES = np.ones((8, 4096), np.float16), np.ones((4096, 16), np.float16)
STALLED, EXACT = 2048, 4096  # sums in f16, as oneDNN 2.3 has them, and in f32


@pytest.mark.parametrize(
    ("fields", "impl", "expected"),
    [
        ({"format_version": 1}, "nocopy", STALLED),
        ({"format_version": 1, "library": "cublas"}, "cublas", EXACT),
        ({"format_version": 2}, "cublas", EXACT),
        ({"format_version": 2, "library": "onednn-2.3"}, "nocopy", STALLED),
    ],
)
def test_a_hopper_files_library_survives_being_saved_again(fields, impl, expected, tmp_path):
    (old := tmp_path / "old.json").write_text(json.dumps(CARD | fields))
    (new := tmp_path / "new.json").write_text(json.dumps(device_json(as_device(old))))
    assert json.loads(new.read_text())["format_version"] == 2
    for device in (old, new):
        assert emugpu.plan(*ONES, device=device).impl == impl
        assert (emugpu.matmul(*ONES, device=device) == expected).all()


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        *((name, EXACT) for name in ("h100", "h200", "h100+cublas", "h200+cublas")),
        *((name, STALLED) for name in ("h100+onednn-2.3", "h200+onednn-2.3")),
        (emugpu.Device("hopper", 528), EXACT),
    ],
)
def test_what_each_name_means(device, expected):
    assert (emugpu.matmul(*ONES, device=device) == expected).all()


@pytest.mark.parametrize(
    ("column", "impls"), [("arithmetic", ["nocopy", "cublas"]), ("preset", ["cublas", "cublas"])]
)
def test_timings_keep_their_presets_when_saved_again(column, impls, tmp_path):
    file = tmp_path / "times.csv"
    file.write_text(f"problem,{column},ms\n8x8:8x8,h100,1\n8x8:8x8,h200+cublas,1\n")
    for _ in range(2):
        timings = read_timings(file)
        assert [plan_of(each, as_device("uhd-630")).impl for each in timings] == impls
        file.write_text(timings_text(timings))


def test_a_file_that_is_too_large_to_be_a_device(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(emugpu.InvalidProblem, match="larger than the limit of 32 MiB"):
        as_device(tmp_path / "weights.bin")
