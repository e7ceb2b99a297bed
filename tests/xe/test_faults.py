"""A kernel that goes wrong is reported, and harms nothing."""

import mmap
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.assembler import END, hdc, kernel, lsc, program, zebin
from xe.encoder import assemble
from xe.harness import ISAS, addresses, device, everywhere, load, registers, run
from xe.programs import FIRST
from xe.test_lsc import block_payload

from emugpu import CheckFailed, InvalidProblem, Unsupported
from emugpu.xe.executor import Program
from emugpu.xe.image import build_image


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("threads", [1, 5])
def test_a_write_outside_names_the_kernel_instruction_group_and_buffer(isa, threads):
    text = f"""
        (W) mul (1) r20:ud r0.1:ud 4:uw
        (W) add (1) r21:uq r20:ud %victim
        (W) send.ugm (1) null r21 r0:1 0 {lsc("store")}
    """
    loaded = load("xe2", zebin("xe2", "overrun", text, ["int* other", "int* victim"]))
    whole = np.full(64, 7, "u4")
    with pytest.raises(CheckFailed) as caught:
        loaded.run("overrun", [30], [1], [np.zeros(4), whole[:23]], threads=threads, isa=isa)
    for part in "overrun", f"{FIRST + 32:#x}", "(23, 0, 0)", "victim":
        assert part in str(caught.value)
    assert (whole[23:] == 7).all()


WRITES = {
    "a scatter across the end": (lsc("store"), 61),
    "a scatter before the start": (lsc("store"), -1),
    "a block": (lsc("store", count=8, block=True), 40),
    "an atomic": (lsc("iadd"), 64),
}


@everywhere
@pytest.mark.parametrize("name", WRITES)
def test_no_kind_of_write_lands_outside(arch, name):
    whole, (desc, offset) = np.zeros(192, "u1"), WRITES[name]
    inputs = {"a": addresses(whole, [64 + offset]), "b": np.full(64, 255, "u1")}
    with pytest.raises(CheckFailed):
        run(
            arch,
            f"(W) send.ugm (1) null @a @b:1 0 {desc}",
            inputs,
            buffers={"int* x": whole[64:128]},
        )
    assert not whole[:64].any()
    assert not whole[128:].any()


def test_a_2d_surface_that_is_larger_than_its_buffer_cannot_be_written_beyond_it():
    whole = np.zeros((8, 16), "u4")
    inputs = {"a": block_payload(whole, 0, 0, 8, 8), "b": np.ones(64, "u4")}
    text = f"(W) send.ugm (1) null @a @b:4 0 {lsc('store_block2d')}"
    with pytest.raises(CheckFailed):
        run("xe2", text, inputs, buffers={"int* x": whole[:5]})
    assert not whole[5:].any()


@everywhere
def test_reads_outside_give_ones_and_prefetches_nothing(arch):
    whole = np.zeros(256, "u1")
    where = addresses(whole, [64, 126, 128, 62])
    where = np.array([*where, 0, 2**63, 2**64 - 2, where[0]], "u8")
    gather = {"address_registers": registers(arch, 64)}
    text = f"""
        send.ugm (8) @b @a null:0 0 {lsc("load", returned=1, **gather)}
        send.ugm (8) null @a null:0 0 {lsc("load", **gather)}
        (W) send.ugm (1) @c @a null:0 0 {lsc("load", count=32, block=True, returned=4)}
    """
    slots = run(arch, text, {"a": where}, buffers={"int* x": whole[64:128]})
    ones = 0xFFFFFFFF
    assert slots("b", "ud", 8).tolist() == [[0, 0xFFFF0000, ones, 0xFFFF, ones, ones, ones, 0]]
    assert_array_equal(slots("c", "ub", 128)[0], [0] * 64 + [255] * 64)


def _with_code(arch, code):
    entry, declared, _ = kernel(arch, "k", "")
    return load(arch, program(arch, [(entry, declared, code)]))


@everywhere
def test_an_unknown_instruction_fails_when_it_is_reached_and_shows_its_bits(arch):
    bad, end = (
        np.uint32([0x0123457F, 0x89ABCDEF, 0x11223344, 0x55667788]).tobytes(),
        assemble(arch, END),
    )
    _with_code(arch, assemble(arch, "(W) jmpi 32") + bad + end + bad).run("k", [1], [1], [])
    with pytest.raises(Unsupported) as caught:
        _with_code(arch, bad + end).run("k", [1], [1], [])
    assert bad.hex() in str(caught.value)


@pytest.mark.parametrize(
    ("unit", "desc"),
    [("smpl", 0x02120001), ("ugm", 0x0210059D), ("dc0", hdc(15, 0, 1)), ("gtwy", 0x02000007)],
)
def test_an_unknown_message_shows_its_descriptor(unit, desc):
    with pytest.raises(Unsupported, match=f"(?i){desc:x}"):
        run("xe_hpg", f"(W) send.{unit} (1) @a @b null:0 0 {desc}")


@pytest.mark.parametrize(
    "text",
    [
        "(W) jmpi 8",
        "(W) jmpi -4096",
        "(W) jmpi 4096",
        "(W) mov (1) r2:d 99999:d\n(W) jmpi r2.0",
        "nop",
    ],
)
def test_leaving_the_code_is_an_error(text):
    with pytest.raises((CheckFailed, Unsupported)):
        _with_code("xe2", assemble("xe2", text)).run("k", [1], [1], [])


@pytest.mark.parametrize("size", [0, 100, 224, -8])
def test_a_truncated_image_is_refused(size):
    with pytest.raises(InvalidProblem):
        Program(build_image(zebin("xe2", "k", ""), device("xe2"))[:size])


INTERRUPTED = """
import os, signal, sys, threading
from emugpu.xe.executor import Program
program = Program(sys.stdin.buffer.read())
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    program.run("k", [4], [1], [], threads=2)
except KeyboardInterrupt:
    program.run("short", [4], [1], [], threads=2)
    print("stopped")
"""


def test_ctrl_c_stops_an_endless_loop():
    endless = kernel("xe2", "k", "again:\n(W) add (1) r20:uq r20:uq 1:uw\n(W) jmpi again")
    image = build_image(program("xe2", [endless, kernel("xe2", "short", "")]), device("xe2"))
    command = [sys.executable, "-c", INTERRUPTED]
    done = subprocess.run(command, input=image, capture_output=True, timeout=120, check=False)
    assert done.stdout.strip() == b"stopped", done.stderr


def test_a_write_to_read_only_memory_fails():
    text = f"""
        (W) mov (1) r21:uq %out
        (W) send.ugm (1) null r21 r0:1 0 {lsc("store")}
    """
    loaded = load("xe2", zebin("xe2", "k", text, ["int* out"]))
    page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ)
    with pytest.raises(CheckFailed, match="a read-only buffer of 4096 bytes"):
        loaded.run("k", [1], [1], [np.frombuffer(page, "u4")])


@pytest.mark.parametrize(("space", "exdesc"), [("table", 7 << 24), ("bindless", 1 << 20)])
def test_a_surface_that_the_kernel_does_not_have_is_an_error(space, exdesc):
    desc = lsc("load", returned=1, address_bits=32, space=space)
    with pytest.raises(Unsupported, match=f"{desc:#010x}"):
        run("xe2", f"(W) mov (1) a0.2:ud {exdesc}:ud\nsend.ugm (16) @c @a null:0 a0.2 {desc}")


@pytest.mark.parametrize(
    ("unit", "space", "name"), [("slm", "flat", "local"), ("ugm", "scratch", "private")]
)
def test_a_write_beyond_local_or_private_memory_fails(unit, space, name):
    text = f"(W) send.{unit} (1) null @a @b:1 0 {lsc('store', address_bits=32, space=space)}"
    with pytest.raises(CheckFailed, match=f"offset 4096, outside its .* of {name} memory"):
        run("xe2", text, {"a": np.uint32([4096])}, slm=1024)
