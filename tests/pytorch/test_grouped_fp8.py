"""`_scaled_grouped_mm` and the packing of int4 weights, which PyTorch has only for GPUs."""

import json
from pathlib import Path

import pytest

import emugpu

torch = pytest.importorskip("torch")
from recorder.operators import digest, evaluate  # noqa: E402

RECORDED = Path(__file__).parents[1] / "data" / "h100_quantized_operators.jsonl"
E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    "seeds", [range(17), pytest.param(range(17, 85), marks=pytest.mark.slow)], ids=["few", "rest"]
)
def test_the_cards_bits(seeds):
    lines = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    with emugpu.torch.emulate("h100", compare=False, strict=True) as report:
        assert [x for x in seeds if digest(evaluate(lines[x])) != lines[x]["sha256"]] == []
    assert report.exact
    assert {(x.kind, x.impl) for x in report.layers} == {("experts", "aten.scaled_grouped_mm")}


def experts(ends=(16, 16, 48), k=64):
    left = torch.randint(-3, 4, (48, k)).to(E4M3)
    right = torch.randint(-1, 2, (len(ends), 16, k)).to(E4M3).mT
    return left, right, torch.tensor(ends, dtype=torch.int32)


@pytest.mark.parametrize("device", ["b200", "arc-b580"])
def test_each_group_takes_its_own_scales(device):
    left, right, ends = experts()
    rows, columns = (2.0 ** torch.randint(-3, 3, shape) for shape in ((48,), (3, 16)))
    with emugpu.torch.emulate(device, strict=True):
        got = torch._scaled_grouped_mm(left, right, rows, columns, ends, out_dtype=torch.bfloat16)
    weights = (right.float() * columns[:, None])[[0] * 16 + [2] * 32]
    assert torch.equal(got.float(), ((left.float() * rows[:, None])[:, None] @ weights)[:, 0])


def test_mx_scales_are_padded_for_each_group():
    left, right, ends = experts(k=128)
    rows, columns = (
        torch.randint(126, 129, shape, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        for shape in ((256, 4), (3, 512))
    )
    with emugpu.torch.emulate("b200") as report:
        got = torch._scaled_grouped_mm(left, right, rows, columns, ends, out_dtype=torch.bfloat16)
        parts = [
            torch._scaled_mm(left[part], right[x], scales, columns[x], out_dtype=torch.bfloat16)
            for part, x, scales in ((slice(16), 0, rows[:128]), (slice(16, 48), 2, rows[128:]))
        ]
    assert torch.equal(got, torch.cat(parts))
    assert report.layers[0].evidence.level == "assumed"


@pytest.mark.parametrize(
    ("device", "rows", "ends", "message"),
    [
        ("rtx-4090", 48, (16, 16, 48), "only for Hopper and Blackwell"),
        ("h100", 47, (16, 16, 48), r"scales of shapes \(48,\) and \(3, 16\)"),
        ("h100", 48, (16, 8, 48), "not ascending"),
    ],
)
def test_a_refusal_gives_its_reason(device, rows, ends, message):
    left, right, ends = experts(ends)
    with emugpu.torch.emulate(device), pytest.raises(emugpu.Unsupported, match=message):
        torch._scaled_grouped_mm(left, right, torch.ones(rows), torch.ones(3, 16), ends)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda right, scales: (right.contiguous(), scales), "second column-major"),
        (lambda right, scales: (right, scales.T.contiguous()), "expected scales of shapes"),
        (lambda right, scales: (right[:, :48], scales), "cannot run: .*48"),
    ],
    ids=["row-major", "transposed scales", "another k"],
)
def test_what_the_gpu_refuses_is_refused(change, message):
    left, right, ends = experts()
    right, scales = change(right, torch.ones(3, 16))
    with emugpu.torch.emulate("h100"), pytest.raises(emugpu.Unsupported, match=message):
        torch._scaled_grouped_mm(left, right, torch.ones(48), scales, ends)


def test_int4_weights_packed_for_an_intel_gpu_multiply_as_their_values():
    codes, ones = torch.randint(16, (8, 32), dtype=torch.uint8), torch.ones(1, 8).half()
    with emugpu.torch.emulate("arc-b580", strict=True):
        packed = torch._convert_weight_to_int4pack(codes[:, ::2] | codes[:, 1::2] << 4, 8)
        got = torch._weight_int4pack_mm_with_scales_and_zeros(
            torch.eye(32).half(), packed, 32, ones, torch.zeros(1, 8, dtype=torch.int8)
        )
        with pytest.raises(emugpu.Unsupported, match="k must be a multiple of 8"):
            torch._convert_weight_to_int4pack(codes[:, :3], 8)
    assert torch.equal(got.T, codes.half())
