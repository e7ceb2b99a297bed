"""`matmul` and `gemm`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from emugpu.api.execution import prepare, prepare_product, returned
from emugpu.api.operands import as_tensor
from emugpu.api.options import resolve_options, split_options
from emugpu.api.repeats import Repeat
from emugpu.api.request import as_post_ops, collect
from emugpu.backends.cpu import simple_call_key
from emugpu.devices.files import DeviceLike
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.float_mode import DefaultFloatMode
from emugpu.problem.dtypes import types_by_numpy
from emugpu.problem.post_ops import Dropout, PostOp, Stochastic, Sum, as_f32


def matmul(
    src: Any,
    weights: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    bias: Any = None,
    output_scale: Any = None,
    scales: Mapping[str, Any] | None = None,
    zero_points: Mapping[str, Any] | None = None,
    post_ops: Iterable[PostOp] = (),
    dropout: Dropout | None = None,
    fpmath: str | None = None,
    accumulate: str | None = None,
    deterministic: bool = False,
    race_seed: int | None = None,
    rounding: Stochastic | None = None,
    device: DeviceLike | None = None,
    backend: str | None = None,
    impl: str | None = None,
    strategy: Strategy | None = None,
    check: bool = False,
) -> Any:
    """`src @ weights` with the bits that `device`'s library computes. Shapes are NumPy's.

    Args:
        src, weights: NumPy arrays, PyTorch CPU tensors, `Packed` buffers or `quantize`'s results.
        out: Any writable view to hold the result. A `Sum` post-op reads it, and needs it.
        dtype: The result's type. By default that of `out`; else int32 for an unscaled pair of
            8- or 4-bit integers; else f16 or bf16 if both inputs have it; else float32.
        bias: Broadcasts against the result.
        output_scale: oneDNN v2's scale, which multiplies the product and the bias.
        scales: Under the keys "src", "weights" and "dst". Each axis of a value is 1, its
            tensor's size, or a divisor of that, which makes groups. See also `Grouped`, and
            for dst `DynamicScale`.
        zero_points: Integers, under the same keys and in the same shapes.
        post_ops: Up to 32 of `Sum`, `Eltwise`, `Binary`, `PRelu` and `Select`, applied in order.
        fpmath: What f32 inputs may be narrowed to: "strict", "tf32", "f16", "bf16" or "any".
        accumulate: "strict", "relaxed", "any", or the sum's type: "f32", "f16" or "s32".
        deterministic: Ask for a kernel whose bits do not depend on timing.
        race_seed: If they do depend on it, pick a legal order other than the ascending one.
        rounding: `Stochastic(seed)` rounds the result at random.
        device: Whose arithmetic: a preset's name, a device file or a `Device`.
        backend: Where it runs: "emulator", "opencl" or "opencl:<index or name>".
        impl: Force one of the library's implementations, such as "ref_matmul".
        strategy: Force the tiles, the blocks or a split-K.
        check: Step every EU thread, with checks of bounds, coverage, races and barriers.

    Raises:
        InvalidProblem: The arguments are malformed.
        Unsupported: A forced implementation, or the device, cannot run the problem.
    """
    others = (
        dtype, output_scale, scales, zero_points, post_ops, dropout, fpmath, accumulate,
        deterministic, race_seed, rounding, device, backend, impl, strategy, check,
    )  # fmt: skip
    key, given = simple_call_key(src, weights, out, bias, others)
    repeat = key and prepare(Repeat, key)
    if repeat and repeat.run:
        result = repeat.run(given)  # the back end sets its own floating-point mode
    else:
        with DefaultFloatMode():
            request, arrays = collect(
                src, weights, out, dtype, bias, output_scale, scales, zero_points, post_ops,
                dropout, fpmath, accumulate, deterministic, race_seed, rounding,
            )  # fmt: skip
            options = resolve_options(arrays, device, backend, impl, strategy, check)
            run = prepare(prepare_product, request, options).run
            if repeat:
                repeat.keep(run, given, arrays, options)
            result = run(arrays)
    return result if out is None else returned(result, out)


def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float = 1.0, beta: float = 0.0, **options: Any
) -> Any:
    """`alpha * (a @ b) + beta * c`, with `matmul`'s options. c is only read, unless it is `out`."""
    data, choices = split_options("gemm", options)
    with DefaultFloatMode():
        request, arrays = collect(a, b, **gemm_keywords(c, alpha, beta, data))
        result = prepare(prepare_product, request, resolve_options(arrays, **choices)).run(arrays)
    return returned(result, options.get("out"))


def gemm_keywords(c: Any, alpha: float, beta: float, data: Mapping[str, Any]) -> dict[str, Any]:
    """Translate `gemm`'s c, alpha and beta into keywords of `collect`."""
    data = dict(data)
    if type(alpha) is not float or alpha != 1:
        alpha = as_f32(alpha, "alpha")
    if type(beta) is not float or beta != 0:
        beta = as_f32(beta, "beta")
    if alpha != 1:
        if data.get("output_scale") is not None:
            raise InvalidProblem("alpha and output_scale are the same thing; give only one")
        data["output_scale"] = alpha
    if c is not None and data.get("out") is None and data.get("dtype") is None:
        data["dtype"] = types_by_numpy().get(as_tensor(c, "c").dtype)
    if beta != 0:
        if c is None:
            raise InvalidProblem(f"beta is {beta}, so c must be given")
        data["post_ops"] = (Sum(beta), *as_post_ops(data.get("post_ops") or ()))
        data["old"] = None if c is data.get("out") else c
    return data
