"""From text to cases."""

import os

import pytest

from emugpu import Binary, Eltwise, PRelu, Sum, TensorDesc
from emugpu.formats.benchdnn.lowering import lower
from emugpu.formats.benchdnn.script import Script
from emugpu.problem.tags import RUNTIME


def listed(words):
    return [str(job.case) for job in Script(words.split())]


def lowered(words):
    (job,) = Script(words.split())
    return lower(job.case)


@pytest.mark.parametrize(
    ("text", "reproducer"),
    [
        ("10x30:30x20", "10x30:30x20"),
        ("10x30:30x20:10x20", "10x30:30x20"),
        ("k30_m10_n20", "10x30:30x20"),
        ("mb2m10n20k30", "2x10x30:2x30x20"),
        ("mb0m10n20k30", "10x30:30x20"),
        ("4x5x6:4x6", "4x5x6:4x6x1"),
        ('24x12:12x40n"net:layer*2"', '24x12:12x40_n"net:layer*2"'),
        ("m1n2k3nnine", "1x3:3x2_nnine"),
        ("m1k3n2_nx1:2", "1x3:3x2_nx1:2"),
    ],
)
def test_forms_of_a_problem(text, reproducer):
    assert listed(text) == [reproducer]


def test_settings_hold_until_changed_emptied_or_reset():
    assert listed(
        "--dt=f16 --stag=ba 1x1:1x1 --stag= 2x2:2x2 --reset 3x3:3x3 --dt bf16 4x4:4x4"
    ) == [
        "--dt=f16 --stag=ba 1x1:1x1",
        "--dt=f16 2x2:2x2",
        "3x3:3x3",
        "--dt=bf16 4x4:4x4",
    ]


def test_no_bias_counts_once_and_an_empty_element_is_no_attribute():
    assert listed("--bia_mask=1,3 --bia-dt=undef,f32 --attr-post-ops=,sum 2x2:2x2") == [
        "2x2:2x2",
        "--bia_dt=f32 --bia_mask=1 2x2:2x2",
        "--bia_dt=f32 --bia_mask=3 2x2:2x2",
        "--attr-post-ops=sum 2x2:2x2",
        "--bia_dt=f32 --bia_mask=1 --attr-post-ops=sum 2x2:2x2",
        "--bia_dt=f32 --bia_mask=3 --attr-post-ops=sum 2x2:2x2",
    ]


def test_run_time_masks_are_the_innermost_loop_in_v2_only():
    lists = "--runtime_dims_masks=0,1:0 --attr-post-ops=,sum 2x2:2x2"
    assert listed(f"--cfg=f32 {lists}")[1] == "--runtime_dims_masks=1:0 2x2:2x2"
    assert listed(f"--dt=f32 {lists}")[1] == "--attr-post-ops=sum 2x2:2x2"


def test_run_time_flags_become_masks():
    tags = "--stag=abc --wtag=abc --dtag=abc"
    assert listed(f"{tags} --runtime_mb=1 --runtime_k=true mb2m3n4k5") == [
        f"{tags} --runtime_dims_masks=5:3 2x3x5:2x5x4"
    ]
    both = lowered(f"{tags} --runtime_m=1 --runtime_n=1 mb2m3n4k5")
    assert both.declared.dst.shape == (2, RUNTIME, RUNTIME)
    assert both.problem.dst.shape == (2, 3, 4)


def test_match_drops_cases_and_repeats_add_them():
    assert listed("--match=keep --repeats-per-prb=2 1x1:1x1nkeep 2x2:2x2ndrop") == (
        ["1x1:1x1_nkeep"] * 2
    )


def test_layouts():
    problem = lowered("--stag=axb --wtag=bax --strides=::200x50x8x1 2x3x4x5:2x3x5x6").problem
    assert problem.src == TensorDesc((2, 3, 4, 5), "f32", tag="acdb")
    assert problem.weights == TensorDesc((2, 3, 5, 6), "f32", tag="bacd")
    assert problem.dst.strides == (200, 50, 8, 1)


def test_per_oc_is_the_last_dim_for_scales_and_dim_1_for_post_ops():
    operands = lowered(
        "--dt=u8:s8:f32 --bia_dt=f32 --bia_mask=5 --attr-scales=src:per_oc+wei:per_oc:bf16 "
        "--attr-zero-points=wei:per_oc+dst:per_oc --attr-post-ops=add:s8:per_oc 2x3x4:2x4x5"
    ).problem.operands()
    assert {name: desc.shape for name, desc in list(operands.items())[3:]} == {
        "bias": (2, 1, 5),
        "src_scale": (1, 1, 4),
        "weights_scale": (1, 1, 5),
        "weights_zero_point": (1, 1, 5),
        "dst_zero_point": (1, 1, 5),
        "post_ops[0]": (1, 3, 1),
    }


def test_only_v2_has_values_that_are_fixed_when_planning():
    v2 = lowered("--cfg=U8S8S32 --attr-zero-points=src:common:3+wei:common:-1* 2x2:2x2")
    v3 = lowered("--dt=u8:s8:s32 --attr-zero-points=src0:common:3+wei:common:-1 2x2:2x2")
    assert [param.value for param in v2.problem.attrs.params().values()] == [3, None]
    assert [param.value for param in v3.problem.attrs.params().values()] == [None, None]
    assert v2.values == v3.values == {"src_zero_point": 3, "weights_zero_point": -1}


@pytest.mark.parametrize(
    ("words", "op"),
    [
        ("--cfg=f32 --attr-post-ops=linear:2:1:3", Eltwise("linear", 2, 1, 3)),
        ("--dt=f32 --attr-post-ops=eltwise_linear:2:1:3", Eltwise("linear", 2, 1)),
        ("--cfg=f32 --attr-post-ops=hardswish", Eltwise("hardswish", 1 / 6, 0.5)),
        ("--cfg=f32 --attr-post-ops=soft_relu", Eltwise("soft_relu", 1)),
        ("--attr-post-ops=swish", Eltwise("swish", 0)),
        ("--attr-post-ops=clip:-1e+3:inf", Eltwise("clip", -1000, float("inf"))),
        ("--attr-post-ops=sum:0.5:f32", Sum(0.5)),
        ("--attr-post-ops=sum:0.5:2", Sum(0.5, 2)),
        ("--attr-post-ops=binary_mul:f16:3:ba", Binary("mul", TensorDesc((2, 4), "f16", tag="ba"))),
        ("--attr-post-ops=prelu:per_dim_0", PRelu(TensorDesc((2, 1), "f32"))),
    ],
)
def test_post_ops(words, op):
    assert lowered(f"{words} 2x3:3x4").problem.attrs.post_ops == (op,)
    assert lowered(listed(f"{words} 2x3:3x4")[0]).problem.attrs.post_ops == (op,)


BATCH = """\
# a comment --dt=nonsense
--dt=f16,\\
     bf16   # a list goes on
--attr-post-ops=sum \\ +relu
1x2:2x3_n"a#b"
"""
IN_BATCH = [f'--dt={dt} --attr-post-ops=sum+relu 1x2:2x3_n"a#b"' for dt in ("f16", "bf16")]


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_batch_files_however_they_were_saved(tmp_path, mark, end):
    (tmp_path / "list").write_bytes((mark + BATCH.replace("\n", end)).encode())
    assert listed(f"--batch={tmp_path}/list") == IN_BATCH


def test_a_batch_file_may_be_a_pipe():
    reading, writing = os.pipe()
    with open(writing, "w") as file:
        file.write(BATCH)
    with open(reading):
        assert listed(f"--batch=/dev/fd/{reading}") == IN_BATCH


def test_nested_files_are_found_beside_their_parent_and_settings_flow_through(tmp_path):
    for size, folder in enumerate((tmp_path / "a", tmp_path / "b"), 1):
        folder.mkdir()
        (folder / "outer").write_text("--batch=shapes --stag=ba")
        (folder / "shapes").write_text(f"{size}x1:1x1")
    assert listed(f"--dt=f16 --batch={tmp_path}/a/outer --batch={tmp_path}/b/outer") == [
        "--dt=f16 1x1:1x1",
        "--dt=f16 --stag=ba 2x1:1x1",
    ]
