"""Record the hash and the kernels of seeded calls of each operator that `emulate` intercepts.

python -m recorder.operators FILE.jsonl [--random COUNT] [--seed N]

A call is a Python expression, in which `f16(2, 3)` and the like draw tensors. With --random the
calls have random sizes and forms, to check the evidence levels on calls not seen before.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

_TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
_SWITCHES = {
    "tf32": ("cuda.matmul.allow_tf32", True),
    "f16 sums": ("cuda.matmul.allow_fp16_accumulation", True),
    "wide f16 parts": ("cuda.matmul.allow_fp16_reduced_precision_reduction", False),
    "wide bf16 parts": ("cuda.matmul.allow_bf16_reduced_precision_reduction", False),
    "no cudnn": ("cudnn.enabled", False),
}
_FLOATS = ("f16", "bf16", "f32")


def _addends() -> Iterator[tuple[str, str]]:
    for t, m in product(_FLOATS, (1, 128)):
        operands = f"{t}({m}, 64), {t}(512, 64).T"
        addends = [f"{t}({shape})" for shape in ("512", "1, 512", f"{m}, 1", f"{m}, 512", "1", "")]
        addends.append(f"{t}(1024)[::2]")
        for addend, scalars in product(
            dict.fromkeys(addends), ("", "alpha=0.3", "alpha=0.3, beta=0.7", "alpha=-1, beta=0")
        ):
            yield f"addmm({addend}, {operands}, {scalars})", ""
        yield f"{addends[3]}.addmm_({operands}, alpha=0.3)", ""
        for addend, scalars in product(addends[:4:3], ("", "beta=0.7", "use_gelu=True")):
            yield f"_addmm_activation({addend}, {operands}, {scalars})", ""
        yield f"baddbmm({t}(512), {t}(2, {m}, 64), {t}(2, 64, 512))", ""
        yield f"baddbmm({t}(512), {t}(1, {m}, 64), {t}(1, 64, 512))", ""
    for t in _FLOATS[:2]:
        yield f"mm({t}(64, 256), {t}(512, 256).T, out_dtype=float32)", ""
        yield f"addmm({t}(512), {t}(64, 256), {t}(512, 256).T, out_dtype=float32)", ""
        yield f"addmm({t}(512), {t}(16, 8192), {t}(512, 8192).T, alpha=0.3)", ""
        yield f"addmm({t}(512), {t}(8, 64) * 0, {t}(64, 512).abs(), alpha=-1, beta=0)", ""
        yield f"addmv({t}(512), {t}(512, 1), {t}(1), alpha=0.3, beta=0.7)", ""
        yield f"mm({t}(16, 4096), {t}(1024, 4096).T, out={t}(1024, 16).T)", ""
        yield f"mm({t}(64, 256), {t}(512, 256).T, out={t}(64, 515)[:, :512])", ""
        yield f"mm({t}(64, 264)[:, 1:257], {t}(512, 256).T)", ""
        yield f"mm({t}(64, 512)[:, ::2], {t}(512, 256).T)", ""
        yield f"bmm({t}(4, 4, 4096), {t}(1, 4096, 1024).expand(4, -1, -1))", ""
        yield f"bmm({t}(1, 16, 4096), {t}(1, 1024, 4096).mT)", ""


def _switched() -> Iterator[tuple[str, str]]:
    for t, switch in (("f32", "tf32"), ("f16", "f16 sums"), ("f16", "wide f16 parts")):
        for m, k in ((128, 256), (1, 256), (16, 4096)):
            operands = f"{t}({m}, {k}), {t}(1024, {k}).T"
            yield f"mm({operands})", switch
            yield f"addmm({t}(1024), {operands})", switch
            yield f"addmm({t}({m}, 1024), {operands}, alpha=0.3, beta=0.7)", switch
        yield f"bmm({t}(4, 64, 128), {t}(4, 128, 256))", switch
        yield f"mv({t}(512, 256), {t}(256))", switch
        yield f"mv({t}(256, 512).T, {t}(256))", switch
        yield f"mm({t}(512, 256), {t}(256, 1))", switch
        yield f"dot({t}(4096), {t}(4096))", switch
    for t in _FLOATS:
        ends = "ends(16, 16, 64)"
        yield f"_grouped_mm({t}(64, 4096), {t}(3, 512, 4096).mT, {ends})", ""
        yield f"_grouped_mm({t}(3, 16, 4096), {t}(3, 512, 4096).mT)", ""
        yield f"_grouped_mm({t}(3, 512, 4096), {t}(64, 4096).T, {ends})", ""
        yield f"_grouped_mm({t}(128, 4096), {t}(128, 4096).T, ends(1000, 4096))", ""


def _convolutions() -> Iterator[tuple[str, str]]:
    last = ".contiguous(memory_format=channels_last)"
    for t, switch in product(_FLOATS, ("", "no cudnn")):
        for layout, (outputs, inputs, size) in product(
            ("", last), ((32, 32, 1), (32, 32, 3), (32, 1, 3), (64, 1, 3), (32, 1, 7), (32, 1, 4))
        ):
            tensors = f"{t}(2, 32, 14, 14){layout}, {t}({outputs}, {inputs}, {size}, {size})"
            yield f"conv2d({tensors}, {t}({outputs}), 1, 1, 1, {32 // inputs})", switch
        yield f"conv2d({t}(2, 32, 14, 14), {t}(32, 1, 3, 3), None, 2, 1, 1, 32)", switch
        yield f"conv2d({t}(2, 32, 14, 14), {t}(32, 1, 3, 3), {t}(32), 1, 2, 2, 32)", switch
        yield f"conv2d({t}(2, 16, 14, 14), {t}(16, 1, 3, 3), {t}(16), 1, 1, 1, 16)", switch
        yield f"conv1d({t}(2, 64, 200), {t}(64, 1, 4), {t}(64), 1, 3, 1, 64)", switch
        yield f"conv3d({t}(2, 8, 6, 8, 8), {t}(8, 1, 3, 3, 3), {t}(8), 1, 1, 1, 8)", switch


def _quantized() -> Iterator[tuple[str, str]]:
    for t, (m, k, n) in product(_FLOATS, ((1, 1024, 2048), (64, 256, 512), (33, 100, 72))):
        yield f"_weight_int8pack_mm({t}({m}, {k}), s8({n}, {k}), {t}({n}))", ""
    for (m, k), inner, group in product(
        ((1, 4096), (64, 128), (64, 1024), (64, 1408), (48, 2816)), (2, 4, 8), (32, 128)
    ):
        tiles = f"s32(128, {k // (16 * inner)}, 32, {inner // 2})"
        pairs = f"bf16({k // group}, 1024, 2)"
        yield f"_weight_int4pack_mm(bf16({m}, {k}), {tiles}, {group}, {pairs})", ""
    yield "_int_mm(s8(32, 256), s8(64, 256).T)", ""
    scales = {
        "tensor": "f32(), f32()",
        "large": "f32() + 300, f32() + 100",
        "rows": "f32(128, 1), f32(1, 256)",
        "blocks": "f32(4, 128).T, f32(2, 4).T",
        "strips": "f32(4, 128).T, f32(4, 256)",
    }
    for kind, out, fast in product(scales, _TYPES.values(), (False, True)):
        rest = f"out_dtype={str(out).removeprefix('torch.')}, use_fast_accum={fast}"
        right = "e5m2" if out == torch.float8_e5m2 else "e4m3"
        yield f"_scaled_mm(e4m3(128, 512), {right}(256, 512).T, {scales[kind]}, {rest})", ""
        if not fast and out != torch.float32:
            bias = "f16(256)" if out == torch.float16 else "bf16(256)"
            yield (
                f"_scaled_mm(e4m3(128, 512), {right}(256, 512).T, {scales[kind]}, {bias}, {rest})",
                "",
            )
    for kind, k in product(("tensor", "rows"), (512, 8192)):
        zeros = f"(f32(128, {k}) * 0).to(float8_e4m3fn)"
        negative = scales[kind].replace("), ", ").abs().neg(), ") + ".abs()"
        rest = "out_dtype=bfloat16"
        yield f"_scaled_mm({zeros}, e4m3(256, {k}).T, {negative}, {rest})", ""
        yield f"_scaled_mm(e4m3(128, {k}), e4m3(256, {k}).T, {scales[kind]}, {rest})", ""


def calls() -> Iterator[tuple[str, str]]:
    """Each expression, and the name of the switch that is set for it."""
    for group in (_addends, _switched, _convolutions, _quantized):
        yield from group()


def random_calls(rng: random.Random) -> Iterator[tuple[str, str]]:
    """Endless calls, most of them aligned, since only those can be called measured."""

    def size(most: int, multiple: int = 8) -> int:
        return multiple * int((most / multiple) ** rng.random())

    def matrix(t: str, *shape: int) -> str:
        *batch, rows, columns = shape
        if rng.random() < 0.5:
            return f"{t}{(*batch, columns, rows)}.mT"
        return f"{t}{(*batch, rows, columns + rng.choice((0, 0, 8, 64)))}[..., :{columns}]"

    while True:
        t, wide = rng.choice(_FLOATS[:2]), rng.choice(_FLOATS)
        m, k, n, batch = size(1024, rng.choice((1, 8))), size(8192), size(4096), size(16, 1)
        if k * (m + n) > 2**22:
            continue
        scalars = rng.choice(("", "", "alpha=0.3", "beta=0.7", "alpha=-1.5, beta=0.7"))
        addend = f"{t}({rng.choice((n, n, f'{m}, {n}', f'1, {n}'))})"
        yield f"addmm({addend}, {matrix(t, m, k)}, {matrix(t, k, n)}, {scalars})", ""
        yield f"mm({matrix(t, m, k)}, {matrix(t, k, n)})", rng.choice(("", "wide f16 parts"))
        depth = size(2048)
        operands = f"{matrix(t, batch, m, depth)}, {matrix(t, batch, depth, size(512))}"
        yield rng.choice((f"bmm({operands})", f"baddbmm({t}(), {operands}, {scalars})")), ""
        k, n = size(8192, 16), size(2048, 16)
        scales = rng.choice(("f32(), f32()", f"f32({m}, 1), f32(1, {n})"))
        rest = f"{rng.choice(('None', f'bf16({n})'))}, None, bfloat16, {rng.random() < 0.5}"
        yield f"_scaled_mm(e4m3({m}, {k}), e4m3({n}, {k}).T, {scales}, {rest})", ""
        channels, side, width = size(1024), rng.choice((1, 3, 3, 5, 7)), rng.randint(7, 30)
        tensors = f"{wide}({size(4, 1)}, {channels}, {width}, {width}), "
        tensors += f"{wide}({channels}, 1, {side}, {side}), {wide}({channels})"
        yield f"conv2d({tensors}, {rng.randint(1, 2)}, {side // 2}, 1, {channels})", ""
        m, k, n = size(64, 1), size(4096, 128), size(1024)
        tiles, pairs = f"s32({n // 8}, {k // 128}, 32, 4)", f"bf16({k // 64}, {n}, 2)"
        yield (
            rng.choice(
                (
                    f"_weight_int4pack_mm(bf16({m}, {k}), {tiles}, 64, {pairs})",
                    f"_weight_int8pack_mm({wide}({m}, {k}), s8({n}, {k}), {wide}({n}))",
                    f"_grouped_mm({t}({m + 8}, {k}), {t}(2, {n}, {k}).mT, ends({m}, {m + 8}))",
                )
            ),
            "",
        )


@contextmanager
def switched(name: str) -> Iterator[None]:
    if not name:
        yield
        return
    path, value = _SWITCHES[name]
    *owners, switch = path.split(".")
    owner = reduce(getattr, owners, torch.backends)
    before = getattr(owner, switch)
    setattr(owner, switch, value)
    try:
        yield
    finally:
        setattr(owner, switch, before)


def evaluate(line: dict[str, Any], device: str = "cpu") -> Any:
    state = np.random.RandomState(line["seed"])

    def normal(dtype: Any, *shape: int) -> Any:
        return torch.tensor(state.standard_normal(shape), dtype=torch.float32).to(dtype).to(device)

    def integers(dtype: Any, *shape: int) -> Any:
        limits = np.iinfo(dtype)
        return torch.tensor(state.randint(limits.min, limits.max, shape, dtype), device=device)

    names = {name: partial(normal, dtype) for name, dtype in _TYPES.items()}
    names |= {"s8": partial(integers, np.int8), "s32": partial(integers, np.int32)}
    ends = {"ends": lambda *each: torch.tensor(each, dtype=torch.int32, device=device)}
    with switched(line["switch"]):
        return eval(line["call"], vars(torch) | names | ends)


def digest(result: Any) -> str:
    data = result.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return hashlib.sha256(data.tobytes()).hexdigest()[:20]


def record(line: dict[str, Any]) -> dict[str, Any]:
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as run:
            sha256 = digest(evaluate(line, "cuda"))
    except (RuntimeError, ValueError) as error:
        return line | {"refused": str(error)[:120]}
    names = [x.name for x in run.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    kernels = [x.removeprefix("void ")[:70] for x in names if not x.startswith("Mem")]
    return line | {"kernels": [x for x in kernels if "elementwise" not in x], "sha256": sha256}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--random", type=int, metavar="COUNT")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chosen = (
        islice(random_calls(random.Random(given.seed)), given.random) if given.random else calls()
    )
    with given.file.open("w") as file:
        for seed, (call, switch) in enumerate(chosen, given.seed):
            line = {"seed": seed, "call": call.replace(", )", ")"), "switch": switch}
            print(json.dumps(record(line)), file=file, flush=True)


if __name__ == "__main__":
    main()
