"""oneDNN 3.13's choice of kernel, against 4,000 cases recorded from its own code."""

import pytest
from libraries.gemmstone_cases import CASES, arguments

import emugpu


def outputs(plan):
    selection, strategy = plan.selection, plan.strategy
    if selection is None or selection.route == "other":
        return {"impl": "systolic" if plan.impl == "systolic" else "other"}
    unrolls = (strategy.unroll_m, strategy.unroll_n)[:: -1 if selection.swapped else 1]
    timed = selection.microseconds is not None
    return {
        "impl": plan.impl,
        "id": strategy.catalogue_id,
        "split": strategy.split,
        **dict(zip(("unroll_m", "unroll_n"), unrolls, strict=True)),
        **{
            name: getattr(selection, name)
            for name in ("swapped", "k0", "wg_k", "k_chunk", "stream_tiles", "stream_slabs")
        },
        "score": selection.score if timed else "",
        "time_us": float(f"{selection.microseconds:.6g}") if timed else "",
    }


@pytest.mark.parametrize("part", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2, 3))])
def test_every_output_column(part):
    for case in CASES[part::4]:
        src, weights, options = arguments(case)
        got = outputs(emugpu.plan(src, weights, **options))
        expected = {name: case[name] for name in got}
        expected |= {name: float(case[name]) for name in ("score", "time_us") if case[name] != ""}
        assert got == expected, case
