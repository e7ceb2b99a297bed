"""`mma`: a GPU's matrix instructions, with no library around them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emugpu.api.execution import run_arithmetic
from emugpu.api.operands import as_tensor
from emugpu.devices.files import DeviceLike
from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.planning.instructions import mma_arithmetic
from emugpu.problem.dtypes import DType, as_dtype


@in_default_float_mode
def mma(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    device: DeviceLike,
    backend: str | None = None,
    scales: Mapping[str, Any] | None = None,
) -> Any:
    """`a @ b + c` by `device`'s matrix instructions, accumulated in order of k, starting from c.

    Args:
        a, b: Both f16, bf16, fp8 or f32, in NumPy's shapes. f32 is truncated to tf32.
        c: f32 or f16; it broadcasts against the result. With an f16 c the sums and the result are
            f16, and otherwise f32.
        backend: Where it runs, as for `matmul`.
        scales: For a block-scaled instruction, those of "src" and "weights", as for `matmul`.

    Raises:
        InvalidProblem: The arguments are malformed.
        Unsupported: The device's matrix unit lacks these types.
    """
    c = None if c is None else as_tensor(c, "c")
    sums = DType.F32 if c is None else as_dtype(c.dtype, "c")
    if sums not in (DType.F32, DType.F16):
        raise InvalidProblem(f"c is {sums}; a matrix unit sums in f32 or f16")
    return run_arithmetic(
        "mma", mma_arithmetic, a, b, device, backend, dtype=sums, bias=c, scales=scales
    )
