"""Train the split-K classifier on the cuBLAS choices that `recorder.splits` recorded.

python -m recorder.fit_splits SURVEY.npz CARD [--seconds S] [--start RANKING.npz]

It writes the card's classifier, and its recorded choices for the widths of language models, into
the package's data. A small recording can start from another card's classifier. One pair of k and n
in ten is held out, and the accuracy is reported on those.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emugpu.devices.architecture import DATA
from emugpu.planning.cublas.classifier import FAMILIES, GemmShape, candidates
from recorder.splits import FORMS, MODEL_WIDTHS

_WIDTH = 96
_KERNEL = re.compile(r"nvjet_sm90_[a-z]+_(\d+)x(\d+)_\d+x\d+_(\d+)x(\d+)_")
# A shape, cuBLAS's kernel for it (family, tile and cluster), and its number of split-K partitions.
_Choice = tuple[GemmShape, tuple[int, ...], int]


def read_survey(path: Path) -> list[_Choice]:
    survey = np.load(path)
    tiles = [_KERNEL.match(name) for name in survey["names"]]
    found = {}
    rows = zip(survey["columns"].T.tolist(), survey["kernels"], strict=True)
    for (index, batch, m, k, n, parts, _), kernel in rows:
        form, tile = FORMS[index][0], tiles[kernel]
        if tile is None or batch or not form.get("split_allowed", True):
            continue
        name = "fp8" if form["type"] == "f8_e4m3" else form.get("layout", f"{form['type']} kk")
        shape = GemmShape(FAMILIES.index(name), m, k, n, form.get("bias", False))
        if shape.most_parts > 1:
            found[shape] = (shape, (shape.family, *map(int, tile.groups())), parts)
    return list(found.values())


def save_surveyed(choices: list[_Choice], path: Path) -> None:
    rows = sorted(
        (shape.number, parts)
        for shape, _, parts in choices
        if shape.depth == 64 and {shape.k, shape.n} <= set(MODEL_WIDTHS)
    )
    numbers, parts = np.transpose(rows)
    np.savez_compressed(path, steps=np.diff(numbers, prepend=0), parts=parts.astype(np.uint8))


def kernel_table(choices: list[_Choice]) -> np.ndarray:
    kernels = np.array(sorted({kernel for _, kernel, _ in choices}))
    smaller = np.zeros((len(kernels), 2), int)
    for row, kernel in enumerate(kernels):
        for axis, along, across in ((0, 1, 2), (1, 2, 1)):
            same = [0, across, 3, 4]
            sizes = kernels[(kernels[:, same] == kernel[same]).all(axis=1), along]
            smaller[row, axis] = sizes.max(initial=0, where=sizes < kernel[along])
    return np.hstack([kernels, smaller])


def make_batch(choices: list[_Choice], table: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per candidate: features, shape, kernel, partitions, and two labels of matching cuBLAS."""
    columns = []
    for number, (shape, kernel, parts) in enumerate(choices):
        found = candidates(shape, table)
        same_parts = found.parts == parts
        same = same_parts & (table[found.kernels, :5] == kernel).all(axis=1)
        places = np.full(len(same), number), found.kernels, found.parts
        columns.append((found.features.astype(np.float32), *places, same_parts, same))
    return tuple(map(np.concatenate, zip(*columns, strict=True)))


class Network(torch.nn.Module):
    def __init__(self, sample: torch.Tensor, kernels: int) -> None:
        super().__init__()
        self.mean, self.spread = sample.mean(0), sample.std(0).clamp(min=0.3)
        sizes = sample.shape[1], _WIDTH, _WIDTH, _WIDTH
        self.layers = torch.nn.ModuleList(map(torch.nn.Linear, sizes, sizes[1:]))
        self.out = torch.nn.Parameter(torch.randn(_WIDTH) * 0.02)
        self.offsets = torch.nn.Parameter(torch.zeros(kernels, 2))

    def forward(self, batch: list[torch.Tensor], size: int) -> torch.Tensor:
        """Each candidate's probability: a softmax over the candidates of the same shape."""
        features, shapes, kernels, parts = batch[:4]
        values = (features - self.mean) / self.spread
        for layer in self.layers:
            values = layer(values).relu()
        offsets = self.offsets.view(-1).gather(0, 2 * kernels + (parts > 1))
        scores = 10 * (values @ self.out) + 3 * offsets
        top = scores.new_full((size,), -math.inf).scatter_reduce(0, shapes, scores.detach(), "amax")
        weights = (scores - top[shapes]).clamp(min=-50).exp()
        return weights / _totals(weights, shapes, size).gather(0, shapes)

    @torch.no_grad()
    def load(self, arrays: dict[str, torch.Tensor]) -> None:
        """The reverse of `arrays`."""
        arrays["bias_a"] = arrays["bias_a"] + self.mean @ arrays["weights_a"]
        arrays["weights_a"] = arrays["weights_a"] * self.spread[:, None]
        self.out.copy_(arrays["weights_out"] / 10)
        self.offsets.copy_(arrays["offsets"] / 3)
        for name, layer in zip("abc", self.layers, strict=True):
            layer.weight.copy_(arrays[f"weights_{name}"].T)
            layer.bias.copy_(arrays[f"bias_{name}"])

    def arrays(self) -> dict[str, Any]:
        found = {"weights_out": 10 * self.out, "offsets": 3 * self.offsets}
        for name, layer in zip("abc", self.layers, strict=True):
            found |= {f"weights_{name}": layer.weight.T, f"bias_{name}": layer.bias}
        found["weights_a"] = found["weights_a"] / self.spread[:, None]
        found["bias_a"] = found["bias_a"] - self.mean @ found["weights_a"]
        return {name: each.detach().cpu().numpy() for name, each in found.items()}


def _totals(values: torch.Tensor, places: torch.Tensor, size: int) -> torch.Tensor:
    return values.new_zeros(size).scatter_add(0, places, values)


def train(network: Network, batches: list[Any], size: int, seconds: float) -> None:
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    start, step = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 0.005 * min(1 - done, done * 30 + 0.01)
        batch, step = batches[step % len(batches)], step + 1
        chances = network(batch, size)
        # Only the partition count matters in the end, but the kernel is a richer training signal.
        of_parts, of_kernel = (_totals(chances * right, batch[1], size) for right in batch[4:])
        loss = -((of_parts + 1e-9).log() + (1 - 0.9 * done) * (of_kernel + 1e-9).log()).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    print(f"{step} steps of {size} shapes")


@torch.no_grad()
def accuracy(network: Network, batches: list[Any], size: int) -> float:
    right = 0
    for batch in batches:
        places = batch[1] * 32 + batch[3]
        best = _totals(network(batch, size), places, size * 32).view(size, 32).argmax(1)
        right += len(batch[1][(batch[3] == best[batch[1]]) & batch[4]].unique())
    return right / (size * len(batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", type=Path)
    parser.add_argument("card")
    parser.add_argument("--start", type=Path)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--batch", type=int, default=768)
    parser.add_argument("--processes", type=int, default=10)
    given = parser.parse_args()
    choices, size = read_survey(given.survey), given.batch
    save_surveyed(choices, DATA / "cublas" / f"{given.card}_surveyed.npz")
    choices = [choices[at] for at in np.random.default_rng(0).permutation(len(choices))]
    held_out = [each for each in choices if hash(each[0][2:4]) % 10 == 0]
    fitted = [each for each in choices if hash(each[0][2:4]) % 10]
    start = given.start and np.load(given.start)
    table = start["table"] if start else kernel_table(fitted)
    with multiprocessing.Pool(given.processes) as pool:
        made = [
            pool.starmap(
                make_batch, [(x[at - size : at], table) for at in range(size, len(x), size)]
            )
            for x in (fitted, held_out)
        ]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    seen, unseen = ([[torch.from_numpy(x).to(device) for x in each] for each in y] for y in made)
    print(f"{len(fitted):,} shapes, with about {len(seen[0][0]) // size} candidates each")
    network = Network(seen[0][0], len(table)).to(device)
    if start:
        network.load({name: torch.from_numpy(each).to(device) for name, each in start.items()})
    train(network, seen, size, given.seconds)
    np.savez_compressed(
        DATA / "cublas" / f"{given.card}_ranking.npz", table=table, **network.arrays()
    )
    print(f"right: {accuracy(network, seen[: len(unseen)], size):.2%} of those fitted")
    print(f"right: {accuracy(network, unseen, size):.2%} of {size * len(unseen):,} held out")


if __name__ == "__main__":
    main()
