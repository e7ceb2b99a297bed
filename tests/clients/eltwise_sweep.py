"""Every eltwise function on hard values, in each of oneDNN's three kinds of epilogue.

Run it under `emugpu exec`, with the device's name. It prints what differs from a modelled result,
and how many functions it compared.
"""

import sys

import numpy as np
from clients import onednn
from clients.agreement import digest
from clients.random_matmuls import ACTIVATIONS

import emugpu

SIGNS, OTHERS = (1, -1, 0, np.nan), (0, -0.0, 1, np.nan)


def main(device):
    rng, edges = np.random.default_rng(0), [0, np.inf, -np.inf, np.nan, 1e-40, 88.8, -104, 3e38]
    values = np.r_[edges, rng.standard_normal(4088) * 10.0 ** rng.uniform(-4, 2, 4088)]
    weights = values.astype(np.float32)[None]
    signs, others = (rng.choice(x, weights.shape).astype(np.float32) for x in (SIGNS, OTHERS))
    functions = [[emugpu.Eltwise(*each)] for each in ACTIVATIONS]
    extremes = [[emugpu.Binary("mul", signs), emugpu.Binary(x, others)] for x in ("min", "max")]
    kinds = {
        "generated": (np.float32, []),
        "second pass": (np.float32, [emugpu.Sum(), emugpu.Sum()]),
        "reference": (np.float16, []),
    }
    for kind, (src_type, before) in kinds.items():
        compared = 0
        for each in [*functions, *extremes]:
            src, post_ops = np.ones((1, 1), src_type), [*before, *each]
            keywords = {"post_ops": post_ops, "out": np.zeros_like(weights)}
            plan = emugpu.plan(src, weights, device=device, **keywords)
            if plan.evidence.level != "modelled" or plan.hazards:
                continue
            compared += 1
            real = onednn.matmul(src, weights, **keywords)
            if digest(real) != digest(emugpu.matmul(src, weights, device=device, **keywords)):
                print(kind, each)
        print(f"{kind}: {compared} compared")


if __name__ == "__main__":
    main(sys.argv[1])
