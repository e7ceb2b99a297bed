"""Record the kernels and the results of the convolutions that vision models are made of.

python -m recorder.convolutions FILE.jsonl {standard,random,held-out} [--count N] [--trees]
"""

from __future__ import annotations

import argparse
import json
import math
import random
from collections.abc import Iterator
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from emugpu.tools.survey.capture import Capture
from recorder.operators import digest

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32}
MOST_HASHED = 2 * 10**9  # multiply-adds, so that the emulator can check a result in seconds
_POOL = 1_000_003
_SAMPLED = 6  # pixels, and as many output channels


class Case(NamedTuple):
    """A convolution of square images by a square kernel."""

    type: str
    channels_last: bool
    batch: int
    inputs: int
    outputs: int
    side: int
    kernel: int
    stride: int

    @property
    def padding(self) -> int:
        return 0 if self.kernel == self.stride else self.kernel // 2

    @property
    def output_side(self) -> int:
        return (self.side + 2 * self.padding - self.kernel) // self.stride + 1

    @property
    def products(self) -> int:
        return self.batch * self.inputs * self.outputs * (self.output_side * self.kernel) ** 2


_Layer = tuple[int, int, int, int, int]  # the last five fields of a `Case`


def _first_layers(side: int) -> Iterator[_Layer]:
    for patch, width in product((14, 16, 32), (384, 768, 1024)):
        yield 3, width, side // patch * patch, patch, patch
    for width, kernel, stride in ((96, 4, 4), (128, 4, 4), (64, 7, 2), (32, 3, 2), (64, 3, 1)):
        yield 3, width, side, kernel, stride


def _resnet_layers(side: int, width: int) -> Iterator[_Layer]:
    """Those of ResNet-18 and ResNet-50, whose first stage has a `width` of 64."""
    yield width, width, side // 4, 1, 1
    for stage in range(4):
        w, here = width << stage, side // 4 >> stage
        yield from ((w, w, here, 3, 1), (4 * w, w, here, 1, 1), (w, 4 * w, here, 1, 1))
        if stage:
            yield from ((w, w, 2 * here, 3, 2), (w // 2, w, 2 * here, 3, 2))
            yield from ((2 * w, w, 2 * here, 1, 1), (2 * w, 4 * w, 2 * here, 1, 2))
            yield w // 2, w, 2 * here, 1, 2


def standard_cases() -> Iterator[Case]:
    """Every layer on images of 224 by 224, in batches of 1 to 64."""
    layers = (*_first_layers(224), *_resnet_layers(224, 64))
    for batch, type_, last, layer in product(
        (1, 2, 4, 8, 16, 32, 64), TYPES, (False, True), layers
    ):
        yield Case(type_, last, batch, *layer)


def random_cases(seed: int) -> Iterator[Case]:
    """Endless layers with other batches, images and widths. A third are first layers."""
    rng, seen = random.Random(seed), set(standard_cases())
    while True:
        side = rng.choice((224, 224, 256, 384, 32 * rng.randint(2, 20), 32 * rng.randint(2, 20)))
        width = rng.choice((64, 64, 64, 64, 32, 48, 96, 128))
        layers = _first_layers(side) if rng.random() < 1 / 3 else _resnet_layers(side, width)
        batch, layer = int(65 ** rng.random()), rng.choice(list(layers))
        case = Case(rng.choice(list(TYPES)), rng.random() < 0.5, batch, *layer)
        if case not in seen and batch * side**2 <= 2**23:
            seen.add(case)
            yield case


def held_out_cases() -> list[Case]:
    """The cases to which no rule may be fitted."""
    return list(islice((x for x in random_cases(1) if x.products <= MOST_HASHED), 400))


def training_cases() -> Iterator[Case]:
    held_out = set(held_out_cases())
    return (case for case in random_cases(2) if case not in held_out)


@cache
def _pool(seed: int, device: str) -> Any:
    values = np.random.RandomState(seed).standard_normal(_POOL)
    return torch.tensor(values, dtype=torch.float32, device=device)


def _normal(seed: int, device: str, *shape: int) -> Any:
    size = math.prod(shape)
    return _pool(seed, device).repeat(size // _POOL + 1)[:size].view(shape)


def _laid_out(case: Case, tensor: Any) -> Any:
    layout = torch.channels_last if case.channels_last else torch.contiguous_format
    return tensor.to(TYPES[case.type]).contiguous(memory_format=layout)


def operands(case: Case, device: str = "cpu", cancelling: bool = False) -> tuple[Any, Any]:
    """The image and the weights. Rounding to 16 bits hides most of the order, unless the first
    and the last quarter of the channels give large terms that cancel."""
    image = _normal(0, device, case.batch, case.inputs, case.side, case.side)
    weights = _normal(1, device, case.outputs, case.inputs, case.kernel, case.kernel)
    if cancelling and case.type in ("f16", "bf16"):
        quarter = max(1, case.inputs // 4)
        weights = weights * 2.0**-8
        weights[:, :quarter] *= 2.0**14
        image[:, -quarter:], weights[:, -quarter:] = image[:, :quarter], -weights[:, :quarter]
    return _laid_out(case, image), _laid_out(case, weights)


def convolve(case: Case, image: Any, weights: Any, bias: Any = None) -> Any:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=case.type != "f32"):
        return torch.conv2d(image, weights, bias, case.stride, case.padding)


def evaluate(case: Case, device: str = "cpu") -> Any:
    """The result on normal data. As in models, only a patch embedding has a bias."""
    bias = _normal(2, device, case.outputs).to(TYPES[case.type])
    return convolve(case, *operands(case, device), bias if case.kernel == case.stride > 1 else None)


def sampled(case: Case) -> tuple[list[int], list[int]]:
    """Some pixels, counted through the batch, and some output channels."""
    sizes = (case.batch * case.output_side**2, case.outputs)
    rng = random.Random(0)
    pixels, channels = ([0, *rng.choices(range(x), k=_SAMPLED - 2), x - 1] for x in sizes)
    return pixels, channels


def samples(case: Case, result: Any) -> str:
    pixels, channels = sampled(case)
    chosen = result.permute(0, 2, 3, 1).reshape(-1, case.outputs)[pixels][:, channels]
    return str(chosen.cpu().contiguous().view(torch.uint8).numpy().tobytes().hex())


def tree(case: Case, device: str) -> list[list[float]]:
    """Sums of ones, but for two huge terms that cancel and swamp all that is added between them.

    One is at each (channel, row, column) in turn. The other is the first term in the first list,
    and in the second list it is in the neighbouring channel.
    """
    taps = case.kernel**2
    size, middle = case.inputs * taps, case.output_side // 2
    image = _laid_out(case, torch.full_like(operands(case, device)[0], 2.0**10))
    places = torch.arange(-(-size // case.outputs) * case.outputs, device=device) % size
    rows, found = torch.arange(case.outputs, device=device), []
    for others in (places * 0, (places + taps) % size):
        sums = []
        for here, there in zip(places.split(case.outputs), others.split(case.outputs), strict=True):
            weights = torch.full((case.outputs, size), 2.0**-14, device=device)
            weights.scatter_(1, there[:, None], 2.0**15).scatter_(1, here[:, None], -(2.0**15))
            weights = _laid_out(case, weights.view(len(rows), -1, case.kernel, case.kernel))
            sums.append(convolve(case, image, weights)[0, :, middle, middle].float() * 16)
        found.append(torch.cat(sums)[:size].tolist())
    return found


def record(case: Case, capture: Any, device: str = "cuda") -> dict[str, Any]:
    image, weights = operands(case, device, cancelling=True)
    result = convolve(case, image, weights)
    launches = capture.launches(lambda: convolve(case, image, weights))
    line = {
        "case": case,
        "kernels": [(each.name, each.grid, each.block, each.reduces) for each in launches],
        "samples": samples(case, result),
        "repeats": torch.equal(result, convolve(case, image, weights)),
    }
    if case.products <= MOST_HASHED:
        line["sha256"] = digest(evaluate(case, device))
    return line


def main() -> None:
    sets = {"standard": standard_cases, "random": training_cases, "held-out": held_out_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", choices=sets)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--trees", action="store_true", help="also record the order of summation")
    given, capture = parser.parse_args(), Capture()
    with given.file.open("w") as file:
        for case in islice(sets[given.cases](), given.count):
            line = record(case, capture) | ({"tree": tree(case, "cuda")} if given.trees else {})
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
