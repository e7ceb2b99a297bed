"""Buffers, unified shared memory, and the commands that move their bytes."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np
import pytest
from driver.client import USE_HOST_PTR, sizes, status_of

INVALID_VALUE, INVALID_CONTEXT, INVALID_MEM_OBJECT, INVALID_OPERATION = -30, -34, -38, -59
INVALID_HOST_PTR, INVALID_BUFFER_SIZE, COPY_OVERLAP, MISALIGNED = -37, -61, -8, -13


def numbers(count=64):
    return np.arange(count, dtype=np.int32)


def test_writes_copies_and_fills(cl):
    expected, buffer = numbers(), cl.buffer(numbers())
    cl.enqueue("WriteBuffer", buffer, 1, 8, 8, np.int32([-1, -2]))
    cl.enqueue("CopyBuffer", buffer, buffer, 0, 40, 16)
    cl.enqueue("FillBuffer", buffer, np.int32([7, 8]), 8, 80, 56)
    expected[2:4] = -1, -2
    expected[10:14] = expected[:4]
    expected[20:34] = [7, 8] * 7
    assert np.array_equal(cl.read(buffer), expected)


def test_rectangles(cl):
    cube = numbers(120).reshape(4, 5, 6)
    buffer, part, region = cl.buffer(cube), np.zeros((2, 3, 2), np.int32), sizes(8, 3, 2)
    corner, other, zero, pitches = sizes(4, 2, 1), sizes(12, 1, 1), sizes(0, 0, 0), (24, 120)
    cl.enqueue("ReadBufferRect", buffer, 1, corner, zero, region, *pitches, 0, 0, part)
    assert np.array_equal(part, cube[1:3, 2:5, 1:3])
    # These two boxes interleave, but share no byte.
    cl.enqueue("CopyBufferRect", buffer, buffer, corner, other, region, *pitches, *pitches)
    cl.enqueue("WriteBufferRect", buffer, 1, zero, zero, region, *pitches, 0, 0, part)
    cube[1:3, 1:4, 3:5] = part
    cube[:2, :3, :2] = part
    assert np.array_equal(cl.read(buffer), cube.ravel())
    touching = (buffer, buffer, corner, sizes(8, 0, 0), region, *pitches, *pitches)
    assert status_of(cl.enqueue, "CopyBufferRect", *touching) == COPY_OVERLAP
    huge = (buffer, 1, zero, zero, sizes(8, 2**62, 4), 8, 0, 0, 0, part)
    assert status_of(cl.enqueue, "ReadBufferRect", *huge) == INVALID_VALUE


def test_a_sub_buffer_keeps_its_buffer_alive(cl):
    host, freed = numbers(), []
    whole = cl.create("CreateBuffer", cl.context, USE_HOST_PTR, host.nbytes, host)
    part = cl.create("CreateSubBuffer", whole, 0, 0x1220, sizes(128, 16))
    # A callback may call the driver.
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(
        lambda _, number: freed.append((number, cl.raw("Finish", cl.queue)))
    )
    for number in (1, 2):
        cl.call("SetMemObjectDestructorCallback", whole, note, number)
    cl.call("ReleaseMemObject", whole)
    assert cl.raw("ReleaseMemObject", whole) == INVALID_MEM_OBJECT
    mapped = cl.create("EnqueueMapBuffer", cl.queue, part, 1, 2, 4, 4, 0, None, None)
    ctypes.c_int.from_address(mapped).value = -5
    cl.enqueue("UnmapMemObject", part, mapped)
    assert status_of(cl.enqueue, "UnmapMemObject", part, mapped) == INVALID_VALUE
    assert (list(cl.read(part)), host[33], freed) == ([32, -5, 34, 35], -5, [])
    cl.call("ReleaseMemObject", part)
    assert freed == [(2, 0), (1, 0)]


def test_two_buffers_share_an_array(cl, count):
    host, read_only = np.zeros(16, np.int32), 4
    buffers = [
        cl.create("CreateBuffer", cl.context, USE_HOST_PTR | flags, host.nbytes, host)
        for flags in (read_only, 0)
    ]
    cl.set_arguments(count, buffers[1], np.int32(0))
    cl.launch(count, [16])
    assert list(cl.read(buffers[0])) == list(range(16))
    for buffer in buffers:
        cl.call("ReleaseMemObject", buffer)


def test_pages_that_the_host_cannot_write(cl, count, capfd):
    page = mmap.PAGESIZE
    host = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for number, protection in (1, mmap.PROT_READ), (2, 0):
        start = ctypes.c_void_p(host.ctypes.data + number * page)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(page), protection) == 0
    arguments = ("CreateBuffer", cl.context, USE_HOST_PTR)
    assert status_of(cl.create, *arguments, 2 * page + 1, host) == INVALID_HOST_PTR
    whole = cl.create(*arguments, 2 * page, host)
    part = cl.create("CreateSubBuffer", whole, 0, 0x1220, sizes(page, 64))
    for call in [
        (cl.enqueue, "WriteBuffer", whole, 1, page, 4, numbers()),
        (cl.enqueue, "CopyBuffer", whole, part, 0, 0, 4),
        (cl.enqueue, "FillBuffer", part, numbers(), 4, 0, 4),
        (cl.create, "EnqueueMapBuffer", cl.queue, part, 1, 2, 0, 4, 0, None, None),
    ]:
        assert status_of(*call) == INVALID_OPERATION
        assert "is read-only" in capfd.readouterr().err
    cl.set_arguments(count, part, np.int32(1))
    assert status_of(cl.launch, count, [16]) == -5
    assert "read-only buffer" in capfd.readouterr().err
    assert not cl.read(whole).any()
    cl.call("ReleaseMemObject", part)
    cl.call("ReleaseMemObject", whole)

    writable = cl.create(*arguments, page, host)
    cl.enqueue("FillBuffer", writable, np.uint8([7]), 1, 0, page)
    assert host[page - 1] == 7
    cl.call("ReleaseMemObject", writable)


def test_bad_buffers_and_commands(cl):
    host, buffer = numbers(), cl.buffer(numbers())
    hidden = cl.create("CreateBuffer", cl.context, 1 << 9, 256, None)
    foreign = cl.create("CreateBuffer", cl.new_context(), 0, 256, None)
    for expected, *call in [
        (INVALID_BUFFER_SIZE, cl.create, "CreateBuffer", cl.context, 0, 0, None),
        (INVALID_BUFFER_SIZE, cl.create, "CreateBuffer", cl.context, 0, 2**40, None),
        (INVALID_HOST_PTR, cl.create, "CreateBuffer", cl.context, USE_HOST_PTR, 4, None),
        (INVALID_VALUE, cl.create, "CreateBuffer", cl.context, 2 | 4, 4, None),
        (INVALID_CONTEXT, cl.create, "CreateBuffer", cl.queue, 0, 4, None),
        (MISALIGNED, cl.create, "CreateSubBuffer", buffer, 0, 0x1220, sizes(4, 4)),
        (INVALID_VALUE, cl.create, "CreateSubBuffer", buffer, 0, 0x1220, sizes(128, 2**64 - 64)),
        (INVALID_VALUE, cl.enqueue, "ReadBuffer", buffer, 1, 4, 256, host),
        (INVALID_VALUE, cl.enqueue, "ReadBuffer", buffer, 1, 2**64 - 4, 8, host),
        (INVALID_VALUE, cl.enqueue, "WriteBuffer", buffer, 1, 0, 4, None),
        (INVALID_MEM_OBJECT, cl.enqueue, "ReadBuffer", 0x1234, 1, 0, 4, host),
        (INVALID_OPERATION, cl.enqueue, "ReadBuffer", hidden, 1, 0, 4, host),
        (INVALID_CONTEXT, cl.enqueue, "ReadBuffer", foreign, 1, 0, 4, host),
        (COPY_OVERLAP, cl.enqueue, "CopyBuffer", buffer, buffer, 0, 4, 8),
        (INVALID_VALUE, cl.enqueue, "FillBuffer", buffer, host, 3, 0, 6),
        (INVALID_VALUE, cl.enqueue, "FillBuffer", buffer, host, 4, 2, 4),
    ]:
        assert status_of(*call) == expected, call[1:]
    assert np.array_equal(cl.read(buffer), host)


@pytest.mark.parametrize(
    ("kind", "code"), [("Host", 0x4197), ("Device", 0x4198), ("Shared", 0x4199)]
)
def test_unified_shared_memory(cl, count, kind, code):
    device = [cl.device] * (kind != "Host")
    start = cl.create(f"{kind}MemAllocINTEL", cl.context, *device, None, 256, 2**16)
    assert start % 2**16 == 0
    described = [
        cl.number("GetMemAllocInfoINTEL", cl.context, start + 255, query)
        for query in (0x419A, 0x419B, 0x419C)
    ]
    assert described == [code, start, 256]
    cl.enqueue("MemFillINTEL", start, np.int32([-1]), 4, 256)
    cl.set_arguments(count, 0, np.int32(3))
    cl.call("SetKernelArgMemPointerINTEL", count, 0, start + 64)
    cl.launch(count, [16])
    result = numbers()
    cl.enqueue("MemcpyINTEL", 1, result, start, 256)
    assert list(result) == [-1] * 16 + list(range(3, 19)) + [-1] * 32

    assert status_of(cl.enqueue, "MemcpyINTEL", 1, start + 4, result, 256) == INVALID_VALUE
    assert status_of(cl.enqueue, "MemcpyINTEL", 1, start + 4, start, 8) == COPY_OVERLAP
    assert cl.raw("MemFreeINTEL", cl.context, start + 4) == INVALID_VALUE
    assert cl.raw("MemBlockingFreeINTEL", cl.context, start) == 0
    assert cl.raw("MemFreeINTEL", cl.context, start) == INVALID_VALUE
    assert cl.number("GetMemAllocInfoINTEL", cl.context, start, 0x419A) == 0x4196
    assert status_of(cl.launch, count, [16]) == -5


@pytest.mark.peak_memory
def test_a_buffer_costs_no_memory_until_it_is_used(cl):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident()
    large = cl.create("CreateBuffer", cl.context, 0, 2**30, None)
    small = [cl.buffer(numbers()) for _ in range(500)]
    assert resident() - before < 2**22 + 500 * os.sysconf("SC_PAGE_SIZE")
    for buffer in (large, *small):
        cl.call("ReleaseMemObject", buffer)
