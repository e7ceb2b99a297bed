"""Record the launches and a hash of the result for a few shapes of each of cuBLAS's kernels.

python -m recorder.kernel_orders FILE.jsonl.xz [--seed N] [--shapes COUNT]

It finds the kernels of COUNT random shapes, and runs some of them on operands that show the order.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import lzma
import multiprocessing
import random
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from emugpu.devices.survey_shape import LAYOUTS, TYPES, Shape
from emugpu.tools.survey.kernels import identify
from emugpu.tools.survey.operands import corners_of

_PROCESSES, _MOST_ELEMENTS, _SHAPES_PER_USE = 8, 2**25, 2


def hash_of(corners: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in corners)).hexdigest()[:12]


def random_shape(rng: random.Random) -> Shape:
    def size(bits: float) -> int:
        return int(2 ** rng.uniform(0, bits))

    type_, layout = rng.choice(TYPES[:4] * 8 + TYPES[4:]), rng.choice(LAYOUTS + LAYOUTS[:2])
    batch, m = rng.choice((1, 1, 1, size(7))), rng.choice((1, size(5), size(10), size(13)))
    k, n = (rng.choice((size(13), size(16), 8 * size(10), 64 * size(8))) for _ in "kn")
    if type_ == "f8_e4m3":
        layout, batch, k, n = "kk", 1, k + -k % 16, n + -n % 16
    if batch * (m * k + k * n + m * n) > _MOST_ELEMENTS:
        return random_shape(rng)
    return Shape(type_, layout, batch == 1 and rng.random() < 0.4, batch, m, k, n)


def launched(shapes: list[Shape]) -> list[dict[str, Any]]:
    import torch

    from emugpu.tools.survey.calls import TORCH_TYPES, multiply, result_type
    from emugpu.tools.survey.capture import Capture

    capture, found, warm = Capture(), [], set()
    memory, one = torch.zeros(3, _MOST_ELEMENTS, device="cuda"), torch.ones((), device="cuda")
    for shape in shapes:
        inputs, outputs = memory.view(TORCH_TYPES[shape.type]), memory.view(result_type(shape))
        call = partial(multiply, shape, inputs[0], inputs[1], outputs[0], outputs[2], one)
        if shape[:3] not in warm:  # The first call allocates, which a capture does not allow.
            warm.add(shape[:3])
            call()
        launches = capture.launches(call)
        found.append({"shape": shape, "choice": identify(shape, launches), "launches": launches})
    return found


def with_hash(case: dict[str, Any]) -> dict[str, Any]:
    """The hash is null if the outputs of one result are summed in several orders."""
    from emugpu.tools.survey.card import product

    corners = corners_of(case["shape"], product)
    return case | {"hash": corners and hash_of(each.result for each in corners)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=200_000)
    arguments = parser.parse_args()
    rng, by_use = random.Random(arguments.seed), defaultdict(list)
    shapes = [random_shape(rng) for _ in range(arguments.shapes)]
    with multiprocessing.get_context("spawn").Pool(_PROCESSES) as pool:
        for cases in pool.map(launched, [shapes[at::_PROCESSES] for at in range(_PROCESSES)]):
            for case in cases:
                shape, (kernel, parts) = case["shape"], case["choice"]
                by_use[kernel, shape.type, shape.has_bias, parts > 1].append(case)
        chosen = [case for use in sorted(by_use) for case in by_use[use][:_SHAPES_PER_USE]]
        recorded = pool.map(with_hash, chosen, chunksize=8)
    with lzma.open(arguments.file, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(case, separators=(",", ":")) + "\n" for case in recorded)


if __name__ == "__main__":
    main()
