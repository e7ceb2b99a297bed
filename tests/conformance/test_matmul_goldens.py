"""ref_matmul against oneDNN's CPU library."""

import numpy as np
import oracle
from conformance import goldens
from conformance.checks import slow_on_opencl

CASES = {case["id"]: case for case in goldens.MATMUL_CASES}


def verify(name, **options):
    golden = goldens.matmul_golden(CASES[name])
    golden.run(**options)
    goldens.assert_within_tolerance(golden)

    dst, dropout = golden.facts["dst"], golden.facts["dropout"]
    is_gap = np.ones(golden.buffer.size, bool)
    goldens.view(is_gap, dst["dims"], dst["strides"])[...] = False
    before = goldens.matmul_array(dst["array"], dst["dt"])
    oracle.assert_same_bits(golden.buffer[is_gap], before[is_gap])
    if dropout:
        mask = golden.options["dropout"].mask
        oracle.assert_same_bits(mask.ravel(), goldens.matmul_array(dropout["mask_array"]))
    return golden.buffer


def test_no_golden_is_missing():
    assert len(CASES) == 300


@slow_on_opencl(CASES, keep_every=145)
def test_within_tolerance_and_equal_to_checked_mode(case, backend):
    oracle.assert_same_bits(verify(case, backend=backend), verify(case, check=True))


def test_every_instruction_set_gives_the_same_bits(cpu_paths):
    first = {}
    for label in cpu_paths(threads=[2]):
        for name, case in CASES.items():
            got = goldens.matmul_golden(case).run()
            oracle.assert_same_bits(got, first.setdefault(name, got), f"{name}, {label}")
