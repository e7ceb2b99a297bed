"""Every generation of the verbose format, down to the `Problem`."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emugpu
from emugpu import Binary, Eltwise, PRelu, Sum, TensorDesc
from emugpu.tools.replay.tally import MAX_NAMED_LINES, tally_log

CPU_LOG = (Path(__file__).parent / "onednn_3_cpu.log").read_text().splitlines()
POSTED_LOGS = os.environ.get("EMUGPU_TEST_VERBOSE_LOGS")

V1 = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 bia_f32::blocked:ab:f0{} dst_f32::blocked:ab:f0"
V3 = V1.format("_mask2").replace(":f0", "::f0")
V3_6 = V3.replace("_f32", ":f32")

# One linear layer, as each generation logs it.
GENERATIONS = [
    "mkldnn_verbose,exec,inner_product,gemm:blas,forward_training,"
    "fsrc:nchw fwei:oihw fbia:x fdst:nc,,mb6ic2ih2iw5oc9,0.25",
    f"mkldnn_verbose,exec,cpu,inner_product,gemm:jit,forward_training,{V1.format('')},,,"
    "mb6ic20oc9,0.25".replace(":ba:", ":ab:"),
    f"dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,{V1.format('')},,,m6n9k20,0.25",
    f"dnnl_verbose,1610000000000.5,exec,gpu,matmul,ocl:gemm,undef,{V1.format('_mask2')},"
    "scratchpad_mode:1;,,6x20:20x9:6x9,0.25",
    f"onednn_verbose,exec,gpu:1,matmul,jit:gemm:any,undef,{V1.format('_mask2')},"
    "attr-scratchpad:user ,,6x20:20x9:6x9,0.25",
    f"onednn_verbose,exec,cpu,matmul,brg:avx2,undef,{V3},,,6x20:20x9,0.25",
    f"onednn_verbose,1700000000000.5,primitive,exec,cpu,matmul,brg:avx2,undef,{V3},,,6x20:20x9,0.25",
    f"onednn_verbose,v1,primitive,exec,gpu,matmul,jit:gemm:any,undef,{V3_6},,,6x20:20x9,2.5e-01",
    f"onednn_verbose,v1,1700000000000,5,primitive,exec,gpu,matmul,x,undef,{V3_6},,,6x20:20x9,0,25",
    f"onednn_verbose,v1,primitive,exec,gpu,gemm,x,undef,{V3_6},,,6x20:20x9,0.25".replace(
        "src:", "src_a:"
    ).replace("wei:", "src_b:"),
]


def line(attributes="", sizes="6x20:20x9", tensors=V3_6, head="matmul,x,undef"):
    return f"onednn_verbose,v1,primitive,exec,cpu,{head},{tensors},{attributes},,{sizes},1"


def problem_of(text):
    tally = tally_log([text])
    assert (tally.unreadable_lines, tally.unsupported) == ([], {})
    [problem] = tally.problems
    return problem


def f32(*shape, **layout):
    return TensorDesc(shape, "f32", **layout)


@pytest.mark.parametrize("text", GENERATIONS)
def test_each_generation(text):
    expected = emugpu.plan(f32(6, 20), f32(20, 9, tag="ba"), bias=f32(1, 9)).problem
    [(problem, work)] = tally_log([text]).problems.items()
    assert problem == expected
    assert (work.calls, work.logged_seconds) == (1, 0.25e-3)


def test_a_real_log():
    tally = tally_log(CPU_LOG)
    calls = [text for text in CPU_LOG if ",exec," in text]
    assert (tally.unreadable, tally.unsupported, tally.other_primitives) == (0, {}, {})
    assert sum(work.calls for work in tally.problems.values()) == len(calls) == 150
    assert sum(work.seconds for work in tally.problems.values()) == pytest.approx(
        sum(float(text.split(",")[-1]) for text in calls) / 1e3
    )
    strided = problem_of(next(text for text in calls if ",2x10x14:1x14x2," in text))
    assert strided.weights == TensorDesc((1, 14, 2), "f16", (37, 1, 17))
    last = problem_of(calls[-1]).attrs
    assert (last.weights_scale.desc, last.weights_scale.value) == (f32(1, 3), None)
    assert last.src_zero_point.desc == TensorDesc((1, 1), "u8")


@pytest.mark.needs_outside_data
@pytest.mark.skipif(not POSTED_LOGS, reason="EMUGPU_TEST_VERBOSE_LOGS names no folder")
def test_lines_that_users_posted():
    tally = tally_log(Path(POSTED_LOGS, "public_lines.log").read_text().splitlines())
    assert tally.unreadable_lines == []
    assert sum(work.calls for work in tally.problems.values()) == 35
    assert [work.first_line for work in tally.unsupported.values()] == [8, 56]  # no sizes; backward
    assert list(tally.other_primitives) == ["graph", "layer_normalization"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("post_ops:'sum:0.5;eltwise_relu:0.25;';", [Sum(0.5), Eltwise("relu", 0.25)]),
        (
            "post_ops:'eltwise_gelu;eltwise_tanh:0:0:2;';",
            [Eltwise("gelu_tanh"), Eltwise("tanh", scale=2)],
        ),
        (
            "attr-post-ops:eltwise_hardswish+eltwise_soft_relu ",
            [Eltwise("hardswish"), Eltwise("soft_relu")],
        ),
        (
            "attr-post-ops:eltwise_soft_relu:-1+eltwise_elu",
            [Eltwise("soft_relu", -1), Eltwise("elu", 0)],
        ),
        (
            "attr-post-ops:eltwise_clip:0:3.4e+38+sum:1:3:f32",
            [Eltwise("clip", 0, 3.4e38), Sum(1, 3)],
        ),
        ("attr-post-ops:eltwise_relu_use_dst_for_bwd+prelu:2", [Eltwise("relu"), PRelu(f32(1, 9))]),
        ("attr-post-ops:binary_mul:s8:1:ab", [Binary("mul", TensorDesc((6, 1), "s8"))]),
    ],
)
def test_post_ops(attributes, expected):
    assert list(problem_of(line(attributes)).attrs.post_ops) == expected


@pytest.mark.parametrize(
    ("attributes", "name", "shape", "value"),
    [
        ("oscale:0:2.5;", "output_scale", (1, 1), 2.5),
        ("oscale:0:nan;", "output_scale", (1, 1), None),
        ("attr-oscale:2 ", "output_scale", (1, 9), None),
        ("zero_points:'src:0:-2_dst:0:7';", "dst_zero_point", (1, 1), 7),
        ("attr-zero-points:src0:0:* ", "src_zero_point", (1, 1), None),
        ("attr-zero-points:wei:0:-2147483648 ", "weights_zero_point", (1, 1), None),
        ("attr-scales:src0:0+wei:2 ", "weights_scale", (1, 9), None),
    ],
)
def test_scales_and_zero_points(attributes, name, shape, value):
    param = problem_of(line(attributes)).attrs.params()[name]
    assert (param.desc.shape, param.value) == (shape, value)


def test_the_blas_like_call():
    tensors = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0"
    problem = problem_of(
        f"onednn_verbose,exec,cpu,gemm_api,,undef,{tensors},"
        "lda:32 ldb:24 attr-oscale:common:2 attr-post-ops:sum:3 ,6x20:20x9,0.5"
    )
    assert (problem.src.strides, problem.weights.strides) == ((32, 1), (1, 24))
    assert (problem.attrs.output_scale.value, problem.attrs.post_ops) == (2, (Sum(3),))


@pytest.mark.parametrize(
    ("propagation", "tag", "src", "weights"),
    [
        ("forward_inference", "ab", f32(6, 20), f32(20, 9, tag="ba")),
        ("forward_inference", "cdba", f32(6, 20), f32(20, 9)),
        ("forward_inference", "AB16b16a", f32(6, 20), f32(20, 9, tag="ba")),
        ("backward_data", "ab", f32(6, 9), f32(9, 20)),
        ("backward_weights", "ab", f32(9, 6, tag="ba"), f32(6, 20)),
        ("backward_weights", "ba", f32(20, 6, tag="ba"), f32(6, 9)),
    ],
)
def test_inner_products(propagation, tag, src, weights):
    tensors = (
        f"src:f32::blocked:ab::f0 wei:f32::blocked:{tag}::f0 "
        "bia:undef::undef::: diff_dst:f32::blocked:ab::f0"
    )
    problem = problem_of(line("", "mb6ic20oc9", tensors, f"inner_product,x,{propagation}"))
    assert problem == emugpu.plan(src, weights).problem


def test_an_inner_products_weight_scales_follow_the_outputs():
    text = line("attr-scales:wei:1:f32", "mb6ic20oc9", head="inner_product,x,forward_inference")
    assert problem_of(text).attrs.weights_scale.desc.shape == (1, 9)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (line(tensors=V3_6.replace("wei:f32", "wei:f4_e3m0")), "wei is f4_e3m0"),
        (line(tensors=V3.replace("src_f32", "src_f64")), "src is f64"),
        (line(tensors=V3_6.replace("src:f32::blocked:ab", "src:f32::sparse:csr")), "sparse"),
        (line(sizes="*x20:20x9"), "run time"),
    ],
)
def test_unsupported_work_is_counted_and_named(text, reason):
    [(refusal, work)] = tally_log([text, text]).unsupported.items()
    assert reason in refusal.reason
    assert work.calls == 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (line(sizes="6x20:21x9"), "shapes disagree"),
        (line(sizes="6x20:20x9:6x8"), "does not follow"),
        (line(sizes=f"6x20:20x{'9' * 5000}"), "digits"),
        (line(sizes="2x6x20:2x20x9"), "unknown tag"),
        (line(tensors=V3_6.replace("wei:f32", "wei:float")), "'float'"),
        (line(tensors=V3_6.split(" dst")[0]), "no memory descriptor for dst"),
        (line("attr-post-ops:eltwise_relu:x"), "'x'"),
        (line("attr-scales:wei"), "mask"),
    ],
)
def test_a_damaged_line_is_counted_and_named(text, reason):
    tally = tally_log([line(), "the program's own output", text])
    [unreadable] = tally.unreadable_lines
    assert (unreadable.line, len(tally.problems)) == (3, 1)
    assert reason in unreadable.reason


@pytest.mark.parametrize("text", GENERATIONS)
def test_a_line_wrapped_at_any_comma_is_never_dropped(text):
    for cut in range(text.index(",") + 1, len(text)):
        if "," in text[cut - 1 : cut + 1]:
            tally = tally_log([text[:cut], text[cut:]])
            assert tally.unreadable + len(tally.problems) == 1, text[:cut]


def test_only_executions_count():
    text = GENERATIONS[7]
    others = [
        text.replace("exec", op) for op in ("create:cache_miss", "create_nested", "exec:check")
    ]
    tally = tally_log([*others, f"{text}{text}", text.removesuffix(",2.5e-01")])
    [work] = tally.problems.values()
    assert (work.calls, work.timed_calls, work.first_line, tally.unreadable) == (3, 2, 4, 0)


def test_only_the_first_unreadable_lines_are_kept():
    tally = tally_log(["dnnl_verbose,exec,cpu"] * (MAX_NAMED_LINES + 5))
    assert (tally.unreadable, len(tally.unreadable_lines)) == (MAX_NAMED_LINES + 5, MAX_NAMED_LINES)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([*GENERATIONS, CPU_LOG[-1], line("oscale:0:2;post_ops:'sum;eltwise_relu;';")]),
    st.integers(45, 300),
    st.integers(0, 8),
    st.text(",:;+_' x019-*.ae", max_size=3),
)
def test_no_damage_crashes_the_reader(text, start, length, replacement):
    tally = tally_log([text[:start] + replacement + text[start + length :]])
    assert tally.records == 1
    assert tally.unreadable + len(tally.problems) + len(tally.unsupported) <= 1
