"""Small calls that between them reach every branch of the kernels."""

from dataclasses import replace

import numpy as np
import oracle
from conformance.arrays import F16, F32, S8, U8, random, transposed_if

import emugpu
from emugpu import Strategy


def in_slm(unroll_m, unroll_n, wg_m, wg_n, depth, buffers=2, lanes=32):
    return Strategy(
        **{"unroll_m": unroll_m, "unroll_n": unroll_n, "wg_m": wg_m, "wg_n": wg_n},
        **{"slm_a": True, "slm_b": True, "slm_buffers": buffers, "slm_unroll_k": depth},
        subgroup_size=lanes,
    )


RAGGED = Strategy(
    unroll_m=5, unroll_n=3, subgroup_size=4, wg_m=2, wg_n=3, block_m=13, block_n=17, block_k=7
)
ALONG_N = Strategy(
    unroll_m=12, unroll_n=16, wg_m=1, wg_n=2, loop_order="nmk", slm_b=True, slm_unroll_k=5
)
BOTH_IN_SLM = in_slm(16, 8, 2, 2, 8, buffers=1, lanes=8)
PIPELINED = replace(in_slm(32, 8, 1, 2, 8), block_k=24)
ZERO_POINTS = {"zero_points": {"src": 3, "weights": -200}}
UPDATE = {"output_scale": 0.7, "post_ops": [emugpu.Sum(0.3), emugpu.Eltwise("relu", 0.1)]}
GENERAL = {
    "scales": {"src": np.linspace(1, 2, 36), "weights": np.linspace(1, 2, 44)},
    "zero_points": {"src": 3},
    "bias": np.linspace(-1, 1, 44),
    "dropout": emugpu.Dropout(0.3, 5),
}
ALIGNED, ODD = (2, 20, 36, 44), (2, 19, 37, 43)

# The kernel, the strategy, the types, (batch, M, K, N), the transposes, and further options.
SCHEMES = {
    "direct-ragged": ("direct", RAGGED, (F32, F32), ODD, "NT", UPDATE),
    "direct-along-n": ("direct", ALONG_N, (F16, F16), ODD, "TN", UPDATE),
    "direct-bytes": ("direct", BOTH_IN_SLM, (U8, S8), ODD, "NN", ZERO_POINTS),
    "direct-ragged-bytes": ("direct", RAGGED, (S8, U8), ODD, "TT", ZERO_POINTS),
    "direct-general": ("direct", BOTH_IN_SLM, (U8, F16), ALIGNED, "TN", GENERAL),
    "pipelined-vec4": ("pipelined", PIPELINED, (F32, F32), ALIGNED, "NN", UPDATE),
    "pipelined-odd": ("pipelined", PIPELINED, (F32, F32), ODD, "TT", UPDATE),
    "pipelined-half": ("pipelined", in_slm(32, 8, 1, 2, 16), (F16, F16), ALIGNED, "NN", UPDATE),
    "pipelined-general": ("pipelined", PIPELINED, (U8, F16), ALIGNED, "NN", GENERAL),
    "packed-odd": (
        "packed",
        in_slm(16, 16, 2, 1, 32, 3),
        (U8, S8),
        (2, 19, 133, 43),
        "NN",
        ZERO_POINTS,
    ),
    "packed-aligned": ("packed", in_slm(32, 16, 1, 2, 64), (S8, S8), (1, 20, 144, 44), "NT", {}),
    "rows": ("reference", Strategy(kind="rows"), (F16, F16), ODD, "NT", {"impl": "ref_gemm"}),
    "strided": ("reference", Strategy(kind="strided"), (U8, F16), ALIGNED, "NN", GENERAL),
}
WINDOWS = {"window-direct": BOTH_IN_SLM, "window-pipelined": PIPELINED}
NAMES = [*SCHEMES, *WINDOWS]


def check(name, backend):
    rng = np.random.default_rng(NAMES.index(name))
    if name in WINDOWS:
        operands = random(rng, (2, 3, 6, 5), U8), random(rng, (7, 3, 3, 2), S8)
        options = {"padding": 1, "stride": (2, 1), "strategy": WINDOWS[name], **ZERO_POINTS}
        expected = emugpu.conv(*operands, **options)
        oracle.assert_same_bits(emugpu.conv(*operands, backend=backend, **options), expected)
        return
    kernel, strategy, types, (batch, m, k, n), layout, options = SCHEMES[name]
    src = transposed_if(layout[0] == "T", random(rng, (batch, m, k), types[0]))
    weights = transposed_if(layout[1] == "T", random(rng, (batch, k, n), types[1]))
    options = options | {"strategy": strategy}
    if "post_ops" in options:
        options["out"] = random(rng, (batch, m, n), types[0])
    assert emugpu.plan(src, weights, backend=backend, **options).kernel.name == kernel
    expected = oracle.matmul(src, weights, **options)
    oracle.assert_same_bits(emugpu.matmul(src, weights, backend=backend, **options), expected)
