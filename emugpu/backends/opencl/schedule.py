"""What the back end makes of a plan: the source of one program, and its launches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from emugpu.backends.opencl.source import Source
from emugpu.plans.launches import Launch, Range3
from emugpu.plans.plan import Plan


class Command(NamedTuple):
    """One launch. `spans` are its ranges of m, n and k, and `values` are its last arguments."""

    kernel: str
    spans: tuple[bytes, ...]
    gws: Range3
    lws: Range3 | None
    values: tuple[bytes | int, ...] = ()


class Schedule(NamedTuple):
    """A program and the launches that run one call.

    Each kernel's arguments are `info`, the command's spans, the operands' buffers, the scratch
    buffer and `table` if there are any, and the command's values. Commands are generated on demand,
    since a long k can need very many.
    """

    source: Source
    info: bytes
    commands: Callable[[], Iterator[Command]]
    scratch_bytes: int | None = None
    table: bytes | None = None
    min_buffers: int = 0  # the operands' buffers are padded to this many arguments
    local_bytes: int = 0
    sums_per_group: int = 0


def spans_of(launch: Launch) -> tuple[bytes, ...]:
    starts = launch.start_m, launch.start_n, launch.start_k
    sizes = launch.size_m, launch.size_n, launch.size_k
    return tuple(struct.pack("2i", at, at + size) for at, size in zip(starts, sizes, strict=True))


def whole_spans(plan: Plan) -> tuple[bytes, ...]:
    gemm = plan.gemm
    return tuple(struct.pack("2i", 0, size) for size in (gemm.m, gemm.n, gemm.k))
