"""`einsum` and `conv` beside `emugpu.matmul` on the same work, and beside NumPy and PyTorch."""

import numpy as np
import pytest

import emugpu

CONTRACTIONS = {
    "scores": "bhqd,bhkd->bhqk",
    "values": "bhqk,bhkd->bhqd",
    "scores-from-tokens": "bqhd,bkhd->bhqk",
    "values-to-tokens": "bhqk,bkhd->bqhd",
}
# Batch, heads, tokens, and the size of a head.
ATTENTION = {"bert-128": (8, 12, 128, 64), "bert-512": (2, 12, 512, 64), "wide": (1, 16, 1024, 128)}

# Each distinct convolution of ResNet-50 v1.5: input channels and size, outputs, kernel, stride.
RESNET = [
    (3, 224, 64, 7, 2),
    (64, 56, 64, 1, 1),
    (64, 56, 64, 3, 1),
    (64, 56, 256, 1, 1),
    (256, 56, 64, 1, 1),
    *(
        layer
        for width, size in ((128, 28), (256, 14), (512, 7))
        for layer in (
            (2 * width, 2 * size, width, 1, 1),
            (width, 2 * size, width, 3, 2),
            (2 * width, 2 * size, 4 * width, 1, 2),
            (width, size, 4 * width, 1, 1),
            (4 * width, size, width, 1, 1),
            (width, size, width, 3, 1),
        )
    ),
]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("model", ATTENTION)
@pytest.mark.parametrize("step", CONTRACTIONS)
@pytest.mark.parametrize("peer", ["matmul", "numpy"])
def test_attention(beside, peer, step, model):
    subscripts = CONTRACTIONS[step]
    batch, heads, tokens, depth = ATTENTION[model]
    sizes = {"b": batch, "h": heads, "q": tokens, "k": tokens, "d": depth}
    terms = subscripts.partition("->")[0].split(",")
    a, b = (normal(*map(sizes.get, term)) + shift for shift, term in enumerate(terms))
    per_head = normal(batch, heads, tokens, depth)
    src, weights = (per_head + 1, per_head.mT) if "scores" in step else (a, per_head)
    peers = {
        "matmul": ("emugpu.matmul", lambda: emugpu.matmul(src, weights)),
        "numpy": ("numpy.einsum", lambda: np.einsum(subscripts, a, b, optimize=True)),
    }
    name, theirs = peers[peer]
    beside(lambda: emugpu.einsum(subscripts, a, b), theirs, f"attention beside {name}")


@pytest.mark.parametrize("layer", RESNET, ids=lambda layer: "ic{}ih{}oc{}kh{}sh{}".format(*layer))
@pytest.mark.parametrize("batch", [1, 8], ids=["mb1", "mb8"])
@pytest.mark.parametrize("peer", ["matmul", "torch"])
def test_resnet(beside, peer, batch, layer):
    inputs, size, outputs, kernel, stride = layer
    src, weights = normal(batch, inputs, size, size), normal(outputs, inputs, kernel, kernel)
    geometry = {"stride": stride, "padding": kernel // 2}

    def ours():
        return emugpu.conv(src, weights, **geometry)

    if peer == "torch":
        torch = pytest.importorskip("torch")
        tensors = torch.from_numpy(src), torch.from_numpy(weights)
        group = f"ResNet-50, batch {batch}, beside PyTorch"
        beside(ours, lambda: torch.nn.functional.conv2d(*tensors, **geometry), group)
    else:
        columns = normal(batch * (size // stride) ** 2, inputs * kernel**2)
        matrix = weights.reshape(outputs, -1).T
        group = f"ResNet-50, batch {batch}, beside emugpu.matmul"
        beside(ours, lambda: emugpu.matmul(columns, matrix), group)
