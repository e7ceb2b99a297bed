"""What cannot run is refused with its cause, and `out` stays as it was."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from conformance.arrays import F32

import emugpu
from emugpu import Eltwise, InvalidProblem, Strategy, Unsupported
from emugpu.backends.opencl import hardware, source

pytestmark = pytest.mark.opencl

ONES = np.ones((3, 3), F32)


def refused(error, message, src=ONES, weights=ONES, backend="opencl", **options):
    out = np.full((3, 3), 7, F32)
    with pytest.raises(error, match=message):
        emugpu.matmul(src, weights, out=out, backend=backend, **options)
    assert (out == 7).all()


class Reporting:
    """A device that reports other limits."""

    def __init__(self, device, **limits):
        self.__dict__.update(limits, _device=device)

    def __getattr__(self, name):
        return getattr(self._device, name)


def test_an_unknown_device_lists_those_found(session):
    for backend in ("opencl:99", "opencl:no such thing", "opencl:-1"):
        refused(InvalidProblem, "no OpenCL device matches.*found 0: ", backend=backend)


def test_a_device_by_index_or_name(session):
    name = session.device.name.strip()
    for backend in ("opencl:0", f"opencl:{name}", f"opencl:{name[1:].upper()}"):
        assert hardware.choose_device(backend) == session.device


def test_no_driver(session, monkeypatch):
    monkeypatch.setattr(session.cl, "get_platforms", list)
    monkeypatch.setattr(hardware, "found_devices", hardware.found_devices.__wrapped__)
    refused(Unsupported, r"no OpenCL driver.*pip install '\.\[pocl\]'", backend="opencl:any")


def test_a_pocl_that_does_not_know_the_cpu_is_passed_over(session, monkeypatch):
    too_old = Reporting(
        session.device,
        version="OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic",
        driver_version="3.0-rc2",
    )
    devices = [too_old]
    platform = SimpleNamespace(get_devices=lambda: devices)
    monkeypatch.setattr(session.cl, "get_platforms", lambda: [platform])
    monkeypatch.setattr(hardware, "found_devices", hardware.found_devices.__wrapped__)
    refused(Unsupported, "PoCL 3.0-rc2.*older than this CPU.*pocl-opencl-icd", backend="opencl:any")

    devices.append(session.device)
    assert hardware.choose_device("opencl") is session.device


def test_no_pyopencl():
    script = (
        "import sys; sys.modules['pyopencl'] = None\n"
        "from emugpu.cli.main import main\n"
        "try: main(['devices'])\n"
        "except SystemExit as exit: assert not exit.code\n"
        "main(['verify'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "iris-xe-96" in done.stdout
    assert "pip install '.[pocl]'" in done.stdout
    assert "pip install '.[pocl]'" in done.stderr


def test_missing_floating_point_features(pretend):
    pretend(exact_division=False)
    refused(Unsupported, "lacks correctly rounded division.*tanh", post_ops=[Eltwise("tanh")])
    pretend(lacks=("subnormal numbers",))
    refused(Unsupported, "lacks subnormal numbers")


def test_every_step_that_divides_asks_for_exact_division():
    """Follow the calls in the headers, from `/` and `sqrt` up to the steps."""
    text = re.sub(r"/\*.*?\*/", "", source._fixed_text(("elements",)), flags=re.S)
    text = re.sub(r"EMU_STEP\((\w+)\)", r"EMU_INLINE float \1()", text[: text.index("UNROLLED")])
    bodies = {re.search(r"(\w+)\(", part)[1]: part for part in text.split("EMU_INLINE ")[1:]}
    dividing = {name for name, body in bodies.items() if " / " in body} | {"emu_sqrt"}
    for _ in range(5):
        dividing |= {name for name in bodies if any(f"{f}(" in bodies[name] for f in dividing)}
    assert {name[5:] for name in dividing if name.startswith("step_")} == source._DIVIDING_STEPS


def test_limits_of_the_device(session, pretend, monkeypatch):
    pretend()
    real, strategy = session.device, Strategy(unroll_m=8, unroll_n=2, wg_m=4, wg_n=4, slm_a=True)
    monkeypatch.setattr(session, "device", Reporting(real, max_work_group_size=64))
    refused(Unsupported, "128 work-items per work-group, and .* is 64", strategy=strategy)
    monkeypatch.setattr(session, "device", Reporting(real, local_mem_size=1024))
    refused(Unsupported, "2048 bytes of local memory .* is 1024", strategy=strategy)
    monkeypatch.setattr(session, "device", Reporting(real, max_mem_alloc_size=1000))
    wide = np.ones((3, 100), F32)
    refused(Unsupported, "weights needs 1,200 bytes.*largest allocation.*1,000", wide, wide.T)


def test_a_work_group_with_too_many_outputs(session):
    strategy = Strategy(unroll_m=88, unroll_n=88, subgroup_size=1, wg_m=32, wg_n=8, fixed_wg=True)
    refused(
        Unsupported, "1982464 outputs per work-group", strategy=strategy, device="h100+onednn-2.3"
    )


def test_a_result_beyond_the_largest_allocation(session):
    column = np.broadcast_to(np.float32(1), (2**20, 1))
    with pytest.raises(Unsupported, match=r"the result needs .* largest allocation"):
        emugpu.matmul(column, column.T, backend="opencl")


def test_a_size_beyond_32_bits(session):
    src = np.broadcast_to(np.float32(1), (3, 2**31))
    refused(Unsupported, "K is 2,147,483,648", src, src.T, impl="ref_gemm")


def test_a_failed_build(pretend, monkeypatch):
    pretend()
    monkeypatch.setattr(source, "_fixed_text", lambda kernel: "not OpenCL")
    refused(Unsupported, "failed to build a kernel")


def test_after_a_fork(session, pretend, monkeypatch):
    pretend()
    parent = os.getpid()
    monkeypatch.setattr(os, "getpid", lambda: parent + 1)
    refused(Unsupported, "do not survive a fork")


def test_a_fork_after_merely_listing_devices(session):
    script = """
import os, signal, numpy as np, emugpu
a = np.ones((8, 8), np.float32)
emugpu.plan(a, a, backend="opencl")
if (child := os.fork()) == 0:
    signal.alarm(15)
    try:
        emugpu.matmul(a, a, backend="opencl")
    except emugpu.Unsupported as error:
        print(error, flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "do not survive a fork" in done.stdout
