"""Logs as people save them, and the fields and primitives of today's oneDNN."""

import io
import itertools
import tracemalloc

import numpy as np
import pytest

import emugpu
from emugpu import Select, TensorDesc
from emugpu.api.options import resolve_options
from emugpu.formats.text import MAX_LINE, lines_of
from emugpu.tools.replay import tally as tallying
from emugpu.tools.replay.report import batch_lines, build_report
from emugpu.tools.replay.tally import MAX_CALL, tally_log

HALF = "src:f16::blocked:ab::f0 wei:f16::blocked:ba::f0 dst:f16::blocked:ab::f0"


def line(attributes="", auxiliary="", sizes="64x256:256x768", tensors=HALF, head="matmul,x,undef"):
    call = f"{head},{tensors},{attributes},{auxiliary},{sizes}"
    return f"onednn_verbose,v1,primitive,exec,gpu,{call},0.5\n"


def tally_of(content):
    return tally_log(lines_of(io.BytesIO(content), "app.log"))


def counts(tally):
    assert not tally.unreadable
    return {problem: (work.calls, work.seconds) for problem, work in tally.problems.items()}


def report_of(text, device=None):
    return build_report(tally_log(text.splitlines()), resolve_options({}, device), run=False)


LOG = line() + "the program's own é\n" + line("attr-post-ops:eltwise_relu") + line()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_encodings_and_line_ends(encoding, end):
    assert counts(tally_of(LOG.replace("\n", end).encode(encoding))) == counts(
        tally_of(LOG.encode())
    )


def test_utf_16_appended_to_utf_8():
    mixed = LOG.encode() + LOG.replace("\n", "\r\n").encode("utf-16-le")
    assert counts(tally_of(mixed)) == counts(tally_of(2 * LOG.encode()))


def test_a_line_wrapped_anywhere_before_its_time():
    whole = line("attr-post-ops:eltwise_relu")
    expected = counts(tally_of(whole.encode()))
    for cut in range(len("onednn_verbose,"), whole.index("0.5")):
        assert counts(tally_of(f"{whole[:cut]}\n{whole[cut:]}".encode())) == expected, cut


def test_memory_is_flat():
    def peak(lines):
        file = io.BytesIO(LOG.encode() * lines)
        tracemalloc.start()
        tally_log(lines_of(file, "app.log"))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < peak(200) + 50_000


def test_an_endless_line_is_refused_at_the_limit():
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            self.given += len(buffer)
            buffer[:] = b"x" * len(buffer)
            return len(buffer)

    file = Endless()
    with pytest.raises(emugpu.InvalidProblem, match=f"app.log:1: longer than {MAX_LINE}"):
        tally_log(lines_of(file, "app.log"))
    assert file.given < 2 * MAX_LINE


def test_run_time_dims_decide_the_implementation():
    planned = emugpu.plan(TensorDesc((None, 256), "f16"), TensorDesc((256, 768), "f16", tag="ba"))
    (entry,) = report_of(line(auxiliary="runtime_dims_masks:1:0"))["problems"]
    assert entry["impl"] == planned.impl != "nocopy"


def test_a_field_that_is_not_used_gets_a_note():
    (entry,) = report_of(line(auxiliary="colour:blue"))["problems"]
    assert entry["notes"] == ["the field colour:blue is not used"]


def test_low_precision_attributes():
    attributes = (
        "attr-fpmath:f16:true attr-scales:wei:3:f16:128x1+dst:3:e8m0:1x32:mx "
        "attr-zero-points:wei:3:u4:64x1 attr-post-ops:binary_add:f16:3:ba+binary_select:f32:0"
    )
    (problem,) = tally_log([line(attributes, tensors=HALF.replace("wei:f16", "wei:u4"))]).problems
    attrs = problem.attrs
    assert (problem.weights.type, attrs.fpmath, attrs.dynamic_scale) == ("u4", "f16", "mx")
    assert {name: (x.desc.shape, x.groups) for name, x in attrs.params().items()} == {
        "weights_scale": ((2, 768), (128, 1)),
        "dst_scale": ((64, 24), (1, 32)),
        "weights_zero_point": ((4, 768), (64, 1)),
    }
    assert attrs.operands()["post_ops[0]"].strides == (1, 64)
    assert isinstance(attrs.post_ops[1], Select)


def test_a_convolution_runs_as_its_gemm():
    tensors = "src:f32::blocked:acdb::f0 wei:f32::blocked:abcd::f0 dst:f32::blocked:acdb::f0"
    sizes = "mb2_ic3oc8_ih9oh9kh3sh1dh0ph1_iw9ow9kw3sw1dw0pw1"
    text = line("", "alg:convolution_direct", sizes, tensors, "convolution,x,forward_inference")
    (entry,) = build_report(tally_log([text]), resolve_options({}), run=True)["problems"]
    assert entry["shapes"] == "162x27:27x8"
    assert 0 < entry["run"]["relative_error"] < 1e-6


def test_attention_counts_as_two_products_that_share_its_time():
    tensors = " ".join(f"{x}:f16::blocked:abcd::f0" for x in ("query", "key", "val", "dst"))
    text = line("", "", "1x8x16x64:1x2x64x32:1x2x32x64", tensors, "sdpa,x,undef")
    report = report_of(text)
    assert {(entry["shapes"], entry["types"]) for entry in report["problems"]} == {
        ("1x2x64x64:1x2x64x32", "f16:f16:f32"),
        ("1x2x64x32:1x2x32x64", "f16:f16:f16"),
    }
    assert report["logged_seconds"] == pytest.approx(0.5e-3)


def test_a_slow_kernel_is_named_with_its_remedy():
    (entry,) = report_of(line(tensors=HALF.replace("f16", "bf16")))["problems"]
    assert "slow reference kernel" in entry["slow_because"]
    assert "Remedy: use f32" in entry["slow_because"]


def typed(types, dst_tag="ab"):
    pairs = zip(("src", "wei", "dst"), types.split(":"), ("ab", "ba", dst_tag), strict=True)
    return " ".join(f"{name}:{type_}::blocked:{tag}::f0" for name, type_, tag in pairs)


WIDENED = "attr-fpmath:f16:true"
GROUPED = f"{WIDENED} attr-scales:wei:3:f16:128x1 attr-zero-points:wei:3:u4:128x1"
PER_ROW = "attr-scales:src0:1:f32"


@pytest.mark.parametrize(
    ("types", "attributes", "reason"),
    [
        ("f16:u4:f16", "", "fpmath does not allow u4"),
        ("f32:s8:f32", "attr-fpmath:bf16", "fpmath does not allow s8"),
        ("bf16:s8:bf16", "attr-fpmath:bf16:false", "fpmath does not allow s8"),
        ("f16:bf16:f32", "", "does not multiply f16 by bf16"),
        ("f8_e4m3:s8:f16", WIDENED, "does not multiply f8_e4m3 by s8"),
        ("s4:s4:s32", "", "does not multiply s4 by s4"),
        ("f16:f16:f16", "attr-post-ops:binary_select:f32:0", "select"),
        ("f16:u4:f16", GROUPED.replace("u4:128", "u4:64"), "different groups"),
        ("f16:u4:f16", f"{GROUPED} attr-post-ops:binary_gt:f32:0", "a comparison"),
        ("f16:u4:s8", GROUPED, "a result in s8"),
        ("s8:s8:f16", f"{PER_ROW} attr-post-ops:sum+sum", "a second sum"),
        ("f16:f16:bf16", "attr-rounding-mode:dst:stochastic", "a result in bf16"),
        ("f16:u4:f16", "attr-fpmath:strict:true", None),
        ("f16:u4:f16", GROUPED, None),
        ("f16:f8_e4m3:f16", "", None),
        ("s8:u4:f16", "", None),
        ("s8:s8:f16", f"{PER_ROW} attr-post-ops:sum", None),
        ("f16:f16:bf16", "attr-post-ops:binary_gt:f32:0", None),  # by a second pass
    ],
)
def test_what_onednn_leaves_to_a_reference_kernel(types, attributes, reason):
    (entry,) = report_of(line(attributes, tensors=typed(types)), "arc-b580")["problems"]
    assert entry["impl"] == ("gemmstone" if reason is None else "ref_matmul")
    assert reason is None or reason in entry["slow_because"]


def test_a_batch_file_leaves_out_4_bit_weights_that_benchdnn_would_skip():
    tally = tally_log([line(x, tensors=typed("f16:u4:f16")) for x in ("", WIDENED)])
    (is_case, comment), (is_allowed, _) = batch_lines(tally)
    assert (is_case, is_allowed) == (False, True)
    assert "MODE:true" in comment


def test_narrow_weights_need_a_row_major_result():
    (entry,) = report_of(line(WIDENED, tensors=typed("f16:s8:f16", "ba")), "arc-b580")["problems"]
    assert entry["impl"] == "ref_matmul"


def test_leave_to_widen_weights_decides_the_time_and_is_passed_on(monkeypatch, capsys):
    tally = tally_log([line(x, tensors=typed("f16:s8:f16")) for x in ("", WIDENED)])
    options = resolve_options({}, "arc-b580")
    slow, fast = build_report(tally, options, run=True)["problems"]
    assert slow["predicted_seconds"] > 10 * fast["predicted_seconds"]
    assert max(entry["run"]["relative_error"] for entry in (slow, fast)) < 1e-3
    assert [":true" in text for _, text in batch_lines(tally)] == [False, True]
    assert build_report(tally, options._replace(impl="gemmstone"), run=False)["unsupported"] == 1

    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    emugpu.matmul(np.ones((4, 32), np.float16), np.ones((32, 8), np.int8), device="arc-b580")
    (own,) = report_of(capsys.readouterr().out, "arc-b580")["problems"]
    assert own["impl"] == "gemmstone"


def gated_mlp(weights, attributes="", tag="ab"):
    names = {
        "src": "f16",
        "wei_gate": weights,
        "wei_up": weights,
        "wei_down": weights,
        "dst": "f16",
    }
    tensors = " ".join(f"{name}:{type_}::blocked:{tag}::f0" for name, type_ in names.items())
    head = "gated_mlp,ocl:ref:any,undef"
    return line(attributes, "alg:eltwise_swish", "mb4ic256oc512", tensors, head)


@pytest.mark.parametrize(("tag", "one"), [("ab", ""), ("abc", "1x")])
def test_a_gated_mlp_counts_as_three_products_that_share_its_time(tag, one):
    report = report_of(gated_mlp("f16", tag=tag), "arc-b580")
    assert {(x["shapes"], x["types"], "swish" in x["call"]) for x in report["problems"]} == {
        (f"4x{one}256:{one}256x512", "f16:f16:f32", False),
        (f"4x{one}256:{one}256x512", "f16:f16:f16", True),
        (f"4x{one}512:{one}512x256", "f16:f16:f16", False),
    }
    assert report["logged_seconds"] == pytest.approx(0.5e-3)


def test_each_of_a_gated_mlps_weights_has_its_own_scales():
    scales = "attr-scales:" + "+".join(f"wei:3:f16:{group}x1" for group in (32, 64, 128))
    up, gate, down = tally_log([gated_mlp("u4", f"{WIDENED} {scales}")]).problems
    assert [x.attrs.weights_scale.groups[0] for x in (gate, up, down)] == [32, 64, 128]
    assert all(x.attrs.apply_to_int for x in (gate, up, down))
    (refusal,) = tally_log([gated_mlp("u4", "attr-scales:wei:2:f16")]).unsupported
    assert "which of the weights" in refusal.reason


@pytest.mark.parametrize(
    "long",
    [
        {"attributes": "a" * MAX_CALL + ";"},
        {"sizes": ":".join(2 * ["x".join(MAX_CALL * "9")])},
        {"head": f"softmax{'x' * MAX_CALL},x,undef"},
    ],
)
def test_an_overlong_call_is_unreadable(long):
    tally = tally_log([line(**long), line()])
    assert (tally.unreadable, len(tally.problems)) == (1, 1)
    assert f"longer than {MAX_CALL}" in tally.unreadable_lines[0].reason


def test_endless_different_calls_are_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(tallying, "MAX_DISTINCT", 20)
    with pytest.raises(emugpu.InvalidProblem, match="by line 21 the log has more than 20 diff"):
        tally_log(line(sizes=f"{rows}x8:8x8") for rows in itertools.count(1))


@pytest.mark.parametrize(("attributes", "is_case"), [("", False), (WIDENED, True)])
def test_a_batch_file_has_no_case_that_benchdnn_calls_invalid(attributes, is_case):
    tally = tally_log([line(attributes, tensors=HALF.replace("wei:f16", "wei:u4"))])
    assert [found for found, _ in batch_lines(tally)] == [is_case]
