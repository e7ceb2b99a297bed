"""The defines for `kernels/dot_dpas.cl`, which uses Intel's matrix instruction.

It has never run on an Intel GPU, so it is used only if EMUGPU_DPAS names the GPU's preset.
"""

from __future__ import annotations

from emugpu.backends.opencl.source import Defines
from emugpu.devices.dialect import Dialect
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


def defines_of(plan: Plan, dialect: Dialect) -> Defines:
    assert dialect.dpas is not None
    dot, lanes, gemm = plan.arithmetic.dot, dialect.dpas.lanes, plan.gemm
    formats = dot.factors or tuple(type_.replace("s", "i") for type_ in (gemm.b_type, gemm.a_type))
    size_k = dot.terms if dot.factors else 32
    signs = ["u" * (each == "u8") for each in formats]
    return {
        "DOT_LANES": lanes,
        "ITEM_M": 1,
        "ITEM_N": 8,
        "DPAS": f"intel_sub_group_{formats[0]}_{formats[1]}_matrix_mad_k{size_k}",
        "DPAS_K": size_k,
        "DPAS_TYPE": f"TYPE_{formats[0] if size_k == 16 else DType.F32}",
        "DPAS_AS_SRC": f"as_{signs[0]}{'int' if lanes == 8 else 'short'}8",
        "DPAS_AS_WEIGHTS": "as_float8" if size_k == 8 else f"as_{signs[1]}int8",
        "DPAS_AS_SUMS": "as_float8" if dot.factors else "as_int8",
    }
