"""Quantised products, beside `numpy.matmul` in f32 on the dequantised operands."""

import numpy as np
import pytest
from workloads import random

import emugpu

GROUP = 128
# K, N and the weights' layout; "T" is how PyTorch holds a linear layer.
WEIGHTS = [(4096, 4096, "N"), (4096, 4096, "T"), (4096, 14336, "T"), (14336, 4096, "T")]


def quantised(shape, scheme, layout="N", **options):
    if layout == "T":
        return emugpu.quantize(random(shape[::-1], "f16"), scheme, axis=-1, **options).T
    return emugpu.quantize(random(shape, "f16"), scheme, **options)


def beside_numpy(beside, group, src, weights, **options):
    src32 = src.astype(np.float32) if isinstance(src, np.ndarray) else src.dequantize()
    weights32 = weights.dequantize()
    beside(lambda: emugpu.matmul(src, weights, **options), lambda: src32 @ weights32, group)


@pytest.mark.parametrize(("k", "n", "layout"), WEIGHTS)
@pytest.mark.parametrize("device", ["uhd-630", "arc-b580", "h100"])
def test_one_row_by_u4(beside, device, k, n, layout):
    weights = quantised((k, n), "u4", layout, group=GROUP)
    group = f"f16 by u4, M = 1, {device}"
    beside_numpy(beside, group, random((1, k), "f16"), weights, device=device)


@pytest.mark.parametrize("layout", "NT")
def test_one_row_of_bf16_by_u4(beside, layout):
    src, weights = random((1, 4096), "bf16"), quantised((4096, 4096), "u4", layout, group=GROUP)
    beside_numpy(beside, "bf16 by u4, M = 1, arc-b580", src, weights, device="arc-b580")


@pytest.mark.parametrize("layout", "NT")
def test_512_rows_by_u4(beside, layout):
    weights = quantised((4096, 4096), "u4", layout, group=GROUP)
    beside_numpy(beside, "f16 by u4, M = 512", random((512, 4096), "f16"), weights)


@pytest.mark.parametrize("layout", "NT")
@pytest.mark.parametrize(
    ("src", "weights", "group"),
    [("s8", "s4", GROUP), ("mxfp8", "mxfp8", 32), ("mxfp4", "mxfp4", 32)],
)
def test_groups_on_both(beside, src, weights, group, layout):
    beside_numpy(
        beside,
        f"{src} by {weights}, M = 512",
        quantised((512, 4096), src, group=group, axis=-1),
        quantised((4096, 4096), weights, layout, group=group),
    )


@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4"])
def test_block_scales_in_a_b200s_unit(beside, scheme):
    src, weights = quantised((512, 4096), scheme, axis=-1), quantised((4096, 4096), scheme, "T")
    beside_numpy(beside, f"{scheme} on b200, M = 512", src, weights, device="b200")


@pytest.mark.parametrize("m", [1, 512])
def test_beside_pytorchs_int4(beside, m):
    """PyTorch's product takes bf16, in its own order of summation and layout."""
    torch = pytest.importorskip("torch")
    torch.set_num_threads(2)
    size = 4096
    src, weights = random((m, size), "bf16"), quantised((size, size), "u4", "T", group=GROUP)
    codes = torch.from_numpy(weights.T.values.unpack().astype(np.int32))
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    scales = weights.scales.astype(np.float32)
    offsets = (8 - weights.zero_points.astype(np.float32)) * scales
    theirs = torch.from_numpy(np.stack([scales, offsets], -1).copy()).bfloat16()
    rows = torch.from_numpy(src.astype(np.float32)).bfloat16()
    beside(
        lambda: emugpu.matmul(src, weights),
        lambda: torch.ops.aten._weight_int4pack_mm_for_cpu(rows, packed, GROUP, theirs),
        f"bf16 by u4, M = {m}, beside PyTorch's int4",
    )
