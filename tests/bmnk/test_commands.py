"""Contractions and convolutions as a command's PROBLEM."""

import json

import numpy as np
import pytest

import emugpu
from emugpu.cli.main import main
from emugpu.formats.lowered import recognise

ATTENTION = "bqhd,bkhd->bhqk:8x128x12x64:8x256x12x64"


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(arguments))
        printed = capsys.readouterr()
        return stopped.value.code or 0, printed.out + printed.err

    return run


@pytest.mark.parametrize("name", ["explain", "predict"])
@pytest.mark.parametrize(
    ("problem", "kinds"),
    [
        (ATTENTION, ["b 8 x h 12 = 96", "q 128", "k 256", "d 64"]),
        ("bsd,hde->bhse:2x5x8:3x8x4", ["none", "b 2 x s 5 = 10", "h 3 x e 4 = 12", "d 8"]),
        (
            "g2mb3ic8ih10oc6kh3sh2ph1",
            ["g 2", "mb 3 x oh 5 x ow 5 = 75", "oc 3", "ic 4 x kh 3 x kw 3 = 36"],
        ),
    ],
)
def test_reports_show_the_kind_of_each_dim(command, name, problem, kinds):
    status, text = command(name, problem, "--dt", "f16")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert status == 0, text
    for kind, dims in zip("bmnk", kinds, strict=True):
        assert f"{kind} dims {dims}" in lines


def test_explain_gives_the_plan_that_einsum_runs(command):
    status, text = command("explain", ATTENTION, "--json")
    q, k = np.empty((8, 128, 12, 64), np.float32), np.empty((8, 256, 12, 64), np.float32)
    plan = emugpu.plan(q.transpose(0, 2, 1, 3), k.transpose(0, 2, 3, 1))
    report = json.loads(text)
    assert (status, report["strategy"]["unroll_m"]) == (0, plan.strategy.unroll_m)
    for name, desc in plan.problem.operands().items():
        assert report["operands"][name]["strides"] == list(desc.strides)


@pytest.mark.parametrize(
    ("text", "dims", "padding"),
    [
        ("mb1ic64ih56oc64kh3ph1", "3136x576:576x64", (0, 1, 1)),
        ('mb1_ic3oc64_ih224oh112kh7sh2dh0ph3_n"conv1"', "12544x147:147x64", (0, 3, 3)),
        ("ic4iw9oc5kw2dw2", "12x8:8x5", (0, 0, 0)),
        ("mb1ic2id4oc3kd3od4", "64x54:54x3", (1, 1, 1)),
        ("mb1ic2ih8oh4kh3sh2ph0iw5kw1oc3", "20x6:6x3", (0, 0, 0)),
        ("mb1ic8ih56oh28oc4kh1sh2", "784x8:8x4", (0, 0, 0)),
    ],
)
def test_convolution_descriptors(text, dims, padding):
    lowered = recognise(text)
    shapes = ("x".join(map(str, lowered.matrices[name].shape)) for name in ("src", "weights"))
    assert (":".join(shapes), lowered.window.padding) == (dims, padding)


@pytest.mark.parametrize("text", ["2x3:3x4", "m2n3k4", "mb2m3n4k5", "2x3:3x4_nname,too", ""])
def test_a_matmul_is_left_alone(text):
    assert recognise(text) is None


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ("ij,jk->ik", "the shapes of two operands"),
        ("ij,jk->ik:2x3:3xfour", "the shapes of two operands"),
        ("ij,jk->ik:2x3:4x5", "the index 'j' is both 3 and 4"),
        ("mb1ic4ih5kh3", "it has no oc"),
        ("mb1ic4oc4ih5qh3", "from 'qh3' on"),
        ("g3ic4oc6ih5", "does not divide the 4 input channels"),
        ("ic4oc6ih2kh3", "larger than the padded input"),
        ("ic4oc6ih9oh2kh3", "make oh at least 7"),
        ("ic4oc6ih9sh0", "stride has 0"),
    ],
)
def test_bad_problems_are_usage_errors(command, problem, cause):
    status, text = command("predict", problem)
    assert status == 2
    assert cause in " ".join(text.split())
