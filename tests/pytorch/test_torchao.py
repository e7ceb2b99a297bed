"""torchao's configurations on the virtual GPU, against layers and decoders recorded on cards."""

import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchao")
import emugpu  # noqa: E402
from emugpu.torch._emulate import only_the_gpu  # noqa: E402
from recorder.operators import digest  # noqa: E402
from recorder.quantized import quantized_output  # noqa: E402

pytestmark = pytest.mark.slow

RECORDED = [
    json.loads(line) | {"card": card}
    for card in ("h100", "h200")
    for line in (Path(__file__).parents[1] / f"data/{card}_torchao.jsonl").read_text().splitlines()
]
MX = "MXDynamicActivationMXWeightConfig"
NVFP4 = "NVFP4DynamicActivationNVFP4WeightConfig"


def output(line, device, place="cuda"):
    with only_the_gpu(device) as report:
        result = quantized_output(line, place)
        assert result.device.type == place
        return result.cpu(), report


@pytest.mark.parametrize(
    "line",
    [x for x in RECORDED if "sha256" in x and x["name"] != "fp8 by block"],
    ids=lambda x: f"{x['seed']} {x['name']}",
)
def test_the_cards_bits(line):
    result, report = output(line, line["card"])
    assert (digest(result), report.missed) == (line["sha256"], [])
    # torchao multiplies in f32 if anything goes wrong, which small sums would not show.
    assert any(x.op == "_int_mm" for x in report.layers) == (line["name"] == "int8")


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
def test_fp8_by_block_is_one_triton_launch(monkeypatch):
    pytest.importorskip("triton")
    # PyTorch remembers its answer, which may be from a time without a GPU.
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    line = next(x for x in RECORDED if x["name"] == "fp8 by block" and x["sizes"][0] == 1)
    with emugpu.triton.emulate("h100"):
        result, report = output(line, "h100")
    assert digest(result) == line["sha256"]
    assert [(x.kind, x.calls, bool(x.varies)) for x in report.layers] == [("triton", 1, True)]


def test_the_default_int4_needs_another_package_as_on_the_card():
    line = next(x for x in RECORDED if x["name"] == "int4 by default")
    with pytest.raises(ImportError) as caught:
        output(line, "h100")
    assert f"ImportError: {caught.value}" == line["refused"]


def test_mx_scales_before_blackwell_are_a_hazard():
    line = next(x for x in RECORDED if x["name"] == "mxfp8")
    assert "CUBLAS_STATUS_NOT_SUPPORTED" in line["refused"]
    ((layer,), (on_blackwell,)) = (output(line, x)[1].layers for x in ("h200", "b200"))
    assert [x.name for x in layer.hazards] == ["block_scales"]
    assert not on_blackwell.hazards


@pytest.mark.parametrize(
    ("device", "configuration", "op", "error"),
    [
        ("b200", f"{MX}()", "_scaled_mm", 0.05),
        ("b200", f"{MX}(32, *[torch.float4_e2m1fn_x2] * 2)", "_scaled_mm", 0.2),
        ("b200", f"{NVFP4}(use_triton_kernel=False)", "_scaled_mm", 0.2),
        ("arc-b580", "Int4WeightOnlyConfig(32, int4_packing_format='plain_int32')", "_weight", 0.1),
        ("arc-b580", "Float8DynamicActivationFloat8WeightConfig()", "_scaled_mm", 0.05),
        ("arc-b580", "Int8DynamicActivationInt8WeightConfig()", "_int_mm", 0.02),
    ],
)
def test_a_gpu_without_a_recording_stays_near_int8_weights(device, configuration, op, error):
    line = {"seed": 0, "sizes": (128, 256, 128), "configuration": configuration}
    got, report = output(line, device, "cuda" if device == "b200" else "xpu")
    near = quantized_output(line | {"configuration": "Int8WeightOnlyConfig()"}, "cpu").float()
    assert (got.float() - near).norm() < error * near.norm()
    assert [x.op[: len(op)] for x in report.layers] == [op]


def test_higher_order_operators_run_on_the_gpu(h100):
    from torch._higher_order_ops.out_dtype import out_dtype

    x = torch.full((32, 2048), 127, dtype=torch.int8, device="cuda")
    x[0, 0] = 126
    result = out_dtype(torch.ops.aten.mm.default, torch.int32, x, x.T)
    assert (result.is_cuda, result[0, 0].item()) == (True, 2047 * 127**2 + 126**2)
