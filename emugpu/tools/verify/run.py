"""Running the cases on the device and on the emulator, and comparing their results."""

from __future__ import annotations

import os
import shlex
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from emugpu.backends.opencl.hardware import choose_device, identify
from emugpu.backends.opencl.session import DriverFailure, own_session
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.problem.tensor import format_shape
from emugpu.tools.bits import as_bits, bits_differ
from emugpu.tools.verify.cases import cases
from emugpu.tools.verify.data import Invocation, Rng

# Most of the time goes into building kernels, which some drivers can do side by side.
_MOST_THREADS = 16


@dataclass(frozen=True)
class CaseResult:
    """One case's outcome. A case is skipped if the device lacks a feature that it needs."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    problem: str
    detail: str
    reproducer: str


def verify(backend: str, seed: int = 0, only: Sequence[str] = ()) -> Iterator[CaseResult]:
    """Run the cases and yield their results. `only` selects cases or groups by name."""
    device = choose_device(backend)
    dialect = own_session(device).dialect
    if os.environ.get("EMUGPU_DPAS") and dialect.dpas is None:
        raise Unsupported(f"EMUGPU_DPAS is set, and the driver of {dialect.name} offers no DPAS")
    own_unit = "h100" if dialect.unit == "hopper" else dialect.dpas and dialect.dpas.device
    suite = cases(identify(device), own_unit or None)
    for wanted in only:
        if not any(_is_within(name, wanted) for name in suite):
            groups = ", ".join(dict.fromkeys(name.partition("/")[0] for name in suite))
            raise InvalidProblem(f"no case is named {wanted!r}; the groups are {groups}")
    names = [name for name in suite if not only or any(_is_within(name, each) for each in only)]
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        yield from pool.map(lambda name: _run_case(name, suite[name], backend, seed), names)
    finally:
        pool.shutdown(cancel_futures=True)


def _is_within(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group.rstrip('/')}/")


def _run_case(name: str, make: Callable[[Rng], Invocation], backend: str, seed: int) -> CaseResult:
    call = make(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    problem = " by ".join(f"{format_shape(x.shape)} {x.dtype}" for x in (call.src, call.weights))
    command = ["emugpu", "verify", "--backend", backend, "--seed", str(seed), "--only", name]
    passed = CaseResult(name, "passed", problem, "", shlex.join(command))
    expected = _results(call, "emulator")
    try:
        found = _results(call, backend)
    except DriverFailure as error:
        return replace(passed, status="failed", detail=str(error))
    except Unsupported as error:
        return replace(passed, status="skipped", detail=str(error))
    for what in expected:
        if difference := _difference(found[what], expected[what]):
            return replace(passed, status="failed", detail=f"{what}: {difference}")
    return passed


def _results(call: Invocation, backend: str) -> dict[str, np.ndarray]:
    options, results = dict(call.options), {}
    if "out" in options:
        options["out"] = options["out"].copy()
    if "dropout" in options:
        results["mask"] = options["dropout"].mask.copy()
        options["dropout"] = replace(options["dropout"], mask=results["mask"])
    return {"result": call.function(call.src, call.weights, backend=backend, **options), **results}


def _difference(found: np.ndarray, expected: np.ndarray) -> str | None:
    """A description of the first element whose bits differ, or None. All NaNs count as equal."""
    differs, ours, theirs = bits_differ(found, expected), as_bits(found), as_bits(expected)
    if not differs.any():
        return None
    at = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
    return (
        f"{differs.sum():,} of {differs.size:,} elements differ; at {list(at)} the device has "
        f"{found[at]} ({ours[at]:#x}) and the emulator {expected[at]} ({theirs[at]:#x})"
    )
