"""The tolerances are tight, so show on random cases that they never fail a right result."""

import random

import pytest

from emugpu.api.options import resolve_options
from emugpu.formats.benchdnn.script import Script
from emugpu.problem.post_ops import BINARY_ALGORITHMS, ELTWISE_PARAMETERS
from emugpu.tools.benchdnn.runner import Setup, Status, run_job

TYPES = ("f32", "f16", "bf16", "s32", "s8", "u8")
USUAL_TYPES = ("f32", "f16", "f16", "bf16", "u8:s8:s32", "s8:s8:s8", "u8:s8:u8", "u8:u8:f32")
SCALES = (0.001, 0.1, 0.25, 0.3, 1, 1.15, 1.25, 2, 7, 100)
NUMBERS = (-2, -0.3, 0.1, 0.271, 0.5, 1, 2, 3)


def random_post_op(pick):
    kind = pick(("sum", "eltwise", "eltwise", "eltwise", "binary", "prelu"))
    if kind == "sum":
        return f"sum:{pick(NUMBERS)}:{pick((0, 0, 0, 3))}"
    if kind == "binary":
        return f"{pick(BINARY_ALGORITHMS)}:{pick(TYPES)}:{pick(range(8))}"
    if kind == "prelu":
        return f"prelu:{pick(range(8))}"
    alg, alpha, beta = pick(list(ELTWISE_PARAMETERS)), pick(NUMBERS), pick(NUMBERS)
    if "clip" in alg:
        alpha, beta = sorted((alpha, beta))
    return f"{alg}:{abs(alpha) if alg == 'bounded_relu' else alpha}:{beta}:{pick((1, 1, 1.5, 0.7))}"


def random_case(generator):
    pick, sometimes = generator.choice, lambda chance: generator.random() < chance
    m, n = (pick((1, 2, 7, 16, 33)) for _ in range(2))
    k = pick((0, 1, 2, 5, 30, 257, 1100, 2100, 5000, 20000))
    batch = pick((("", ""), ("", ""), ("2x", "2x"), ("3x", "1x")))
    types = ":".join(pick(TYPES) for _ in range(3)) if sometimes(0.3) else pick(USUAL_TYPES)
    options = [f"--dt={types}", f"--stag={pick(('abx', 'xba'))}", f"--wtag={pick(('abx', 'xba'))}"]
    if sometimes(0.5):
        bias = types.split(":")[-1] if sometimes(0.7) else pick(TYPES)
        options += [f"--bia_dt={bias}", f"--bia_mask={pick(range(8))}"]
    if sometimes(0.4):
        options.append(f"--attr-oscale={pick(('common', 'common', 'per_oc'))}:{pick(SCALES)}")
    elif sometimes(0.4):
        policies = [f"common:{pick(SCALES)}:{pick(TYPES[:3])}" for _ in range(3)] + ["per_oc"]
        parts = (f"{name}:{pick(policies)}" for name in ("src", "wei", "dst") if sometimes(0.6))
        options.append(f"--attr-scales={'+'.join(parts)}")
    if ":" in types and sometimes(0.5):
        policies = [f"common:{value}" for value in (-130, -3, 1, 128, 300)] + ["per_dim_1"]
        parts = (f"{name}:{pick(policies)}" for name in ("src", "wei", "dst") if sometimes(0.6))
        options.append(f"--attr-zero-points={'+'.join(parts)}")
    if sometimes(0.1):
        options.append(f"--attr-dropout={pick((0, 0.1, 0.5, 1))}:{pick((-1, 7))}")
    ops = (random_post_op(pick) for _ in range(pick((0, 1, 1, 1, 2, 4))))
    return [*options, f"--attr-post-ops={'+'.join(ops)}", f"{batch[0]}{m}x{k}:{batch[1]}{k}x{n}"]


@pytest.mark.parametrize("count", [250, pytest.param(2000, marks=pytest.mark.slow)])
def test_random_cases_pass(count):
    generator, passed = random.Random(count), 0
    for _ in range(count):
        (job,) = Script(random_case(generator))
        device = generator.choice(("uhd-630", "iris-xe-96"))
        outcome = run_job(job, Setup(resolve_options({}, device)))
        assert outcome.status in (Status.PASSED, Status.SKIPPED, Status.MISTRUSTED), (
            f"--device={device} {job}: {outcome.notes}"
        )
        passed += outcome.status is Status.PASSED
    assert passed > 0.7 * count
