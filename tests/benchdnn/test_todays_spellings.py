"""What oneDNN 3.13's lists spell, and lists as people save them."""

import pytest

SPELLINGS = [
    "--attr-scales=src:host_scalar:0.25 4x4:4x4",
    "--dt=u8:s8:u8 --attr-scales=src:common:0.5*+wei:per_oc:0.25*+dst:common:2* 40x3:3x16",
    "--attr-dropout=0.25:1:any:0:false 8x8:8x8",
    "--attr-dropout=0.25:1:undef 8x8:8x8",
    "--attr-post-ops=add:f32:3:ab:8x1 4x4:4x4",
    "--execution-mode=direct --num-streams=1 4x4:4x4",
    "--dt=u8:s8:s8 --attr-post-ops=sum:0.5:1:u8 8x8:8x8",
    "--grouped=0:3:2+0+5 --attr-scales=wei:5 7x4:3x4x6",
    "--dt=f8_e4m3 --attr-scales=dst:mx:e8m0:1x32 32x32:32x32",
    "--dt=f4_e2m1:f4_e2m1:f32 --attr-scales=src:mx:e8m0:1x32+wei:mx:e8m0:32x1 8x64:64x8",
    "--dt=f16:u4:f16 --attr-fpmath=f16:true --attr-scales=wei:per_ocic:f16:32x1 "
    "--attr-zero-points=wei:per_ocic:u4:64x1 3x128:128x16",
    "--dt=s8:s4:f16 --attr-scales=src:per_ocic:f16:1x32+wei:per_ocic:f16:32x1 8x128:128x16",
    '--dt=bf16 --attr-post-ops=div:bf16 30x40:40x50_n"bf16_binary_po_special_kinds"',
    "--dt=bf16 --attr-post-ops=sum+relu:0.5 10x3x20:10x20x4",
    "--dt=bf16 --attr-rounding-mode=dst:stochastic --attr-post-ops=select:f32 8x16:16x8",
]


@pytest.mark.parametrize("device", ["iris-xe-96", "arc-b580", "b200"])
@pytest.mark.parametrize("words", SPELLINGS)
def test_a_spelling_passes(benchdnn, words, device):
    run = benchdnn(f"--device={device} {words}")
    assert (run.counts["tests"], run.counts["passed"], run.status) == (1, 1, 0), run


def test_the_template_has_sizes_and_creation_times(benchdnn):
    template = "--perf-template=got,%ibytes%,%obytes%,%ctime%,%cpdtime%"
    out = benchdnn(f"--mode=P --dt=f16:f16:f32 {template} 2x3:3x5").out
    (line,) = (line for line in out.splitlines() if line.startswith("got,2") or ",40," in line)
    inputs, outputs, *times = map(float, line.split(",")[1:])
    assert (inputs, outputs) == (2 * (6 + 15), 4 * 10)
    assert min(times) > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_list_in_any_encoding(benchdnn, tmp_path, encoding):
    text = "# café\n--dt=f16,\\\n  f32\n4x4:4x4\n"
    (tmp_path / "clean").write_text(text, "utf-8")
    (tmp_path / "saved").write_text(text, encoding, newline="\r\n")
    clean, saved = (benchdnn(f"--batch={tmp_path / name}") for name in ("clean", "saved"))
    assert saved.lines == clean.lines
    assert saved.counts["passed"] == 2
