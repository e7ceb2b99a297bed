"""Shapes and random operands that several benchmarks share."""

import ml_dtypes
import numpy as np
import pytest

import emugpu

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "u8": np.uint8,
    "s8": np.int8,
}
THREADS = pytest.mark.parametrize("threads", [1, 2], ids=["1-thread", "2-threads"])

# Layouts are those of src and the weights; "NT" is how PyTorch holds a linear layer.
BERT = {
    "bert-qkv": ((512, 768), (768, 768), "NN"),
    "bert-up": ((512, 768), (768, 3072), "NN"),
    "bert-down": ((512, 3072), (3072, 768), "NN"),
    "bert-128-linear": ((128, 768), (768, 3072), "NT"),
}
LAYERS = BERT | {
    "gpt2-qkv": ((1024, 768), (768, 2304), "NN"),
    "gpt2-logits": ((64, 768), (768, 50257), "NT"),
    "resnet-stem": ((12544, 147), (147, 64), "NN"),
    "resnet-conv2": ((3136, 576), (576, 64), "NN"),
    "resnet-expand": ((3136, 64), (64, 256), "NN"),
    "resnet-conv4": ((196, 2304), (2304, 256), "NN"),
    "resnet-conv5": ((49, 4608), (4608, 512), "NN"),
    "attention-scores": ((8, 12, 128, 64), (8, 12, 64, 128), "NT"),
    "attention-values": ((8, 12, 128, 128), (8, 12, 128, 64), "NN"),
    "attention-512": ((12, 512, 64), (12, 64, 512), "NT"),
    "m1-768": ((1, 768), (768, 768), "NN"),
    "m1-up": ((1, 768), (768, 3072), "NN"),
    "m1-linear": ((1, 768), (768, 3072), "NT"),
    "m1-4096": ((1, 4096), (4096, 4096), "NN"),
    "m1-logits": ((1, 768), (768, 50257), "NT"),
    "m16-up": ((16, 768), (768, 3072), "NN"),
    "m16-linear": ((16, 768), (768, 3072), "NT"),
    "m16-4096": ((16, 4096), (4096, 4096), "NN"),
}


def random(shape, type_="f32", layout="N"):
    rng = np.random.default_rng(sum(shape))
    if layout == "T":
        return random((*shape[:-2], shape[-1], shape[-2]), type_).swapaxes(-1, -2)
    if type_ in ("u8", "s8"):
        return rng.integers(0, 256, shape, np.uint8).view(TYPES[type_])
    return rng.standard_normal(shape, np.float32).astype(TYPES[type_])


def beside_numpy(beside, group, threads, shapes, types=("f32", "f32"), **options):
    src_shape, weights_shape, layout = shapes
    src, weights = (
        random(src_shape, types[0], layout[0]),
        random(weights_shape, types[1], layout[1]),
    )
    src32, weights32 = src.astype(np.float32, copy=False), weights.astype(np.float32, copy=False)
    beside(
        lambda: emugpu.matmul(src, weights, **options),
        lambda: np.matmul(src32, weights32),
        f"{group}, {threads} thread{'s' * (threads > 1)}",
        threads,
    )


def square(size, layout="NN"):
    return (size, size), (size, size), layout
