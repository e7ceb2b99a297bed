"""Attention plans in the CPU engine, against an H100's results. PyTorch takes no part."""

import signal

import numpy as np
import pytest
from conformance.attention_cases import cost, operands_of, recorded_cases, sha256
from conformance.float_modes import float_mode, in_each_mode
from seeds import seeds

from emugpu.backends.cpu.attention import load_attention
from emugpu.devices.files import as_device
from emugpu.model.attention import attention_time
from emugpu.planning.aten.attention import PRIORITY, choose_backend, plan_attention
from emugpu.planning.aten.card import card_of
from emugpu.problem.attention import Attention
from emugpu.problem.dtypes import DType
from emugpu.problem.strided import Strided

TYPES = {each.numpy: each for each in (DType.F32, DType.F16, DType.BF16)} | {np.dtype(bool): "bool"}
BF16 = DType.BF16.numpy
SHARES = 20
FUSED = [case for case in recorded_cases() if case["kernel"] != "math" and case["explained"]]


def strided(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Strided(TYPES[array.dtype], array.shape, strides)


def planned(operands, backend=None, scale=None, causal=False, device="h100", race_seed=None):
    scale = 1 / np.sqrt(operands[0].shape[-1]) if scale is None else scale
    problem = Attention(*(None if x is None else strided(x) for x in operands), scale, causal)
    backend = choose_backend(problem, [backend] if backend else PRIORITY)
    return plan_attention(problem, backend, card_of(as_device(device)), race_seed)


def run(plan, operands):
    """The result, the logsumexp, and whether a row was hidden."""
    shape, strides, type_ = plan.result.shape, plan.result.strides, operands[0].dtype
    memory = np.empty(1 + np.dot(np.subtract(shape, 1), strides), type_)
    result = np.ndarray(
        shape, type_, memory.view(np.uint8), 0, np.multiply(strides, type_.itemsize)
    )
    logsumexp = np.empty(shape[:3], np.float32)
    addresses = (0 if x is None else x.ctypes.data for x in (*operands, result, logsumexp))
    has_hidden_row, has_nan = load_attention(plan).run(*addresses)
    assert has_nan == np.isnan(result).any()
    return result, logsumexp, has_hidden_row


def check(case, paths=("",)):
    operands = operands_of(case)
    plan = planned(operands, case["force"], case["scale"], case["causal"])
    expected = case["kernel"], case["tile"], case["parts"]
    assert (plan.kernel, plan.tile, plan.parts.count) == expected
    for path in paths:
        result, logsumexp, _ = run(plan, operands)
        if case.get("lse_sha256"):
            assert sha256(logsumexp) == case["lse_sha256"], (case["seed"], path)
        assert sha256(result) == case["sha256"], (case["seed"], path)


def cheapest_of_each_kind():
    kinds = {}
    for case in sorted(FUSED, key=cost):
        kind = case["kernel"], case["type"] == "f32", case["parts"] > 1, case["mask"] is None
        kinds.setdefault(kind, case)
    return list(kinds.values())


def normal(rng, queries, keys, size=16, heads=(2, 2), dtype=BF16):
    shapes = (1, heads[0], queries, size), *[(1, heads[1], keys, size)] * 2
    return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def in_float64(query, key, value, mask, scale, causal=False):
    group = query.shape[1] // key.shape[1]
    query, key, value = (x.astype(np.float64) for x in (query, key, value))
    scores = query @ key.repeat(group, 1).mT * scale
    mask = np.tri(*scores.shape[-2:], dtype=bool) if causal else mask
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value.repeat(group, 1)


def assert_close(result, exact):
    tolerance = {2: 2e-2, 4: 2e-5}[result.itemsize]
    np.testing.assert_allclose(result.astype(np.float64), exact, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", cheapest_of_each_kind(), ids=lambda case: case["kernel"])
def test_each_kind_of_recorded_call_on_every_path(case, cpu_paths):
    check(case, cpu_paths(threads=(1, 3)))


@pytest.mark.parametrize("seed", seeds(0, SHARES))
def test_all_recorded_calls(seed):
    for case in FUSED[seed::SHARES]:
        check(case)


@pytest.mark.parametrize("seed", seeds(0, SHARES))
def test_small_recorded_calls_on_every_path(seed, cpu_paths):
    for case in [case for case in FUSED if cost(case) < 1e7][seed::SHARES]:
        check(case, cpu_paths())


@in_each_mode
def test_the_callers_float_mode_changes_nothing(mode):
    case = min((case for case in FUSED if case["parts"] > 1), key=cost)
    operands = operands_of(case)
    plan = planned(operands, case["force"], case["scale"], case["causal"])
    with float_mode(mode):
        result = run(plan, operands)[0]
    assert sha256(result) == case["sha256"]


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_any_card_and_shape_is_close_to_float64_with_the_same_bits_on_every_path(seed, cpu_paths):
    rng = np.random.default_rng(seed)
    device = ("h100", "a100", "v100", "b200")[seed % 4]
    backend = rng.choice(["cudnn", "flash", "efficient"])
    takes_f32 = backend == "efficient" and device != "v100" and rng.random() < 0.5
    queries, keys = int(rng.choice([1, 7, 60])), int(rng.choice([2, 33, 270, 600]))
    causal = rng.random() < 0.4
    keys = queries + (backend == "cudnn") if causal else keys
    heads = (2, 2) if backend == "efficient" else (3, 1)
    size, dtype = rng.choice([8, 24, 136]), np.float32 if takes_f32 else np.float16
    mask = None
    if backend != "flash" and not causal:
        mask = (rng.random((queries, keys)) < 0.5) & (np.arange(keys) <= rng.integers(keys))
        mask[:, 0] = True
    operands = *normal(rng, queries, keys, size, heads, dtype), mask
    plan = planned(operands, backend, 0.2, causal, device)
    assert (plan.evidence.level == "measured") == (device == "h100")
    assert len({sha256(run(plan, operands)[0]) for _ in cpu_paths(threads=(1, 3))}) == 1
    assert_close(run(plan, operands)[0], in_float64(*operands, 0.2, causal))


def test_a_card_without_the_type_has_no_plan(rng):
    assert planned((*normal(rng, 4, 4), None), device="v100") is None


def test_a_masked_key_counts_if_its_score_outweighs_the_mask():
    """cuDNN's mask is finite, so the engine may skip masked keys only after bounding them."""
    query, key = np.full((1, 1, 2, 8), 128, BF16), np.zeros((1, 1, 300, 8), BF16)
    key[..., 299, :] = 128
    operands = query, key, key, np.broadcast_to(np.arange(300) < 5, (2, 300))
    assert (run(planned(operands, scale=1.0), operands)[0] == 128).all()


@pytest.mark.parametrize("backend", ["cudnn", "efficient"])
@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_nan_behind_a_mask_still_spreads(rng, backend, spoilt):
    operands = *normal(rng, 2, 300), np.broadcast_to(np.arange(300) < 5, (2, 300))
    operands[spoilt][..., 299, :] = np.nan
    assert np.isnan(run(planned(operands, backend), operands)[0].astype(np.float32)).all()


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("keys", [5, 600])
def test_a_hidden_row_is_an_average_only_under_cudnn(rng, queries, keys):
    mask = np.ones((queries, keys), bool)
    operands = *normal(rng, queries, keys), mask
    assert not run(planned(operands), operands)[2]
    mask[0] = False
    result, _, is_hidden = run(planned(operands), operands)
    assert is_hidden
    assert_close(result, in_float64(*operands[:3], None, 0.25))
    result, _, is_hidden = run(planned(operands, "efficient"), operands)
    assert not is_hidden
    assert not result[:, :, 0].any()


@pytest.mark.parametrize("backend", ["cudnn", "flash", "efficient"])
@pytest.mark.parametrize("scale", [-0.3, 0.0])
def test_any_scale_gives_the_intended_result(rng, backend, scale):
    operands = *normal(rng, 5, 300), None
    plan = planned(operands, backend, scale)
    assert_close(run(plan, operands)[0], in_float64(*operands, scale))
    is_wrong_on_the_gpu = backend == "flash" or (backend == "cudnn" and scale < 0)
    assert [x.name for x in plan.hazards] == ["scale not positive"] * is_wrong_on_the_gpu
    assert (plan.evidence.level == "measured") != is_wrong_on_the_gpu


@pytest.mark.parametrize("backend", ["cudnn", "efficient"])
def test_an_f32_mask_of_16_bit_inputs_gives_the_intended_result(rng, backend):
    operands = *normal(rng, 5, 40), 1000 + rng.standard_normal((5, 40), np.float32)
    plan = planned(operands, backend)
    assert_close(run(plan, operands)[0], in_float64(*operands, 0.25))
    assert ([x.name for x in plan.hazards], plan.evidence.level) == (["f32 mask"], "assumed")


def test_a_race_seed_changes_only_the_kernel_that_varies(rng):
    def logsumexps(keys):
        operands = *normal(rng, 1, keys, heads=(64, 1)), None
        plans = [planned(operands, race_seed=seed) for seed in (None, *range(4))]
        return plans[0].varies, {sha256(run(plan, operands)[1]) for plan in plans}

    varies, found = logsumexps(256)
    assert (varies, len(found)) == (None, 1)
    varies, found = logsumexps(257)
    assert "varies" in varies
    assert len(found) > 1


def test_ctrl_c_stops_a_long_call(rng):
    query, key, value = normal(rng, 200, 1)
    endless = [np.broadcast_to(x, (1, 2, 2**31, 16)) for x in (key, value)]
    operands = query, *endless, None
    plan, before = planned(operands), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            run(plan, operands)
    finally:
        signal.signal(signal.SIGALRM, before)
    check(min(FUSED, key=cost))


def test_predicted_times_of_calls_that_the_fit_did_not_use():
    def dense(case, heads, length, size, type_=None):
        shape = case["b"], heads, case[length], case[size]
        return Strided(type_ or case["type"], shape, (0, 0, 0, 1))

    card, errors = card_of(as_device("h100")), []
    for backend in PRIORITY:
        for case in [case for case in FUSED if case["backend"] == backend][1::2]:
            query, key = dense(case, case["h"], "lq", "d"), dense(case, case["hk"], "lk", "d")
            value = dense(case, case["hk"], "lk", "dv")
            mask = case["mask"] and dense(case, 1, "lq", "lk", "bool")
            problem = Attention(query, key, value, mask, 1.0, case["causal"])
            seconds = attention_time(plan_attention(problem, backend, card)).seconds
            errors.append(abs(1e6 * seconds / case["us"] - 1))
    median, ninth_decile = np.percentile(errors, [50, 90])
    assert median < 0.13
    assert ninth_decile < 0.4
