"""Record the hashes of seeded elementwise operators, scans, sorts and indexed sums on a GPU.

python -m recorder.elementwise FILE.jsonl

A call is a Python expression, in which `wide(f16, 2, 3)` and the like draw tensors.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recorder.cuda_calls import tensors_digest

_FLOATS = ("f32", "f16", "bf16")
_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
_TYPES |= {"s64": torch.int64, "s32": torch.int32, "s16": torch.int16, "s8": torch.int8}
_TYPES |= {"u8": torch.uint8, "b8": torch.bool}
_EDGES = [0, 1e-40, 6e-8, 0.1, 0.5, 1, 2, 3, 6, 20, 100, 6e4, 3e38, np.inf]

_OF_ONE = """
    X.relu(); F.relu6(X); F.hardtanh(X); F.hardtanh(X, -0.0, 0.1); X.clamp(min=0); X.clamp(max=0)
    X.clamp(min=-0.0); X.clamp(max=-0.0); X.clamp(0, 0.1); X.clamp(-1.7, -0.0); X.clamp(2, 1)
    X.clamp_min(0.1); X.clamp_max(0.1); X.clamp_min(0); X.clamp_max(-0.0)
    X.clamp(min=float('nan')); X.clamp(0, float('nan')); F.threshold(X, 0.1, 1.7)
    F.leaky_relu(X); F.leaky_relu(X, -0.3); F.hardsigmoid(X); F.hardswish(X); F.logsigmoid(X)
    F.softplus(X, 1.7, 5.1); F.softplus(X, -0.3); F.elu(X, 1.7); F.selu(X); F.celu(X, 0.3)
    X ** 0; X ** 1; X ** 2.001; X ** 3.001; X ** -2.001; X ** 0.5001; X ** -3; 1 ** X; (-2) ** X
    0 ** X; X.square(); X / 0; X / 3; X / 1e-39; X / 1e39; torch.div(1.7, X); X * 1e5; X + True
    X + 16777217; torch.rsub(X, 1.7, alpha=0.3); torch.sub(1.7, X, alpha=0.3); X - 0; X + -0.0
    torch.add(1.7, X, alpha=0.3); torch.mul(0.1, X); X.log10()
"""
_OF_TWO = """
    X.maximum(Y); X.minimum(Y); X.fmax(Y); X.fmin(Y); X.clamp(min=Y); X.clamp(max=Y)
    X.clamp_min(Y); X.clamp_max(Y); X + Y; X - Y; X * Y; X / Y; X ** Y; X.add(Y, alpha=0)
    torch.rsub(X, Y, alpha=0.3); X.lerp(Y, 0.7); X.lerp(Y, 0.4999); X.lerp(Y, -0.5)
    X.div(Y, rounding_mode=None); F.glu(torch.stack(torch.broadcast_tensors(X, Y), 1), 1)
"""
_OF_THREE = """
    X.clamp(Y, Z); X.lerp(Y, Z); X.addcmul(Y, Z); X.addcmul(Y, Z, value=-1); X.addcdiv(Y, Z)
    X.addcdiv(Y, Z, value=0.3)
"""
_MIXED = "X + Y; Y * X; X * Y; X / Y; Y / X; X.abs() ** Y; X.maximum(Y); X.add(Y, alpha=0.3)"
_OF_INTEGERS = """
    X / X; X / 7; 7 / X; 1.0 - X; X * 0.1; X + 0.1; X ** 0.3; X ** 2.0; 1.1 ** X; X.sqrt()
    X.rsqrt(); X.exp(); X.log(); X.sin(); X.sigmoid(); X.reciprocal(); X.clamp(min=0.5)
"""


def each_form(forms: str, **operands: str) -> Iterator[str]:
    for form in forms.strip().replace("\n", ";").split(";"):
        yield form.strip().translate(str.maketrans(operands))


def _elementwise() -> Iterator[str]:
    for t in _FLOATS:
        x = f"wide({t}, 2000)"
        yield from each_form(_OF_ONE, X=f"torch.cat([edges({t}), {x}])")
        edges = {name: f"edges({t}, {place})" for place, name in enumerate("XYZ")}
        yield from each_form(_OF_TWO + _OF_THREE.strip(), **edges)
        yield from each_form(_OF_TWO + _OF_THREE.strip(), X=x, Y=x, Z=x)
        yield f"F.prelu(wide({t}, 9, 5, 40), wide({t}, 5))"
        others = [f"wide({other}, {size})" for other in _FLOATS for size in ("2000", "")]
        others += ["wide(f64)", "ints(s64, 5000, 2000)", "ints(b8, 2, 2000)", "ints(s32, 5000)"]
        for other in others:
            yield from each_form(_MIXED, X=x, Y=other)
        for bounds in ("0, 3000", "0.1, 70, 0.07", "5, -9.3, -0.013", "0, 1, 1 / 777"):
            yield f"torch.arange({bounds}, dtype={t}, device=device)"
        for bounds in ("0, 1, 50", "-1.7, 9.3, 1001", "0.3, 0, 12", "0.1, 5, 1"):
            yield f"torch.linspace({bounds}, dtype={t}, device=device)"
    for t, high in (("s64", 2**40), ("s64", 80), ("s32", 2**30), ("s16", 999), ("u8", 256)):
        yield from each_form(_OF_INTEGERS, X=f"ints({t}, {high}, 999)")


def _sorts() -> Iterator[str]:
    for t, n in product((*_FLOATS, "f64", "s64", "s32", "u8"), (2, 7, 16, 32, 33, 128, 600, 5000)):
        x = f"ties({t}, 3, {n})"
        yield from each_form("X.sort(); X.sort(descending=True); X.t().sort(0)", X=x)
        yield from each_form("X.argsort(stable=True, descending=True); X[0].sort()", X=x)
        yield from each_form("X.max(1); X.min(1); X.argmax(1); X.argmin(); X.t().max(0)", X=x)
        yield from each_form("X.amax(1); X.amin(1); X.max(); X.min()", X=x)
        for k in sorted({1, 2, min(n, 8), min(n, 40), n}):
            forms = f"X.topk({k}); X.topk({k}, sorted=False); X.t().topk({k}, 0, largest=False)"
            yield from each_form(forms, X=x)
    for tokens, (experts, k) in product((1, 300), ((8, 2), (32, 8), (60, 4), (128, 8), (256, 8))):
        yield from each_form(
            f"X.topk({k}); X.topk({k}, sorted=False)", X=f"normal(bf16, {tokens}, {experts})"
        )
        yield f"ints(s64, {experts}, {tokens * k}).sort()"
    yield from each_form(
        "X.topk(50); X.topk(2000, sorted=False); X.sort()", X="normal(bf16, 151936)"
    )


def _sums() -> Iterator[str]:
    for t in _FLOATS:
        for shape, dim in (("5000, 3", 1), ("3, 40, 5", 1), ("3, 70, 1", 1), ("4, 3, 700", 2)):
            x = f"wide({t}, {shape})"
            yield from each_form(f"X.cumsum({dim}); X.transpose(0, 1).cumsum(-1)", X=x)
            yield from (f"{x}.cumsum({dim}, dtype={other})" for other in _FLOATS if other != t)
        yield f"normal({t}, 70000, 40).cumsum(1)"
        yield f"ints(s64, 999, 4, 300).cumsum(1, dtype={t})"
        yield from each_form(
            "X.cumsum(0); X.cumsum(1)", X=f"edges({t}).repeat(2, 1).flip(1)[:, 1:]"
        )
        yield from (f"normal({t}, {n}).cumsum(0)" for n in (2, 9, 31, 100, 700, 1500, 3000, 9000))
        for alpha, rows in product((1, 0.3), (5, 40)):
            index, x, y = f"distinct(50, {rows})", f"wide({t}, 50, 33)", f"wide({t}, {rows}, 33)"
            yield f"{x}.index_add(0, {index}, {y}, alpha={alpha})"
            yield f"{x}.t().index_add(1, {index}.int(), {y}.t(), alpha={alpha})"
        x, y, index = f"wide({t}, 50, 33)", f"wide({t}, 40, 33)", "distinct(50, 40)"
        yield f"{x}.scatter_add(0, {index}[:, None].expand(40, 30), {y})"
        yield f"{x}.index_put(({index},), {y}, accumulate=True)"
        yield from (
            f"{x}[:, :{width}].index_put((ints(s64, 9, 40),), {y}[:, :{width}], accumulate=True)"
            for width in (1, 8, 33)
        )
        x, y, index = (
            f"edges({t}).repeat(29, 1)",
            f"edges({t}, 1).repeat(1, 29)",
            "distinct(29, 29)",
        )
        yield f"{x}.index_add(0, {index}, {y})"
        yield f"{x}.scatter_add(0, {index}[:, None].expand(29, 29), {y})"


def calls() -> Iterator[tuple[str, str]]:
    for family, each in (("elementwise", _elementwise), ("sorts", _sorts), ("sums", _sums)):
        yield from ((family, call) for call in each())


def evaluate(line: dict[str, Any], device: str = "cpu", **more_names: Any) -> tuple[Any, ...]:
    state = np.random.RandomState(line["seed"])

    def tensor(values: Any, dtype: Any) -> Any:
        return torch.from_numpy(np.array(values)).to(dtype).to(device)

    def normal(dtype: Any, *shape: int) -> Any:
        return tensor(np.float32(state.standard_normal(shape)), dtype)

    def wide(dtype: Any, *shape: int) -> Any:
        values = np.ldexp(state.standard_normal(shape), state.randint(-6, 5, shape))
        return tensor(values if dtype == torch.float64 else np.float32(values), dtype)

    def edges(dtype: Any, trailing: int = 0) -> Any:
        values = np.array([*_EDGES, *np.negative(_EDGES, dtype=float), np.nan], np.float32)
        return tensor(values.reshape(-1, *[1] * trailing), dtype)

    def ints(dtype: Any, high: int, *shape: int) -> Any:
        return tensor(state.randint(0, high, shape, np.int64), dtype)

    def ties(dtype: Any, *shape: int) -> Any:
        """A few values, with zeros of both signs."""
        signs = 1.0 if dtype == torch.uint8 else state.choice([-1.0, 1.0], shape)
        return tensor(state.randint(0, 3, shape) * signs, dtype)

    def distinct(high: int, count: int) -> Any:
        return tensor(state.permutation(high)[:count], torch.int64)

    names = {draw.__name__: draw for draw in (normal, wide, edges, ints, ties, distinct)}
    names |= {"torch": torch, "F": torch.nn.functional, "device": device, **_TYPES}
    result = eval(line["call"], names | more_names)
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with parser.parse_args().file.open("w") as file:
        for seed, (family, call) in enumerate(calls()):
            line = {"seed": seed, "family": family, "call": call}
            print(json.dumps(line | {"result": tensors_digest(evaluate(line, "cuda"))}), file=file)


if __name__ == "__main__":
    main()
