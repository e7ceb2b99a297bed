"""A fused attention kernel as data: two products, a tile of keys and an online softmax.

The keys are cut into tiles, and the tiles are dealt to parts. For one query, each part does this in
f32, with the query's running maximum m, sum S and output o:

    s = query . key[j], for each key j of the tile      by the `Dot` of the scores
    x = the exponent of s                               `Softmax`
    p = 2 ** (x - max(m, all x));  a = 2 ** (m - max(m, all x))
    S = S * a + the sum of p                            `Softmax.sum`
    o = o * a + p . value                               by the `Dot` of the values

The parts are then merged, and the result is o / S.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from emugpu.devices.device import Device
from emugpu.devices.special_functions import MEASURED_UNIT
from emugpu.plans.dot import Dot
from emugpu.plans.evidence import Evidence, Hazard
from emugpu.problem.attention import Attention
from emugpu.problem.strided import Strided

LOG2_E = float(np.float32(np.log2(np.e)))
LN_2 = float(np.float32(np.log(2)))


class Softmax(NamedTuple):
    """How scores become weights, and how the weights are summed. Every factor is rounded to f32.

    A score s has the exponent x = (s * `scale` + mask) * `to_base_two`, with an FMA if
    `fuses_mask`. A bool mask adds `masked_value` where it is false. The weight is
    `power`(x * `late_scale` - max * `late_scale`), by the special-function unit's "ex2", which
    flushes subnormal results, or by CUDA's "exp2".

    Key j of a tile belongs to lane j // 2 % 4 and to warp j // 32. A run is the sum of a lane's
    weights in ascending order. The `sum` is one of these:

    - "lanes": S[lane] = fma(S[lane], a, its run). At the end, (S0 + S1) + (S2 + S3).
    - "warps": the same, but each warp has runs of its own, which are added in `warp_order`.
    - "running": the FMA takes only the lane's first weight, and the others are then added to
      S[lane] one by one. At the end, (S0 + S2) + (S1 + S3).
    - "whole": there is one S. It is multiplied by a, and each warp then adds (r0 + r1) + (r2 + r3)
      of its lanes' runs.
    """

    scale: float
    to_base_two: float
    power: Literal["ex2", "exp2"]
    sum: Literal["lanes", "warps", "running", "whole"]
    late_scale: float = 1.0
    fuses_mask: bool = False
    masked_value: float = -np.inf
    warp_order: tuple[int, ...] = (0, 1, 2, 3)


@dataclass(frozen=True)
class Parts:
    """How the tiles are shared among work-groups, whose results a second kernel merges.

    "online" parts take the tiles in turn, and are merged in ascending order as tiles are. Parts
    that are merged by "logsumexp" take consecutive blocks of tiles, and are normalised first.
    Their weights are summed by `merge_threads`, which take them in turn and then add in halves.
    """

    count: int = 1
    merge: Literal["online", "logsumexp"] = "online"
    merge_threads: int = 1


class Finish(NamedTuple):
    """The result is o times the `reciprocal` of S: the unit's "rcp", or an "exact" one.

    With N = ln 2, the `logsumexp` is fma(m, `max_scale`, lg2(S) * N) for "fused_max",
    fma(lg2(S), N, m * N) for "fused_log", and m / log2(e) + log(S) for "natural". A query that sees
    nothing gives zeros, and `empty_logsumexp`.
    """

    reciprocal: Literal["rcp", "exact"]
    logsumexp: Literal["fused_max", "fused_log", "natural"]
    max_scale: float = LN_2
    empty_logsumexp: float = -np.inf


@dataclass(frozen=True)
class AttentionPlan:
    """The arithmetic of one call, by the `kernel` of one of PyTorch's back ends.

    The weights are rounded to the inputs' type for the second product. Its `accumulation` is:

    - "chain": one chain of instructions, which continues from o * a;
    - "warps": such a chain for each warp's keys, and (o0 + o2) + (o1 + o3) at a part's end;
    - "tiles": each tile's product t starts from zero, and o = fma(a, o, t). With r = 1 / S, the
      query's last tile gives the result, fma(r, t, (r * a) * o).

    f32 inputs are split into a big and a small tf32 part. A step multiplies 8 terms three times:
    small by big, big by small, and big by big. The first step is a chain from zero, and so is each
    further four; these are added in f32. In the scores, zeros follow the first `key_size` % 32
    terms up to 32.

    `varies` says why the real kernel's bits can change from run to run, if they can.
    `hidden_row_hazard` applies only to a call whose mask hides every key from some query.
    """

    problem: Attention
    result: Strided
    device: Device
    kernel: str
    scores: Dot
    values: Dot
    tile: int
    softmax: Softmax
    finish: Finish
    evidence: Evidence
    backwards: bool = False
    accumulation: Literal["chain", "warps", "tiles"] = "chain"
    parts: Parts = Parts()
    varies: str | None = None
    hazards: tuple[Hazard, ...] = ()
    hidden_row_hazard: Hazard | None = None
    special_functions: str = MEASURED_UNIT
