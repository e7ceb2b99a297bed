"""A problem on a device has one plan and one predicted time, whoever asks."""

import json
from pathlib import Path

import numpy as np
import pytest

import emugpu
from emugpu import TensorDesc

DEVICES = ["iris-xe-96", "h100+onednn-2.3", "h100", "arc-b580"]


def write_log(type_):
    tensors = " ".join(
        f"{name}:{type_}::blocked:{tag}::f0"
        for name, tag in (("src", "ab"), ("wei", "ba"), ("dst", "ab"))
    )
    Path("app.log").write_text(
        f"onednn_verbose,v1,primitive,exec,gpu,matmul,x,undef,{tensors},,,3x512:512x96,1\n"
    )


@pytest.mark.parametrize("strategy", [None, "split_k=4"])
@pytest.mark.parametrize("type_", ["f16", "bf16"])
@pytest.mark.parametrize("device", DEVICES)
def test_commands_agree_with_python(cli, device, type_, strategy):
    plan = emugpu.plan(
        TensorDesc((3, 512), type_),
        TensorDesc((512, 96), type_, tag="ba"),
        device=device,
        strategy=strategy and emugpu.Strategy(split_k=4),
    )
    seconds = pytest.approx(plan.predict().seconds, rel=1e-5)
    choices = f"--device {device}" + (f" --strategy {strategy}" if strategy else "")
    problem = f"--dt={type_} --wtag=ba 3x512:512x96"
    write_log(type_)

    assert cli(f"explain --verbose {choices} {problem}").strip() == str(plan)
    (predicted,) = json.loads(cli(f"predict {choices} {problem} --json"))["predictions"]
    assert predicted["seconds"] == seconds
    assert json.loads(cli(f"replay app.log {choices} --json"))["predicted_seconds"] == seconds
    timed = cli(f"benchdnn {choices} --matmul --mode=P --perf-template=ms:%-time% {problem}")
    (line,) = (line for line in timed.splitlines() if line.startswith("ms:"))
    assert float(line.removeprefix("ms:")) / 1e3 == seconds


def test_run_takes_a_strategy_with_files(cli, rng):
    a, b = rng.standard_normal((2, 200, 200), np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b)
    cli("run a.npy b.npy -o c.npy --strategy split_k=3,unroll_m=16")
    split = emugpu.matmul(a, b, strategy=emugpu.Strategy(split_k=3))
    assert np.array_equal(np.load("c.npy"), split)
    assert not np.array_equal(split, emugpu.matmul(a, b))


@pytest.mark.parametrize(
    "command", ["run", "explain", "predict", "tune", "compile", "trace -o t", "benchdnn --matmul"]
)
def test_a_misspelt_field_is_refused_by_every_command(cli, command):
    assert "split_k" in cli(f"{command} 4x4:4x4 --strategy splitk=2", status=2)


@pytest.mark.parametrize("options", ["", "--json", "--device uhd-630 --device iris-xe-96"])
def test_a_prediction_names_a_slow_kernel_and_the_remedy(cli, options):
    text = cli(f"predict 64x64:64x64 --attr-post-ops gelu_erf {options}")
    for part in (
        "the slow reference kernel",
        "gelu_erf is not supported",
        "iris-xe-96+onednn-3.13",
    ):
        assert part in text
    assert "reference kernel" not in cli(f"predict 64x64:64x64 {options}")
