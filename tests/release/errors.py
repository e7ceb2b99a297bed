"""Bad calls, and the type of the error that each raises."""

import numpy as np
from conformance.test_bad_input import CASES, ones

import emugpu
from emugpu import Strategy, TensorDesc


def _matmul(changes):
    return lambda: emugpu.matmul(
        **{"src": ones(4, 5), "weights": ones(5, 3), "out": ones(4, 3)} | changes()
    )


def _calls():
    a, b, image, kernel = ones(4, 5), ones(5, 3), ones(1, 2, 5, 5), ones(3, 2, 3, 3)
    plan = emugpu.plan(a, b)
    return {name: _matmul(changes) for name, (_, changes) in CASES.items()} | {
        "gemm without c": lambda: emugpu.gemm(a, b, beta=1),
        "gemm with both scales": lambda: emugpu.gemm(a, b, alpha=2, output_scale=2),
        "gemm with a stray keyword": lambda: emugpu.gemm(a, b, gamma=2),
        "plan with a stray keyword": lambda: emugpu.plan(a, b, gamma=2),
        "run of another shape": lambda: plan.run(ones(6, 5), b),
        "run of another type": lambda: plan.run(a.astype(np.float16), b),
        "run of another transposition": lambda: plan.run(np.asfortranarray(a), b),
        "run with a stray bias": lambda: plan.run(a, b, bias=ones(3)),
        "run on another device": lambda: plan.run(a, b, device="dg1"),
        "run-time dims predicted": lambda: emugpu.plan(TensorDesc((None, 5), "f32"), b).predict(),
        "nocopy forced": lambda: emugpu.matmul(a, b, bias=ones(4, 3), dtype="u8", impl="nocopy"),
        "huge tiles": lambda: emugpu.matmul(a, b, strategy=Strategy(unroll_m=256, unroll_n=256)),
        "einsum of three": lambda: emugpu.einsum("ij,jk,kl", a, b, b),
        "einsum of unlike sizes": lambda: emugpu.einsum("ij,jk->ik", a, a),
        "einsum with a stray index": lambda: emugpu.einsum("ij,jk->iz", a, b),
        "conv with stride 0": lambda: emugpu.conv(image, kernel, stride=0),
        "conv with bad groups": lambda: emugpu.conv(image, kernel, groups=2),
        "conv with a bad bias": lambda: emugpu.conv(image, kernel, bias=ones(2)),
        "unknown tag": lambda: TensorDesc((4, 5), "f32", tag="zz"),
        "missing device file": lambda: emugpu.matmul(a, b, device="missing.json"),
    }


def error_types():
    found = {}
    for name, call in _calls().items():
        try:
            call()
            found[name] = None
        except Exception as error:
            found[name] = type(error).__name__
    return found
