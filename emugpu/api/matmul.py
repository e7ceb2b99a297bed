"""`matmul` and `gemm`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from emugpu.api.execution import prepare, returned
from emugpu.api.operands import as_tensor
from emugpu.api.options import resolve_options
from emugpu.api.request import as_post_ops, collect
from emugpu.devices.files import DeviceLike
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import FROM_NUMPY
from emugpu.problem.post_ops import Dropout, PostOp, Sum, as_f32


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
    device: DeviceLike | None = None,
    backend: str | None = None,
    impl: str | None = None,
    strategy: Strategy | None = None,
    check: bool = False,
) -> Any:
    """`src @ weights` with the bits that oneDNN computes on `device`. Shapes are NumPy's.

    Args:
        out: Any writable view to hold the result. A `Sum` post-op reads it, and needs it.
        dtype: The result's type. By default that of `out`; else int32 for an unscaled 8-bit
            pair; else the float type of both inputs; else float32.
        bias: Broadcasts against the result.
        output_scale: oneDNN v2's scale, which multiplies the product and the bias.
        scales: oneDNN v3's scales, under the keys "src", "weights" and "dst".
        zero_points: Integers under the same keys. Each value broadcasts against its tensor.
        post_ops: Up to 32 of `Sum`, `Eltwise`, `Binary` and `PRelu`, applied in order.
        device: Whose arithmetic: a preset's name, a device file or a `Device`.
        backend: Where it runs: "emulator", "opencl" or "opencl:<index or name>".
        impl: Force "nocopy", "ref_gemm" or "ref_matmul".
        strategy: Force the tiles and blocks.
        check: Step every EU thread, with checks of bounds, coverage, races and barriers.

    Raises:
        InvalidProblem: The arguments are malformed.
        Unsupported: A forced implementation, or the device, cannot run the problem.
    """
    request, arrays = collect(
        src, weights, out, dtype, bias, output_scale, scales, zero_points, post_ops, dropout
    )
    options = resolve_options(arrays, device, backend, impl, strategy, check)
    return returned(prepare(request, options)(arrays), request, out)


def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float = 1.0, beta: float = 0.0, **options: Any
) -> Any:
    """`alpha * (a @ b) + beta * c`, with `matmul`'s options. c is only read, unless it is `out`."""
    alpha, beta = as_f32(alpha, "alpha"), as_f32(beta, "beta")
    if alpha != 1:
        if options.get("output_scale") is not None:
            raise InvalidProblem("alpha and output_scale are the same thing; give only one")
        options["output_scale"] = alpha
    out = options.get("out")
    if c is not None and out is None and options.get("dtype") is None:
        options["dtype"] = FROM_NUMPY.get(as_tensor(c, "c").dtype)
    if beta != 0:
        if c is None:
            raise InvalidProblem(f"beta is {beta}, so c must be given")
        options["post_ops"] = (Sum(beta), *as_post_ops(options.get("post_ops") or ()))
    data, choices = split_options("gemm", options)
    request, arrays = collect(a, b, **data, old=c if beta != 0 and c is not out else None)
    return returned(prepare(request, resolve_options(arrays, **choices))(arrays), request, out)


_DATA = ("out", "dtype", "bias", "output_scale", "scales", "zero_points", "post_ops", "dropout")
_CHOICES = ("device", "backend", "impl", "strategy", "check")


def split_options(caller: str, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`matmul`'s keywords: those for `collect`, and those for `resolve_options`."""
    for name in options:
        if name not in _DATA + _CHOICES:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
    data = {name: options[name] for name in _DATA if name in options}
    return data, {name: options[name] for name in _CHOICES if name in options}
