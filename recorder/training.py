"""Record what training needs of a GPU: random numbers, autocast, and optimizers.

python -m recorder.training FILE.jsonl

A call is a Python expression, as in `recorder.elementwise`.
"""

from __future__ import annotations

import argparse
import json
import random
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from recorder import autocast_calls, random_calls
from recorder.cuda_calls import tensors_digest
from recorder.elementwise import each_form, evaluate

_FOREACH = """
    add(X, Y); add(X, Y, alpha=0.3); add(X, 1.7); add(X, S); add(X, T); add(X, T, alpha=0.3)
    sub(X, Y); sub(X, Y, alpha=0.3); sub(X, 1.7); sub(X, S); mul(X, Y); mul(X, 1.7); mul(X, S)
    mul(X, T); div(X, Y); div(X, 1.7); div(X, S); div(X, T); addcmul(X, Y, Y); addcdiv(X, Y, Y)
    addcmul(X, Y, Y, 0.3); addcdiv(X, Y, Y, 0.3); addcmul(X, Y, Y, S); addcdiv(X, Y, Y, S)
    lerp(X, Y, 0.1); lerp(X, Y, 0.9); lerp(X, Y, Y); lerp(X, Y, S); sqrt(X); rsqrt(X); exp(X)
    reciprocal(X); neg(X); abs(X); sign(X); maximum(X, Y); minimum(X, Y); clamp_min(X, 0.1)
    clamp_max(X, 0.1); pow(X, 2); pow(X, 0.3); pow(0.9, X); norm(X); norm(X, 1); log(X); tanh(X)
    norm(X, float('inf')); norm(X, 2, dtype=f32); sigmoid(X)
"""
_OPTIMIZERS = """
    'SGD', X; 'SGD', X, momentum=0.9, weight_decay=0.1; 'SGD', X, momentum=0.9, nesterov=True
    'Adam', X; 'Adam', X, weight_decay=0.1, amsgrad=True; 'AdamW', X; 'AdamW', X, maximize=True
"""
_FUSED_ATTENTION = ("EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION")


def _optimizers() -> Iterator[str]:
    for t in ("f32", "f16", "bf16"):
        tensors = f"[wide({t}, 33, 7), wide({t}, 2048), wide({t}, 5)]"
        forms = each_form(_FOREACH, X=tensors, Y=tensors, S="[0.3, 1, -1.7]", T=f"wide({t})")
        yield from (f"torch._foreach_{form}" for form in forms)
        yield f"torch._foreach_mul({tensors}, wide(f32))"
        yield f"torch._foreach_div([wide({t}, 99, 8)[:, ::2], wide({t}, 500)], 1.7)"
        sizes = (1, 3, 100, 511, 513, 2047, 4096, 5001, 65536, 65540, 70001, 300000)
        for size, start in product(sizes, (0, 1)):
            yield f"torch._foreach_norm([wide({t}, {size})[{start}:] for _ in range(8)])"
    for t in ("f32", "bf16"):
        draw = f"lambda: [normal({t}, 33, 70), normal({t}, 512)]"
        for options in each_form(_OPTIMIZERS, X=draw):
            yield from (f"steps({options}{kind})" for kind in ("", ", fused=True", ", clip=1.0"))
        for name in ("RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam"):
            yield f"steps('{name}', {draw})"
    for name, fused in product(("SGD", "AdamW"), (None, True)):
        yield f"scaled_steps('{name}', lambda: [normal(f32, 33, 70)], fused={fused})"


def _drawn_optimizers() -> Iterator[str]:
    """Any sizes and settings, which were not used in development."""
    choose = random.Random(0).choice
    for _ in range(120):
        t, name = choose(("f32", "f32", "bf16")), choose(("Adam", "AdamW"))
        shapes = (f"{choose(range(1, 400))}, {choose(range(1, 400))}" for _ in range(2))
        tensors = ", ".join(f"normal({t}, {shape}){choose(('', '.t()'))}" for shape in shapes)
        options = [
            f"betas=({choose((0.3, 0.9, 0.95))}, {choose((0.95, 0.99, 0.999))})",
            f"eps={choose((1e-8, 1e-3))}, weight_decay={choose((0, 0.01, 0.3))}",
            f"amsgrad={choose((False, True))}, fused={choose((None, True))}",
            f"clip={choose((0, 0.7))}",
        ]
        yield f"steps('{name}', lambda: [{tensors}], {', '.join(options)})"


def _dropout_inside() -> Iterator[str]:
    shapes = ((1, 1, 3, 3), (2, 3, 17, 31), (3, 4, 130, 200), (1, 5, 1, 77))
    backends = ("MATH", *_FUSED_ATTENTION, None)
    for (b, h, m, n), t, backend in product(shapes, ("f32", "bf16"), backends):
        if t != "f32" or backend in (*backends[:2], None):
            operands = ", ".join(f"normal({t}, {b}, {h}, {rows}, 64)" for rows in (m, n, n))
            yield f"attend({backend!r}, {operands})"
    for t in ("f32", "bf16"):
        x = f"normal({t}, 40, 50)"
        yield f"gradient(lambda x: checkpoint(F.dropout, x * x, use_reentrant=False), {x}, {x})"


def _attention_masks() -> Iterator[str]:
    choose = random.Random(0).choice
    for _ in range(150):
        backend = choose((*_FUSED_ATTENTION, None))
        t = choose(("bf16", "f16", "f32")[: 2 if backend in _FUSED_ATTENTION[1:] else 3])
        batch, key_heads, size = choose((1, 2, 3)), choose((1, 2, 5)), choose((32, 64, 128, 256))
        group = 1 if t == "f32" or backend == _FUSED_ATTENTION[0] else choose((1, 1, 4))
        queries, keys = (choose(range(2, choose((40, 300, 700)))) for _ in range(2))
        is_causal = choose((False, False, True))
        shapes = (key_heads * group, queries), (key_heads, queries if is_causal else keys)
        operands = ", ".join(f"normal({t}, {batch}, {h}, {n}, {size})" for h, n in shapes)
        p = choose((0.1, 0.05, 0.5, 0.37))
        yield f"kept({backend!r}, {operands}, {p}, is_causal={is_causal}, enable_gqa={group > 1})"


def kept(backend: str | None, query: Any, key: Any, p: float, **options: Any) -> Any:
    """The weights of the last keys that attention's dropout keeps."""
    value = torch.eye(*key.shape[2:], dtype=key.dtype, device=key.device).flip(0)
    result = attend(backend, query * 0, key, value.expand_as(key).contiguous(), p=p, **options)
    return (result != 0).contiguous()


def attend(backend: str | None, *operands: Any, p: float = 0.25, **options: Any) -> Any:
    with sdpa_kernel(getattr(SDPBackend, backend)) if backend else nullcontext():
        return torch.nn.functional.scaled_dot_product_attention(*operands, dropout_p=p, **options)


def steps(name: str, draw: Callable[[], Any], clip: float = 0, **options: Any) -> list[Any]:
    parameters = [torch.nn.Parameter(each) for each in draw()]
    optimizer = getattr(torch.optim, name)(parameters, lr=0.03, **options)
    for _ in range(3):
        for parameter, gradient in zip(parameters, draw(), strict=True):
            parameter.grad = gradient
        if clip:
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        optimizer.step()
    return parameters


def scaled_steps(name: str, draw: Callable[[], Any], **options: Any) -> list[Any]:
    """The second step overflows and is skipped, and the scale grows again after the fourth."""
    weights = torch.nn.Parameter(*draw())
    optimizer = getattr(torch.optim, name)([weights], lr=0.03, **options)
    scaler = torch.amp.GradScaler(weights.device.type, 1000.0, 1.7, 0.3, growth_interval=2)
    for size in (1, 1e37, 1, 1, 1):
        optimizer.zero_grad()
        scaler.scale((weights * (draw()[0] * size)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    return [weights, torch.tensor(scaler.get_scale())]


def gradient(function: Callable[[Any], Any], x: Any, of_result: Any) -> Any:
    return torch.autograd.grad(function(x.requires_grad_()), x, of_result)


FAMILIES = {
    "random": random_calls.chosen,
    "random, set aside": random_calls.drawn,
    "autocast": autocast_calls.calls,
    "optimizers": _optimizers,
    "optimizers, set aside": _drawn_optimizers,
    "dropout inside": _dropout_inside,
    "attention masks, set aside": _attention_masks,
}


def outcome(line: dict[str, Any], device: str = "cuda") -> dict[str, Any]:
    """The results' digest, types and strides, and the generator's offset; or else the error."""
    generator = getattr(torch, device).default_generators[0]
    generator.manual_seed(line["seed"] ** 6 % 2**64)
    generator.set_offset(line["seed"] % 5 * (2**33 + 4))
    functions = (steps, scaled_steps, gradient, attend, kept, checkpoint, autocast_calls.cast)
    helpers = {each.__name__: each for each in functions}
    try:
        results = evaluate(line, device, **helpers)
    except (RuntimeError, ValueError, TypeError) as error:
        return {"error": str(error).partition("\n")[0]}
    return {
        "result": tensors_digest(results),
        "types": [str(x.dtype).removeprefix("torch.") for x in results],
        "strides": [list(x.stride()) for x in results],
        "offset": generator.get_offset(),
    }


def calls() -> list[tuple[str, str]]:
    return [(family, call) for family, each in FAMILIES.items() for call in each()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    torch.cuda.init()
    with parser.parse_args().file.open("w") as file:
        for seed, (family, call) in enumerate(calls()):
            line = {"seed": seed, "family": family, "call": call}
            print(json.dumps(line | outcome(line)), file=file, flush=True)


if __name__ == "__main__":
    main()
