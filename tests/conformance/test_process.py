"""Living in someone else's process: signals, threads, fork, memory and floating-point modes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from conformance.arrays import F16, F32, S8, random
from oracle import assert_same_bits

import emugpu

PREAMBLE = """
import os, signal, threading, time
import numpy as np
from ml_dtypes import bfloat16
import emugpu

def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)

def endless(*shape, dtype="f4"):
    return np.broadcast_to(np.ones((), dtype), shape)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or uses glibc")


def in_a_new_process(script, threads=2):
    finished = subprocess.run(
        [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)],
        env=os.environ | {"EMUGPU_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


LONG_RUNS = {
    "square": "endless(4000, 10**6), endless(10**6, 4000)",
    "one f16 chain": "endless(2**30, dtype='f2'), endless(2**30, dtype='f2'), impl='ref_gemm'",
    "one integer chain": "endless(64, 2**30, dtype='i1'), endless(2**30, 64, dtype='i1')",
    "split k": "endless(16, 2**28, dtype='f2'), endless(2**28, 16, dtype='f2'), device='h100'",
    "many batches": "endless(10**7, 1, 9999), endless(10**7, 9999, 1)",
    "checked": "endless(500, 10**5), endless(10**5, 500), check=True",
}


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_run_and_the_next_call_works(threads):
    """The allowance is in CPU time, which a busy machine does not stretch."""
    script = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        global sent
        sent = time.process_time()
        os.kill(os.getpid(), signal.SIGINT)

    for name, arguments in {LONG_RUNS!r}.items():
        run = eval(f"lambda: emugpu.matmul({{arguments}})")
        threading.Timer(0.15, interrupt).start()
        try:
            run()
            raise AssertionError(f"{{name}} ended by itself")
        except KeyboardInterrupt:
            assert time.process_time() - sent < {threads}, name
        stopped = time.process_time()
        time.sleep(0.05)
        assert time.process_time() - stopped < 0.02, f"{{name}} is still running"
        assert (emugpu.matmul(ones(300, 300), ones(300, 300)) == 300).all()
    """
    in_a_new_process(script, threads)


def test_calls_from_several_python_threads(rng):
    calls = [
        (random(rng, (size, 150), dtype), random(rng, (150, size), dtype))
        for size in (3, 40, 330)
        for dtype in (F32, F16, S8)
    ]
    expected = [emugpu.matmul(*pair) for pair in calls]
    with threadpoolctl.threadpool_limits(3, user_api="emugpu"), ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda pair: emugpu.matmul(*pair), calls * 8))
    for got, wanted in zip(results, expected * 8, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("threads", [2, 9])
def test_no_patch_is_lost_whether_the_workers_spin_or_sleep(threads):
    script = """
    src, weights = ones(1, 512), ones(2000, 512).T
    for call in range(1500):
        src[0, 0] = call
        assert (emugpu.matmul(src, weights) == 511 + call).all()
        time.sleep(call % 5 * 70e-6)
    """
    in_a_new_process(script, threads)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_calls_after_fork_even_while_another_thread_is_multiplying():
    in_a_new_process("""
    def multiply():
        return (emugpu.matmul(ones(500, 500), ones(500, 500)) == 500).all()

    def keep_busy():
        while not done.is_set():
            multiply()

    assert multiply()
    done = threading.Event()
    busy = threading.Thread(target=keep_busy)
    statuses = []
    for attempt in range(6):
        if attempt == 1:
            busy.start()
        child = os.fork()
        if child == 0:
            signal.alarm(20)
            os._exit(0 if multiply() else 1)
        statuses.append(os.waitpid(child, 0)[1])
    done.set()
    busy.join()
    assert statuses == [0] * 6 and multiply(), statuses
    """)


def test_threadpoolctl_sees_and_restores_the_limit():
    def limit():
        (pool,) = (p for p in threadpoolctl.threadpool_info() if p["user_api"] == "emugpu")
        return pool["num_threads"]

    emugpu.matmul(np.ones((1, 1), F32), np.ones((1, 1), F32))
    before = limit()
    with threadpoolctl.threadpool_limits(before + 3):
        assert limit() == before + 3
    assert limit() == before


def test_one_thread_means_the_calling_thread():
    script = """
    pair = ones(1200, 1200), ones(1200, 1200)
    time.sleep(0.3)  # NumPy's own threads spin for a while after they start.
    start = time.process_time(), time.thread_time()
    emugpu.matmul(*pair)
    assert time.thread_time() - start[1] > 0.8 * (time.process_time() - start[0])
    """
    in_a_new_process(script, threads=1)


# Each has an operand that would take over 64 MB if it were copied, widened or broadcast.
BULKY_CALLS = [
    "src=ones(6000, 4000), weights=ones(4000, 24), out=ones(6000, 24)",
    "src=ones(24, 4000), weights=ones(6000, 4000).T, out=ones(24, 6000)",
    "src=ones(5000, 8), weights=ones(8, 5000), out=ones(5000, 5000).T, post_ops=[emugpu.Sum()]",
    "src=ones(5000, 8, dtype='f2'), weights=ones(8, 5000, dtype='f2'), "
    "out=ones(5000, 5000, dtype='f2')",
    "src=ones(24, 4000, dtype=bfloat16), weights=ones(4000, 6000, dtype=bfloat16)",
    "src=ones(24, 10**6, dtype='u1'), weights=ones(10**6, 24, dtype='i1'), scales={'src': 0.5}",
    "src=ones(24, 2 * 10**6, dtype='u1'), weights=ones(2 * 10**6, 24, dtype='i1')",
    "src=ones(6000, 4000, dtype='>f4')[::-1], weights=ones(4000, 24)",
    "src=ones(6000, 8000)[:, ::2], weights=ones(4000, 24)",
    "src=ones(400, 2, 300), weights=endless(400, 300, 300)",
    "src=ones(2 * 10**6, 1, 1), weights=ones(1, 1), out=ones(2 * 10**6, 1, 1)",
    "src=ones(5000, 8), weights=ones(8, 5000), out=ones(5000, 5000, dtype='>f4')",
    "src=ones(5000, 8), weights=ones(8, 5000), out=ones(5000, 5000, dtype='i1'), bias=ones(5000), "
    "post_ops=[emugpu.Binary('add', ones(5000, 5000, dtype='u1'))], dropout=emugpu.Dropout(0.5, 1)",
    "src=ones(5000, 8), weights=ones(8, 5000), out=ones(5000, 5000), "
    "bias=endless(5000, 5000, dtype='f8')",
]


INT4_CALLS = [
    f"src=ones({rows}, 4096, dtype='f2'), out=ones({rows}, 14336, dtype='f2'), device={device!r}, "
    "weights=emugpu.Packed(ones(14336, 2048, dtype='u1'), "
    "emugpu.TensorDesc((14336, 4096), 'u4')).T, "
    "scales={'weights': ones(32, 14336, dtype='f2')}"
    for rows, device in ((1, "uhd-630"), (200, "uhd-630"), (8, "h100"))
]


@on_linux
@pytest.mark.peak_memory
@pytest.mark.parametrize(("calls", "limit"), [(BULKY_CALLS, 64), (INT4_CALLS, 16)])
def test_megabytes_beyond_the_operands(calls, limit):
    in_a_new_process(f"""
    def megabytes(field):
        line = next(line for line in open("/proc/self/status") if line.startswith(field))
        return int(line.split()[1]) / 1024

    def growth(arguments):
        call = eval(f"dict({{arguments}})")
        before = megabytes("VmRSS")
        emugpu.matmul(**call)
        return megabytes("VmHWM") - before

    emugpu.matmul(ones(1, 1), ones(1, 1))
    for arguments in {calls!r}:
        # A child starts with a high-water mark of its own.
        if os.fork() == 0:
            grown = growth(arguments)
            assert grown < {limit}, f"{{grown:.0f}} MB for {{arguments}}"
            os._exit(0)
        assert os.wait()[1] == 0
    """)


@on_linux
@pytest.mark.needs_hardware
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="sets MXCSR")
def test_the_callers_floating_point_mode_is_ignored_and_restored():
    in_a_new_process("""
    import ctypes

    rng = np.random.default_rng(0)
    pair = [rng.standard_normal((300, 300), "f4") * np.float32(1e-20) for _ in range(2)]
    small = pair[0][:5, :9], pair[1][:9, :7]
    os.environ["EMUGPU_NUM_THREADS"] = "1"
    expected = [emugpu.matmul(*operands).tobytes() for operands in (pair, small, small)]
    os.environ["EMUGPU_NUM_THREADS"] = "2"

    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    flush_and_truncate = 0x8000 | 0x40 | 0x6000
    libm.fegetenv(state)
    state[7] |= flush_and_truncate
    libm.fesetenv(state)

    got = [emugpu.matmul(*pair), emugpu.matmul(*small), emugpu.matmul(*small, check=True)]
    assert [result.tobytes() for result in got] == expected
    libm.fegetenv(state)
    assert state[7] & flush_and_truncate == flush_and_truncate
    """)
