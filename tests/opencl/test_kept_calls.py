"""A repeated call on pyopencl arrays reuses its program, and nothing else of the call before."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from conformance.arrays import F32, random

import emugpu
from emugpu import InvalidProblem, Sum
from emugpu.api import execution
from emugpu.backends.opencl import runner
from emugpu.backends.opencl.hardware import choose_device
from emugpu.backends.opencl.session import SESSIONS_KEPT, session_in

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")
tools = pytest.importorskip("pyopencl.tools")
pytestmark = pytest.mark.opencl

SHAPE = (24, 24)


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context([choose_device("opencl")]))


@pytest.fixture
def put(queue):
    return lambda array, **options: cl_array.to_device(queue, array, **options)


@pytest.fixture
def pool(queue):
    return tools.MemoryPool(tools.ImmediateAllocator(queue))


@pytest.fixture
def operands(put, rng):
    """src, the weights and out of a call that has been kept."""
    src, weights, out = map(put, random(rng, (3, *SHAPE)))
    for _ in range(2):
        emugpu.matmul(src, weights, out=out).finish()
    return src, weights, out


def assert_is_product(found, src, weights, **options):
    oracle.assert_same_bits(found.get(), emugpu.matmul(src.get(), weights.get(), **options))


def test_a_repeat_on_other_buffers_only_launches(operands, put, pool, monkeypatch, rng):
    emugpu.matmul(*operands[:2])
    src, weights, out = (put(x, allocator=pool) for x in random(rng, (3, *SHAPE)))
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[emugpu.matmul.__module__], "collect", None)
        patch.setattr(runner._Runner, "_check_and_run", None)
        assert emugpu.matmul(src, weights, out=out) is out
        results = [emugpu.matmul(src, weights), emugpu.matmul(weights, src)]
    assert_is_product(out, src, weights)
    assert_is_product(results[0], src, weights)
    assert_is_product(results[1], weights, src)


def test_offsets_and_strides_may_change(put, rng):
    inputs, outs = put(random(rng, (3, *SHAPE))), put(np.zeros((3, *SHAPE), F32))
    for first, second, third in rng.integers(3, size=(40, 3)).tolist():
        src, weights = inputs[first], inputs[second].T if first == third else inputs[second]
        assert_is_product(emugpu.matmul(src, weights, out=outs[third]), src, weights)


def test_scales_and_biases_may_change(operands, put, rng):
    src, weights, out = operands
    for scale in (0.5, 3.0, 0.5, 0.25):
        bias = random(rng, SHAPE[1])
        for given in (scale, put(np.float32([scale]))):
            emugpu.matmul(src, weights, out=out, bias=put(bias), output_scale=given)
            assert_is_product(out, src, weights, bias=bias, output_scale=scale)


def test_packed_weights_may_change(put, pool, rng):
    src = random(rng, (5, 96), np.float16)
    options = {"device": "h100", "dtype": "f16"}
    for _ in range(3):
        weights = emugpu.quantize(random(rng, (96, 21), np.float16), "s4", group=32)
        packed = emugpu.Packed(put(weights.values.buffer), weights.values.desc)
        scales = {"weights": put(weights.scales)}
        found = emugpu.matmul(put(src, allocator=pool), packed, scales=scales, **options)
        oracle.assert_same_bits(found.get(), emugpu.matmul(src, weights, **options))


def test_each_call_reads_the_out_of_the_one_before(operands):
    src, weights, out = operands
    expected = out.get()
    for _ in range(3):
        emugpu.matmul(src, weights, out=out, post_ops=[Sum(0.5)])
        emugpu.matmul(src.get(), weights.get(), out=expected, post_ops=[Sum(0.5)])
    oracle.assert_same_bits(out.get(), expected)


def test_the_emulated_device_may_change(put, monkeypatch, rng):
    src, weights, out = map(put, random(rng, (3, *SHAPE), np.float16))
    found = set()
    for device in ("h100", "iris-xe-96") * 2:
        monkeypatch.setenv("EMUGPU_DEVICE", device)
        assert_is_product(emugpu.matmul(src, weights, out=out), src, weights)
        found.add(out.get().tobytes())
    assert len(found) == 2


def test_the_context_and_the_queue_may_change(operands, queue, rng):
    elsewhere = cl.CommandQueue(cl.Context([queue.device]))
    for each in (elsewhere, cl.CommandQueue(queue.context), elsewhere, queue):
        src, weights, out = (cl_array.to_device(each, x) for x in random(rng, (3, *SHAPE)))
        emugpu.matmul(src, weights, out=out)
        assert out.events[-1].command_queue == each
        assert_is_product(out, src, weights)
    with pytest.raises(InvalidProblem, match="another OpenCL context"):
        emugpu.matmul(src, cl_array.zeros(elsewhere, SHAPE, F32), out=out)


def test_a_short_buffer_is_still_refused(operands, put, queue):
    short = cl_array.Array(queue, SHAPE, F32, data=put(np.ones(16, F32)).data)
    for name in ("src", "weights", "out"):
        given = dict(zip(("src", "weights", "out"), operands, strict=True)) | {name: short}
        with pytest.raises(InvalidProblem, match="of a buffer that has 64"):
            emugpu.matmul(**given)


@pytest.mark.parametrize("alias", ["same", "part of out", "part of src", "host"])
def test_an_overlap_is_still_found(alias, put, queue, rng):
    """The first call, on separate buffers, is kept. The product is too large for one tile."""
    a, b = random(rng, (2, 256, 256))
    src, weights, out = put(a), put(b), put(a)
    emugpu.matmul(src, weights, out=out)
    if alias == "host":
        host, flags = a.copy(), cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        buffers = [cl.Buffer(queue.context, flags, hostbuf=host) for _ in "ab"]
    else:
        buffers = [src.data, src.data if alias == "same" else src.data.get_sub_region(0, a.nbytes)]
        buffers = buffers[::-1] if alias == "part of out" else buffers
    src, out = (cl_array.Array(queue, a.shape, F32, data=each) for each in buffers)
    oracle.assert_same_bits(emugpu.matmul(src, weights, out=out).get(), emugpu.matmul(a, b))


@pytest.mark.parametrize("writer", ["copy", "transfer"])
def test_a_repeat_waits_for_a_write_on_another_queue(writer, operands, put, queue, rng):
    src, weights, out = operands
    emugpu.matmul(src, weights, out=out)  # An out without events would take the full path.
    later, gate = random(rng, SHAPE), cl.UserEvent(queue.context)
    other = cl.CommandQueue(queue.context)
    source = put(later).data if writer == "copy" else later
    options = {} if writer == "copy" else {"is_blocking": False}
    src.add_event(cl.enqueue_copy(other, src.data, source, wait_for=[gate], **options))
    try:
        emugpu.matmul(src, weights, out=out)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    other.flush()
    assert src.events[-1] is weights.events[-1] is out.events[-1]
    oracle.assert_same_bits(out.get(), emugpu.matmul(later, weights.get()))


def test_events_do_not_gather(operands):
    src, weights, out = operands
    for _ in range(20):
        emugpu.matmul(src, weights, out=out)
    assert src.events == weights.events == out.events[-1:]
    assert len(out.events) <= 2


def test_new_outs_do_not_pile_up(operands, queue):
    """pyopencl makes the host wait once an array has a dozen events, so here they must gather."""
    src, weights, _ = operands
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        outs = [emugpu.matmul(src, weights, out=cl_array.empty_like(src)) for _ in range(5)]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert weights.events == [out.events[-1] for out in outs]
    assert_is_product(outs[-1], src, weights)


def test_few_contexts_are_held(queue, rng):
    sessions = []
    for _ in range(SESSIONS_KEPT + 1):
        own = cl.CommandQueue(cl.Context([queue.device]))
        src = cl_array.to_device(own, random(rng, SHAPE))
        assert_is_product(emugpu.matmul(src, src), src, src)
        sessions.append(weakref.ref(session_in(own.context, own.device)))
    gc.collect()
    assert sessions[0]() is None


def test_threads_get_their_own_results(operands, queue, rng):
    weights = operands[1]

    def multiply(rows):
        own = cl.CommandQueue(queue.context)
        pairs = [(cl_array.to_device(own, x), cl_array.empty(own, SHAPE, F32)) for x in rows]
        return [x.get() for x in [emugpu.matmul(src, weights, out=out) for src, out in pairs]]

    inputs = random(rng, (4, 30, *SHAPE))
    with ThreadPoolExecutor(len(inputs)) as threads:
        found = np.array(list(threads.map(multiply, inputs)))
    oracle.assert_same_bits(found, emugpu.matmul(inputs, weights.get()))


def test_no_operand_is_held(put, pool, rng):
    execution.prepare.cache_clear()
    src, weights = (put(x, allocator=pool) for x in random(rng, (2, *SHAPE)))
    results = [emugpu.matmul(src, weights) for _ in range(2)]
    for _ in range(2):
        emugpu.matmul(src, weights, out=results[0]).finish()
    arrays = [weakref.ref(x) for x in (src, weights, *results)]
    assert pool.active_blocks == 4
    gc.disable()
    try:
        del src, weights, results
        assert pool.active_blocks == 0
        assert [x() for x in arrays] == [None] * 4
    finally:
        gc.enable()


def test_a_repeat_is_logged(operands, monkeypatch, capsys):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    for _ in range(3):
        emugpu.matmul(*operands[:2], out=operands[2])
    assert capsys.readouterr().out.count("24x24:24x24") == 3
