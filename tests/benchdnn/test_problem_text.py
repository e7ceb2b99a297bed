"""A PROBLEM on the command line, and a `Problem` back as text."""

import numpy as np
import pytest
import typer

import emugpu
from emugpu import Eltwise, InvalidProblem, TensorDesc, Unsupported
from emugpu.cli.problem_options import ProblemArgument, problem_spec, takes_problem_options
from emugpu.formats.benchdnn.lowering import lower
from emugpu.formats.benchdnn.script import Script
from emugpu.formats.benchdnn.writer import benchdnn_text
from emugpu.tools.benchdnn.arguments import random_arguments

CANONICAL = [
    "--stag=ab --wtag=ab --dtag=ab 3x4:4x5",
    "--dt=f16 --stag=ba --wtag=ba --dtag=ab --bia_dt=f16 --bia_mask=1 3x4:4x1_nlayer",
    "--dt=bf16:bf16:f32 --wtag=bca --dtag=cba --strides=40x9x1:: 2x3x4:2x4x5",
    "--cfg=u8s8s32 --stag=ab --wtag=ab --dtag=ab --attr-oscale=common:0.1 "
    "--attr-zero-points=src:common:-3+dst:per_dim_1:1* --attr-post-ops=sum:2+relu:0:0:3 3x4:4x5",
    "--dt=s8:s8:u8 --stag=abc --wtag=abc --dtag=abc --attr-scales=src:common:0.5+wei:per_oc:bf16 "
    "--attr-post-ops=sum:1:2+clip:-1e20:6+add:f32:6+prelu:per_dim_2 --attr-dropout=0.1:-7 "
    "2x3x4:2x4x5",
]


def problem_of(text):
    (job,) = Script(text.split())
    return lower(job.case).problem, job.case.dims.name


@pytest.mark.parametrize("text", CANONICAL)
def test_a_problem_is_written_as_it_was_read(text):
    assert benchdnn_text(*problem_of(text)) == text


@pytest.mark.parametrize("text", CANONICAL)
def test_random_arguments_have_the_problems_layouts_and_repeat(text):
    problem, _ = problem_of(text)
    src, weights, keywords = random_arguments(problem, seed=1)
    assert emugpu.plan(src, weights, **keywords).problem.operands() == problem.operands()
    assert np.array_equal(src, random_arguments(problem, seed=1)[0])
    assert not np.array_equal(src, random_arguments(problem, seed=2)[0])


def test_a_name_stays_one_token():
    problem, _ = problem_of("3x4:4x5")
    assert problem_of(benchdnn_text(problem, "a --reset\nb\\")) == (problem, "a_--reset_b_")


@pytest.mark.parametrize(
    "options", [{"output_scale": -1}, {"output_scale": 2, "post_ops": [Eltwise("soft_relu", 2)]}]
)
def test_what_benchdnn_cannot_spell_is_refused(options):
    square = TensorDesc((2, 2), "f32")
    with pytest.raises(Unsupported, match="benchdnn"):
        benchdnn_text(emugpu.plan(square, square, **options).problem)


def test_a_command_gets_its_problem_and_its_own_options():
    seen, app = [], typer.Typer()

    @app.command()
    @takes_problem_options
    def command(options, problem: ProblemArgument, device: str = "dg1"):
        seen.append(problem_spec(problem, options).plan(device))

    words = "5x7:7x9 --dt f16 --wtag=ba --bia-dt f16 --attr-post-ops relu --device uhd-630"
    app(words.split(), standalone_mode=False)
    assert seen == [
        emugpu.plan(
            TensorDesc((5, 7), "f16"),
            TensorDesc((7, 9), "f16", tag="ba"),
            bias=TensorDesc((1, 9), "f16"),
            post_ops=[Eltwise("relu")],
            device="uhd-630",
        )
    ]


def test_run_time_scalars_keep_their_values():
    spec = problem_spec("2x3:3x4", {"attr-scales": "src:common:0.25"})
    src, weights, keywords = spec.random_arguments()
    np.testing.assert_allclose(spec.plan().run(src, weights, **keywords), src @ weights / 4, 1e-5)


def test_a_convolution_is_planned_through_its_window_unless_it_is_to_run():
    spec = problem_spec("mb1ic8ih5oc4kh3ph1", {})
    src, weights, keywords = spec.random_arguments()
    assert spec.plan().problem.window is not None
    assert spec.plan(to_run=True).run(src, weights, **keywords).shape == (25, 4)


@pytest.mark.parametrize(
    ("problem", "options", "error", "cause"),
    [
        ("2x3:3x4", {"dt": "f16,f32"}, InvalidProblem, "one value"),
        ("2x3:3x4", {"dt": "f64"}, Unsupported, "f64"),
        ("2x3:3x4", {"dt": "f16", "cfg": "f16"}, InvalidProblem, "only one"),
        ("2x3:3x4", {"stag": "abc"}, InvalidProblem, "2 dims"),
        ("2x3:4x4", {}, InvalidProblem, "shapes disagree"),
        ("ij,jk->ik:2x3:3x4", {"stag": "ba"}, InvalidProblem, "takes no --stag"),
    ],
)
def test_bad_problems(problem, options, error, cause):
    with pytest.raises(error, match=cause):
        problem_spec(problem, options)
