"""pyopencl arrays as operands."""

import numpy as np
import oracle
import pytest
from conformance.arrays import F32, random

import emugpu
from emugpu import InvalidProblem

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")
pytestmark = pytest.mark.opencl


@pytest.fixture(scope="module")
def queue():
    from emugpu.backends.opencl.hardware import choose_device

    context = cl.Context([choose_device("opencl")])
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


@pytest.fixture
def put(queue):
    return lambda array: cl_array.to_device(queue, array)


def test_resident_operands_give_a_resident_result(put, queue, rng):
    src, weights = random(rng, (2, 19, 1100)), random(rng, (1100, 23))
    for pair in ((put(src), put(weights)), (src, put(weights))):
        result = emugpu.matmul(*pair)
        assert isinstance(result, cl_array.Array)
        assert result.queue == queue
        first, last = result.events
        last.wait()
        assert last.profile.end > first.profile.start
        oracle.assert_same_bits(result.get(), oracle.matmul(src, weights))


def test_views_are_used_in_place(put, rng):
    src, weights, out = random(rng, (30, 40)), random(rng, (50, 40)), random(rng, (20, 30))
    theirs = put(out)
    window = theirs[3:13, 5:30:2]
    found = emugpu.matmul(put(src)[20:10:-1, 3:20], put(weights)[7:20, 1:18].T, out=window)
    assert found is window
    out[3:13, 5:30:2] = oracle.matmul(src[20:10:-1, 3:20], weights[7:20, 1:18].T)
    oracle.assert_same_bits(theirs.get(), out)


def test_the_offset_is_not_part_of_a_cached_plan(put, rng):
    src, weights = random(rng, (3, 4, 5)), random(rng, (5, 6))
    stack = put(src)
    for index in range(3):
        found = emugpu.matmul(stack[index], weights).get()
        oracle.assert_same_bits(found, oracle.matmul(src[index], weights))


def test_vectors(put, rng):
    matrix, vector = random(rng, (7, 7)), random(rng, 7)
    for pair in ((matrix, vector), (vector, matrix), (vector, vector)):
        oracle.assert_same_bits(emugpu.matmul(*map(put, pair)).get(), oracle.matmul(*pair))


def test_out_may_be_an_operand(put, rng):
    matrix = random(rng, (70, 70))
    theirs = put(matrix)
    emugpu.matmul(theirs, theirs, out=theirs)
    oracle.assert_same_bits(theirs.get(), oracle.matmul(matrix, matrix))


def test_gemm_only_reads_c(put, rng):
    a, b, c = random(rng, (9, 1100)), random(rng, (1100, 11)), random(rng, (1, 11))
    theirs = put(c)
    found = emugpu.gemm(put(a), put(b), theirs, beta=0.5)
    oracle.assert_same_bits(found.get(), emugpu.gemm(a, b, c, beta=0.5))
    oracle.assert_same_bits(theirs.get(), c)


def test_a_host_out_takes_a_product_of_resident_operands(put, rng):
    src, weights, out = random(rng, (5, 6)), random(rng, (6, 7)), np.empty((7, 5), ">f4").T
    assert emugpu.matmul(put(src), put(weights), out=out) is out
    oracle.assert_same_bits(out.astype(F32), oracle.matmul(src, weights))


def test_a_call_waits_for_its_operands_events(put, queue, rng):
    src, weights = random(rng, (5, 6)), random(rng, (6, 7))
    late, gate = put(np.zeros_like(src)), cl.UserEvent(queue.context)
    emugpu.matmul(late, weights).finish()
    other = cl.CommandQueue(queue.context)
    late.add_event(cl.enqueue_copy(other, late.data, put(src).data, wait_for=[gate]))
    try:
        result = emugpu.matmul(late, weights)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    other.flush()
    oracle.assert_same_bits(result.get(), oracle.matmul(src, weights))


def test_an_empty_result(put):
    assert emugpu.matmul(put(np.empty((0, 3), F32)), put(np.ones((3, 2), F32))).shape == (0, 2)


def test_refusals_leave_out_untouched(put, queue):
    ones, out = put(np.ones((4, 4), F32)), put(np.full((4, 4), 7, F32))
    foreign = cl_array.to_device(cl.CommandQueue(cl.Context([queue.device])), np.ones((4, 4), F32))
    folded = cl_array.Array(queue, (4, 4), F32, strides=(0, 4), data=out.data)
    unaligned = cl_array.Array(queue, (4, 4), F32, data=put(np.ones(17, F32)).data, offset=1)
    for weights, options, message in (
        (foreign, {"out": out}, "another OpenCL context"),
        (unaligned, {"out": out}, "unaligned"),
        (ones, {"out": folded}, "overlap itself"),
        (ones, {"out": out, "backend": "emulator"}, "cannot read pyopencl arrays"),
    ):
        with pytest.raises(InvalidProblem, match=message):
            emugpu.matmul(ones, weights, **options)
    assert (out.get() == 7).all()


def test_a_resident_scalar(put, rng):
    matrix = random(rng, (7, 7))
    found = emugpu.matmul(matrix, matrix, output_scale=put(np.float32([0.3])))
    oracle.assert_same_bits(found.get(), oracle.matmul(matrix, matrix, output_scale=0.3))


def test_out_may_overlap_an_operand_through_another_buffer(put, queue, rng):
    a, b = random(rng, (2, 256, 256))
    whole = put(np.stack([b, a]))
    part = whole.base_data.get_sub_region(a.nbytes, a.nbytes)
    out = cl_array.Array(queue, a.shape, F32, data=part)
    oracle.assert_same_bits(emugpu.matmul(whole[1], whole[0], out=out).get(), emugpu.matmul(a, b))

    host = a.copy()
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=host) for _ in "ab"]
    src, out = (cl_array.Array(queue, a.shape, F32, data=each) for each in buffers)
    oracle.assert_same_bits(emugpu.matmul(src, b, out=out).get(), emugpu.matmul(a, b))


@pytest.mark.parametrize("kind", ["shared", "pooled"])
def test_memory_from_an_allocator_may_be_multiplied_in_place(kind, queue, rng):
    tools = pytest.importorskip("pyopencl.tools")
    if kind == "shared":
        allocator = tools.SVMAllocator(queue.context, queue=queue)
    else:
        allocator = tools.MemoryPool(tools.ImmediateAllocator(queue))
    a, b = random(rng, (2, 96, 96))
    src = cl_array.to_device(queue, a, allocator=allocator)
    oracle.assert_same_bits(emugpu.matmul(src, b).get(), emugpu.matmul(a, b))
    oracle.assert_same_bits(emugpu.matmul(src, b, out=src).get(), emugpu.matmul(a, b))
    for _ in range(2):  # The same kernel then takes ordinary buffers, and these again.
        for each in (None, allocator):
            src = cl_array.to_device(queue, a, allocator=each)
            oracle.assert_same_bits(emugpu.matmul(src, b).get(), emugpu.matmul(a, b))


def test_an_array_must_lie_within_its_buffer(put, queue):
    ones = put(np.ones((4, 4), F32))
    for geometry in ({"offset": 4}, {"strides": (32, 4)}, {"strides": (-16, 4)}):
        beyond = cl_array.Array(queue, (4, 4), F32, data=put(np.ones(16, F32)).data, **geometry)
        for operands in ({"src": beyond}, {"src": ones, "out": beyond}):
            with pytest.raises(InvalidProblem, match="of a buffer that has 64"):
                emugpu.matmul(weights=ones, **operands)


def test_a_subclass_is_resident_too(queue, rng):
    class Tagged(cl_array.Array):
        pass

    matrix, tagged = random(rng, (8, 8)), Tagged(queue, (8, 8), F32)
    tagged.set(matrix)
    oracle.assert_same_bits(emugpu.matmul(tagged, matrix).get(), emugpu.matmul(matrix, matrix))


def test_a_later_write_on_another_queue_waits_for_the_reads(put, queue, rng):
    a, b = random(rng, (2, 8, 8))
    src, weights, gate = put(a), put(b), cl.UserEvent(queue.context)
    other = cl.CommandQueue(queue.context)
    emugpu.matmul(src, weights).finish()
    weights.add_event(cl.enqueue_marker(queue, wait_for=[gate]))
    try:
        result = emugpu.matmul(src, weights)
        assert result.events[-1] in src.events
        src.with_queue(other).fill(0)
        other.flush()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    oracle.assert_same_bits(result.get(), emugpu.matmul(a, b))


def test_packed_weights_and_their_scales_stay_on_the_device(put, rng):
    src = random(rng, (5, 96), np.float16)
    weights = emugpu.quantize(random(rng, (96, 21), np.float16), "s4", group=32)
    packed = emugpu.Packed(put(weights.values.buffer), weights.values.desc)
    options = {"device": "h100", "dtype": "f16"}
    found = emugpu.matmul(put(src), packed, scales={"weights": put(weights.scales)}, **options)
    oracle.assert_same_bits(found.get(), emugpu.matmul(src, weights, **options))
