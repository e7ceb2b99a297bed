"""Plans broken on purpose: the fast path obeys them, and checked mode finds the fault."""

from dataclasses import replace

import numpy as np
import oracle
import pytest

import emugpu
from emugpu import CheckFailed, Strategy
from emugpu.backends import checked
from emugpu.backends.checked.kernels import kernel
from emugpu.plans.geometry import along_m_and_n, group_grid, group_shape
from emugpu.plans.launches import work_sizes

STAGED = Strategy(unroll_m=8, unroll_n=4, wg_m=2, wg_n=4, slm_a=True, slm_b=True, block_k=32)


@pytest.fixture
def operands(rng):
    return rng.standard_normal((40, 64), np.float32), rng.standard_normal((64, 40), np.float32)


def without_group(plan, group_m, group_n):
    """The one launch as up to four, around a work-group; and that group's place in the result."""
    (launch,), strategy = plan.launches, plan.strategy
    wg_m, wg_n = group_shape(strategy, launch)
    wide, tall = wg_m * strategy.unroll_m, wg_n * strategy.unroll_n
    left, right = group_m * wide, min((group_m + 1) * wide, launch.size_m)
    top, bottom = group_n * tall, min((group_n + 1) * tall, launch.size_n)
    pieces = []
    for i, i_end, j, j_end in (
        (0, launch.size_m, 0, top),
        (0, left, top, bottom),
        (right, launch.size_m, top, bottom),
        (0, launch.size_m, bottom, launch.size_n),
    ):
        if i < i_end and j < j_end:
            gws, lws = work_sizes(strategy, i_end - i, j_end - j, 1)
            block = {"start_m": i, "size_m": i_end - i, "start_n": j, "size_n": j_end - j}
            pieces.append(replace(launch, **block, gws=gws, lws=lws))
    return replace(plan, launches=tuple(pieces)), np.s_[top:bottom, left:right]


def assert_only_unwritten(plan, src, weights, hole):
    out = np.full(plan.problem.dst.shape, -7, plan.problem.dst.dtype)
    expected = oracle.matmul(src, weights, device=plan.device, impl=plan.impl)
    expected[hole] = -7
    oracle.assert_same_bits(plan.run(src, weights, out=out), expected)


@pytest.mark.parametrize("device", ["uhd-630", "iris-xe-96"])
@pytest.mark.parametrize("group", [(0, 0), (1, 1), (2, 1)])
def test_a_missing_work_group_leaves_exactly_its_tiles(rng, cpu_paths, device, group):
    src, weights = (
        rng.standard_normal((300, 20), np.float32),
        rng.standard_normal((20, 280), np.float32),
    )
    plan = emugpu.plan(src, weights, device=device)
    broken, hole = without_group(plan, *group)
    groups = [sum(np.prod(group_grid(each)) for each in p.launches) for p in (plan, broken)]
    assert groups[1] == groups[0] - 1
    for _ in cpu_paths():
        assert_only_unwritten(broken, src, weights, hole)


@pytest.mark.parametrize("loop_order", ["mnk", "nmk"])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_smaller_grid_leaves_the_last_groups_tiles(operands, loop_order, dim):
    strategy = Strategy(unroll_m=6, unroll_n=4, wg_m=2, wg_n=3, loop_order=loop_order)
    plan = emugpu.plan(*operands, strategy=strategy)
    (launch,) = plan.launches
    gws = tuple(size - launch.lws[dim] * (d == dim) for d, size in enumerate(launch.gws))
    broken = replace(plan, launches=(replace(launch, gws=gws),))
    along_m, _ = along_m_and_n(strategy, dim == 0, dim == 1)
    assert_only_unwritten(broken, *operands, np.s_[:, 36:] if along_m else np.s_[36:])
    group = r"\(3, 0, 0\)" if dim == 0 else r"\(0, 3, 0\)"
    with pytest.raises(CheckFailed, match=rf"launch 0, group {group}, thread 0 .* never written"):
        broken.run(*operands, check=True)


def test_ref_gemm_leaves_the_rows_of_missing_work_items(operands):
    plan = emugpu.plan(*operands, impl="ref_gemm")
    broken = replace(plan, launches=(replace(plan.launches[0], gws=(1, 30, 1), lws=(1, 10, 1)),))
    assert_only_unwritten(broken, *operands, np.s_[30:])
    with pytest.raises(CheckFailed, match=r"C\[0, 30\] .* never written"):
        broken.run(*operands, check=True)


def test_ref_matmul_with_no_work_items_writes_nothing(operands):
    plan = emugpu.plan(*operands, impl="ref_matmul")
    broken = replace(plan, launches=(replace(plan.launches[0], gws=(0, 1, 1)),))
    assert_only_unwritten(broken, *operands, np.s_[:])
    with pytest.raises(CheckFailed, match="never written"):
        broken.run(*operands, check=True)


@pytest.mark.parametrize(
    "change", [{"size_k": 33}, {"size_m": 41}, {"start_n": 1}, {"gws": (48, 12, 2)}], ids=str
)
def test_an_access_out_of_bounds(operands, change):
    plan = emugpu.plan(*operands, strategy=STAGED)
    broken = replace(plan, launches=(plan.launches[0], replace(plan.launches[1], **change)))
    with pytest.raises(
        CheckFailed, match=r"launch 1, group \(\d, \d, \d\), thread \d: out of bounds"
    ):
        broken.run(*operands, check=True)
    out = np.zeros((40, 40), np.float32)
    with pytest.raises(CheckFailed, match="out of bounds"):
        broken.run(*operands, out=out)
    assert not out.any()


@pytest.mark.parametrize(
    ("order", "fault"),
    [
        ((0, 0, 1), r"launch 1, group \(0, 0, 0\), thread 0: .* written twice"),
        ((0, 1, 1), r"launch 2, group \(0, 0, 0\), thread 0: .* written twice"),
        ((1,), r"launch 0, group \(0, 0, 0\), thread 0: .* never written"),
        ((0,), "never written for the k block at 32"),
    ],
)
def test_an_output_written_twice_or_never(operands, order, fault):
    plan = emugpu.plan(*operands, strategy=STAGED)
    broken = replace(plan, launches=tuple(plan.launches[index] for index in order))
    with pytest.raises(CheckFailed, match=fault):
        broken.run(*operands, check=True)


def run_kernel(operands, faulty_kernel, strategy=STAGED):
    arrays = {"src": operands[0], "weights": operands[1], "dst": np.empty((40, 40), np.float32)}
    checked.load(emugpu.plan(*operands, strategy=strategy), faulty_kernel)(arrays)
    return arrays["dst"]


@pytest.mark.parametrize(
    ("dropped", "access"),
    [("is full", "writes .* thread 0 reads"), ("is used up", "reads .* thread 0 writes")],
)
def test_a_race_in_local_memory(operands, dropped, access):
    with pytest.raises(
        CheckFailed, match=rf"launch 0, group \(0, 0, 0\), thread 1: race: it {access}"
    ):
        run_kernel(operands, lambda thread: (b for b in kernel(thread) if dropped not in b))


def test_double_buffering_needs_its_second_buffer(operands):
    def one_buffer(thread):
        (layer,) = thread.layers
        first = [[[buffers[0]] * 2 for buffers in side] for side in (layer.a, layer.b)]
        return kernel(replace(thread, layers=[layer._replace(a=first[0], b=first[1])]))

    doubled = replace(STAGED, slm_buffers=2)
    expected = emugpu.matmul(*operands, strategy=STAGED)
    oracle.assert_same_bits(run_kernel(operands, kernel, doubled), expected)
    counts = [emugpu.plan(*operands, strategy=x).count(*operands) for x in (STAGED, doubled)]
    assert counts[0].barriers == 2 * counts[1].barriers
    with pytest.raises(CheckFailed, match=r"race: it reads buffer 0 .* thread 0 writes"):
        run_kernel(operands, one_buffer, doubled)


def test_a_barrier_that_an_idle_thread_misses(operands):
    def leaves_early(thread):
        return kernel(thread) if thread.tiles[0].i else iter(())

    with pytest.raises(CheckFailed, match=r"launch 0, group \(2, 0, 0\), thread 1: it misses the"):
        run_kernel(operands, leaves_early)


def test_threads_at_different_barriers(operands):
    def strays(thread):
        return ("elsewhere" if thread.number == 5 else barrier for barrier in kernel(thread))

    with pytest.raises(CheckFailed, match=r"thread 5: it misses .* waits at 'elsewhere'"):
        run_kernel(operands, strays)


def test_counts(operands):
    """5 x 10 whole tiles in 3 x 3 groups of 8 threads, and two launches of two panels."""
    device = emugpu.Device("gen9", hw_threads=35)
    counts = emugpu.plan(*operands, strategy=STAGED, device=device).count(*operands)
    assert (counts.launches, counts.work_groups, counts.threads) == (2, 18, 144)
    assert (counts.idle_threads, counts.partial_tiles) == (2 * 22, 0)
    assert (counts.waves, counts.barriers) == (2 * 3, 18 * 4)
    assert counts.multiply_adds == 40 * 40 * 64
    assert counts.slm_bytes_written == 2 * 3 * 40 * 64 * 4
    assert counts.slm_bytes_read == 50 * (8 + 4) * 64 * 4
    assert counts.bytes_read == counts.slm_bytes_written + 40 * 40 * 4
    assert counts.bytes_written == 2 * 40 * 40 * 4


def test_partial_tiles_are_counted():
    src, weights = np.ones((9, 3), np.float32), np.ones((3, 17), np.float32)
    strategy = Strategy(unroll_m=8, unroll_n=4)
    assert emugpu.plan(src, weights, strategy=strategy).count(src, weights).partial_tiles == 5
