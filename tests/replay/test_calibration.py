"""A log's times as the measure of its GPU. The logs here are made from the model itself."""

import dataclasses
import itertools
import json

import pytest

import emugpu
from emugpu import TensorDesc
from emugpu.cli.main import main
from emugpu.devices.files import as_device

HALF = "src:f16::blocked:ab::f0 wei:f16::blocked:ba::f0 dst:f16::blocked:ab::f0"
SIZES = list(itertools.product((1, 16, 256, 2048), (512, 2048, 4096), (768, 3072, 8192)))


def seconds(device, m, k, n):
    operands = TensorDesc((m, k), "f16"), TensorDesc((k, n), "f16", tag="ba")
    return emugpu.plan(*operands, device=device).predict().seconds


def line(size, time, engine="gpu", impl="jit:gemm:any"):
    m, k, n = size
    head = f"onednn_verbose,v1,primitive,exec,{engine},matmul,{impl},undef"
    return f"{head},{HALF},,,{m}x{k}:{k}x{n},{time * 1e3:.6g}\n"


@pytest.fixture
def replay(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(lines, options, status=0):
        (tmp_path / "app.log").write_text("".join(lines))
        with pytest.raises(SystemExit) as stop:
            main(["replay", "app.log", "--json", *options.split()])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out)

    return run


def test_one_gpus_log_is_scaled_to_another(replay):
    sizes = SIZES[::9]
    lines = [line(size, 1.5 * seconds("arc-a770", *size)) for size in sizes]
    report = replay(2 * lines, "--logged-on arc-a770 --device arc-b580")
    expected = 2 * 1.5 * sum(seconds("arc-b580", *size) for size in sizes)
    assert report["scaled_seconds"] == pytest.approx(expected, rel=1e-4)
    assert (report["logged_on"], report["device"]) == ("arc-a770", "arc-b580")


@pytest.mark.parametrize("name", ["arc-b580", pytest.param("iris-xe-96", marks=pytest.mark.slow)])
def test_a_log_calibrates_its_gpu(replay, name):
    pytest.importorskip("scipy")
    preset = as_device(name)
    slower = dataclasses.replace(preset.constants, launch_us=3 * preset.constants.launch_us)
    real = dataclasses.replace(preset, constants=slower)
    times = {size: seconds(real, *size) for size in SIZES}
    lines = [line(size, 40 * time) for size, time in times.items()]  # first calls are slow
    lines += [line(size, time) for size, time in times.items()]
    lines += [line((3, 8, 8), 1.0, engine="cpu"), line((5, 8, 8), 1.0, impl="ocl:ref:any")]
    report = replay(lines, f"--logged-on {name} --calibrate mine.json")
    assert report["calibration"]["held_out"] == len(SIZES) // 4
    assert report["calibration"]["mean_error"] < 0.03
    assert seconds("mine.json", *SIZES[0]) == pytest.approx(times[SIZES[0]], rel=0.05)
    assert seconds(preset, *SIZES[0]) < 0.8 * times[SIZES[0]]


def test_a_short_log_is_refused_and_nothing_is_written(replay, tmp_path):
    pytest.importorskip("scipy")
    message = replay([line(SIZES[0], 1e-4)], "--device arc-b580 --calibrate mine.json", status=2)
    assert "GPU times for 1 different products, and a fit takes 24" in message
    assert not (tmp_path / "mine.json").exists()


@pytest.mark.parametrize("elsewhere", [{"engine": "cpu"}, {"impl": "emugpu:gemmstone"}])
def test_only_a_gpus_times_are_scaled(replay, elsewhere):
    options, (both, other) = "--logged-on arc-a770 --device arc-b580", SIZES[:2]
    lines = [line(size, 0.05, **elsewhere) for size in (both, other)]
    assert "app.log has none for a product" in replay(lines, options, status=2)
    report = replay([*lines, line(both, 3 * seconds("arc-a770", *both))], options)
    expected = 2 * 3 * seconds("arc-b580", *both) + seconds("arc-b580", *other)
    assert report["scaled_seconds"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        "--device arc-b580 --device arc-140v",
        "--logged-on=arc-b580 --logged-on dg1",
        "--impl nocopy --impl ref_gemm",
        "--strategy split_k=2 --strategy unroll_m=16",
        "--batch one --batch other",
    ],
)
def test_a_repeated_option_is_refused(replay, options):
    message = replay([line(SIZES[0], 1e-4)], options, status=2)
    assert f"{options.split()[-2]} is given 2 times" in message
