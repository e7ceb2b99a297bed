"""Logs as people save them, and the fields and primitives of today's oneDNN."""

import io
import tracemalloc

import pytest

import emugpu
from emugpu import Select, TensorDesc
from emugpu.api.options import resolve_options
from emugpu.formats.text import MAX_LINE, lines_of
from emugpu.tools.replay.report import build_report
from emugpu.tools.replay.tally import tally_log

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
