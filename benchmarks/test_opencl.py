"""The OpenCL kernels beside cuBLAS (through PyTorch) and CLBlast, on an NVIDIA GPU.

    python -m pytest benchmarks/test_opencl.py -q

Data is random and stays on the device. Each time is a median, from the device's own events, with
launches queued behind other work so that the host's time is not measured. Only `test_wall_clock`
times whole calls, by the host's clock. Every result is compared with the emulator's. CLBlast is
left out unless libclblast.so.1 can be loaded.
"""

import ctypes
import itertools
import math
import statistics
import time
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import emugpu
from emugpu.api.host import emulator_runner
from emugpu.backends.opencl.binding import described_placements
from emugpu.backends.opencl.hardware import choose_device, identify
from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import own_session
from emugpu.planning.opencl.kernels import with_kernel
from emugpu.planning.tiling import with_launches
from emugpu.tools.performance.bench import Bench

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

REPEATS = 7
CALLS = 300  # in one repeat by the wall clock

# (batch, M, K, N)
LAYERS = {
    "bert_qkv": (1, 4096, 768, 2304),
    "bert_up": (1, 512, 768, 3072),
    "bert_down": (1, 512, 3072, 768),
    "attention_scores": (96, 512, 64, 512),
    "attention_values": (96, 512, 512, 64),
    "llama_up": (1, 2048, 4096, 11008),
    "llama_prompt": (1, 128, 4096, 4096),
    "llama_decode_16": (1, 16, 4096, 4096),
    "llama_decode_1": (1, 1, 4096, 4096),
    "resnet_early": (1, 3136, 576, 64),
    "resnet_late": (1, 1568, 4608, 512),
    "classifier": (1, 64, 2048, 1000),
    "text_encoder": (1, 77, 2048, 512),
    "odd_1k": (1, 1023, 1027, 1025),
    "odd_2k": (1, 2047, 2051, 2049),
    "odd_oblong": (1, 3001, 1501, 777),
}
# Squares that are no multiple of a tile. The rows of 1500 are not 16-byte aligned.
ODD_SIDES = [1000, 1500, 2000, 3000, 5000]
# (K, N) of the linear layers of Llama 3 8B and 70B
DECODING = [(4096, 4096), (4096, 14336), (14336, 4096), (8192, 8192), (8192, 28672), (28672, 8192)]
COLD_BYTES = 2**28  # more than any GPU's cache holds
TRANSPOSES = ["NN", "NT", "TN", "TT"]  # of src, then weights


def cube(side):
    return 1, side, side, side


@pytest.fixture(scope="module")
def bench():
    return Bench(own_session(choose_device("opencl:nvidia")))


@pytest.fixture
def compare(bench, record_ratio):
    def run(group, sizes, dtype="f32", layout="NN", device=None, **options):
        batch, m, k, n = sizes
        tags = [{"N": "abc", "T": "acb"}[letter] for letter in layout]
        src = emugpu.TensorDesc((batch, m, k), dtype, tag=tags[0])
        weights = emugpu.TensorDesc((batch, k, n), dtype, tag=tags[1])
        device = device or identify(bench.session.device)
        options |= {"dtype": "bf16"} if dtype.startswith("f8") else {}
        plan = emugpu.plan(src, weights, device=device, backend="opencl:nvidia", **options)
        seconds, arrays = bench.seconds(plan, REPEATS), bench.arrays(plan)
        assert_has_the_emulators_bits(plan, arrays)

        group = f"{bench.session.dialect.name}, {group}"
        rate = f"{2e-12 * math.prod(sizes) / seconds:.1f} Top/s"
        record_ratio(f"{group}, beside cuBLAS", rate, seconds, cublas_seconds(arrays, **options))
        if dtype == "f32" and not options and (peer := clblast_seconds(bench, plan)):
            record_ratio(f"{group}, beside CLBlast", rate, seconds, peer)

    return run


@pytest.fixture
def record_ratio(request):
    """Adds a row to the table of ratios that ends the run."""
    ratios = request.config.pluginmanager.get_plugin(
        str(request.path.with_name("conftest.py"))
    ).ratios
    return lambda group, rate, *times: ratios[group].append((f"{request.node.name} {rate}", *times))


def assert_has_the_emulators_bits(plan, arrays):
    """Compares all the rows, or only the first ones if the problem is large."""
    rows = slice(1 + 2**32 // (plan.gemm.batch * plan.gemm.m * plan.gemm.k))
    src, dst = arrays["src"][:, rows], arrays["dst"][:, rows]
    descs = {
        "src": emugpu.TensorDesc(src.shape, src.dtype),
        "dst": emugpu.TensorDesc(dst.shape, dst.dtype),
    }
    fewer = with_launches(replace(plan, problem=replace(plan.problem, **descs)))
    expected = emulator_runner(fewer, check=False)(
        {**arrays, "src": src, "dst": np.empty_like(dst)}
    )
    assert dst.tobytes() == expected.tobytes()


def on_the_gpu(array):
    if torch.is_tensor(array):
        return array
    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).cuda()
    return bits.view(getattr(torch, array.dtype.name)).squeeze(0)


def cublas_seconds(arrays, fpmath=None, accumulate=None, dtype=None, cold=False):
    """If `cold`, each call has weights that are not in the cache."""
    torch.backends.cuda.matmul.allow_tf32 = fpmath == "tf32"
    src, weights = on_the_gpu(arrays["src"]), on_the_gpu(arrays["weights"])
    multiply = torch._int_mm if src.dtype == torch.int8 else torch.matmul
    if src.dtype == torch.float8_e4m3fn:
        one = torch.ones((), device="cuda")
        scales = {"scale_a": one, "scale_b": one, "use_fast_accum": accumulate == "relaxed"}
        multiply = partial(torch._scaled_mm, **scales, out_dtype=torch.bfloat16)
    out = multiply(src, weights)
    copies = [weights.clone() for _ in range(1 + cold * COLD_BYTES // weights.nbytes)]
    marks = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(REPEATS + 1)]
    torch.cuda._sleep(4_000_000)
    for (start, end), copy in zip(marks, itertools.cycle(copies)):
        start.record()
        multiply(src, copy, out=out)
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in marks[1:]) / 1e3


def clblast_seconds(bench, plan):
    """Markers bracket the call, since CLBlast's own event covers only its last kernel."""
    try:
        library = ctypes.CDLL("libclblast.so.1")
    except OSError:
        return None
    session, gemm, buffers = bench.session, plan.gemm, bench.buffers(plan)
    size, queue = ctypes.c_size_t, ctypes.c_void_p(session.queue.int_ptr)
    column_major, transposes = 102, [111 + gemm.transa, 111 + gemm.transb]

    def matrix(name, pitch, stride):
        place = [ctypes.c_void_p(buffers[name].int_ptr), size(0), size(pitch)]
        return place + [size(stride)] * (gemm.batch > 1)

    ldb = max(gemm.ldb, gemm.n if gemm.transb else gemm.k)  # a single row may have any pitch
    arguments = [column_major, *transposes, size(gemm.m), size(gemm.n), size(gemm.k)]
    arguments += [ctypes.c_float(1), *matrix("weights", gemm.lda, gemm.stride_a())]
    arguments += [*matrix("src", ldb, gemm.stride_b()), ctypes.c_float(0)]
    arguments += matrix("dst", gemm.ldc, gemm.stride_c()) + [size(gemm.batch)] * (gemm.batch > 1)
    multiply = library.CLBlastSgemmStridedBatched if gemm.batch > 1 else library.CLBlastSgemm
    samples = []
    for _ in range(REPEATS + 1):
        bench.delay(20)
        start = session.cl.enqueue_marker(session.queue)
        assert multiply(*arguments, ctypes.byref(queue), None) == 0
        end = session.cl.enqueue_marker(session.queue)
        end.wait()
        samples.append((end.profile.end - start.profile.end) * 1e-9)
    return statistics.median(samples[1:])


@pytest.mark.parametrize("side", [4096, 8192])
def test_f32_square(compare, side):
    compare("f32 square", cube(side))


@pytest.mark.parametrize("layout", TRANSPOSES)
@pytest.mark.parametrize("layer", LAYERS)
def test_f32_layer(compare, layer, layout):
    compare("f32 layers and odd sizes", LAYERS[layer], layout=layout)


def test_f32_in_four_k_blocks(compare):
    compare("f32 with the default device's k blocks", cube(4096), device="iris-xe-96")


def test_f16(compare):
    """cuBLAS uses the tensor cores here, whose bits differ. The rate is the figure to read."""
    compare("exact f16", cube(4096), "f16")


@pytest.mark.parametrize("layout", ["NT", "NN"])
def test_int8(compare, layout):
    """NT is the layout for which cuBLAS has its fast kernels."""
    compare(f"int8 {layout}", cube(4096), "s8", layout)


@pytest.mark.parametrize("side", [4096, 8192])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_tensor_square(compare, dtype, side):
    compare("tensor cores, squares", cube(side), dtype, "NT", "h100")


@pytest.mark.parametrize("layout", ["NT", "NN"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("layer", LAYERS)
def test_tensor_layer(compare, layer, dtype, layout):
    kind = "odd sizes" if layer.startswith("odd") else "layers"
    compare(f"tensor cores, {kind}", LAYERS[layer], dtype, layout, "h100")


@pytest.mark.parametrize("layout", ["NT", "NN"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("side", ODD_SIDES)
def test_tensor_odd_square(compare, side, dtype, layout):
    compare("tensor cores, odd squares", cube(side), dtype, layout, "h100")


def test_tensor_tf32(compare):
    compare("tensor cores, tf32", cube(4096), "f32", "NT", "h100", fpmath="tf32")


@pytest.mark.parametrize("accumulate", ["strict", "relaxed"])
def test_tensor_fp8(compare, accumulate):
    compare("tensor cores, fp8", cube(4096), "f8_e4m3", "NT", "h100", accumulate=accumulate)


def test_tensor_without_the_patch(bench, compare, monkeypatch):
    monkeypatch.setattr(
        bench.session, "dialect", replace(bench.session.dialect, takes_patches=False)
    )
    compare("tensor cores, mma.sync", cube(4096), "f16", "NT", "h100")


@pytest.mark.parametrize("device", ["a100", "arc-b580"])
def test_another_gpus_unit(compare, device):
    compare("another GPU's f16 bits", cube(4096), "f16", "NT", device)


@pytest.mark.parametrize("tag", ["acb", "abc"])
@pytest.mark.parametrize(("k", "n"), DECODING)
@pytest.mark.parametrize("m", [1, 16])
def test_int4_decoding(bench, record_ratio, m, k, n, tag):
    """Beside cuBLAS's f16. As in a model, both sides find their weights in memory, not in cache."""
    groups = [{"weights": emugpu.TensorDesc((1, k // 128, n), x, tag=tag)} for x in ("f16", "u4")]
    operands = emugpu.TensorDesc((1, m, k), "f16"), emugpu.TensorDesc((1, k, n), "u4", tag=tag)
    options = {"device": "h100", "backend": "opencl:nvidia", "dtype": "f16"}
    plan = emugpu.plan(*operands, scales=groups[0], zero_points=groups[1], **options)
    session, buffers = bench.session, bench.buffers(plan)
    program = Program(session, with_kernel(plan, session.dialect), described_placements(plan))
    stored = [name for name in buffers if name.startswith("weights")]
    copies = []
    for _ in range(1 + COLD_BYTES // (k * n // 2)):
        copies.append({name: session.allocate(buffers[name].size, name) for name in stored})
        for name, copy in copies[-1].items():
            session.cl.enqueue_copy(session.queue, copy, buffers[name])
    program.enqueue(session.queue, buffers.values()).last.wait()
    bench.delay(20)
    taken = itertools.islice(itertools.cycle(copies), REPEATS + 1)
    calls = [program.enqueue(session.queue, (buffers | copy).values()) for copy in taken]
    seconds, arrays = statistics.median(call.seconds for call in calls[1:]), bench.arrays(plan)
    assert_has_the_emulators_bits(plan, arrays)

    peer = {"src": arrays["src"], "weights": torch.randn(n, k, device="cuda").half().T}
    group = f"{session.dialect.name}, f16 by u4 with M = {m}, beside cuBLAS's f16"
    record_ratio(
        group, f"{k * n / 2e9 / seconds:.0f} GB/s", seconds, cublas_seconds(peer, cold=True)
    )


def wall_seconds(call, finish, waits):
    """The time of one call among many. With `waits`, each is finished before the next."""
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
        if waits:
            finish()
    finish()
    return (time.perf_counter() - start) / CALLS


@pytest.mark.parametrize("waits", [False, True], ids=["queued", "awaited"])
@pytest.mark.parametrize("result", ["out", "pooled", "allocated"])
@pytest.mark.parametrize("side", [1024, 4096])
def test_wall_clock(bench, record_ratio, side, result, waits):
    """The result is `out`, or new from a memory pool, as PyTorch's is, or new from the driver.

    This test is last, since it leaves the GPU hot and its clock low.
    """
    cl, rng = bench.session.cl, np.random.default_rng(0)
    queue = cl.CommandQueue(bench.session.context)
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)) if result == "pooled" else None
    arrays = rng.normal(size=(3, side, side)).astype(ml_dtypes.bfloat16)
    a, b, c = (cl.array.to_device(queue, x, allocator=pool) for x in arrays)
    x, y, z = map(on_the_gpu, arrays)
    ours = partial(emugpu.matmul, a, b, out=c if result == "out" else None, device="h100")
    peer = partial(torch.matmul, x, y, out=z if result == "out" else None)
    turns = [
        (wall_seconds(ours, queue.finish, waits), wall_seconds(peer, torch.cuda.synchronize, waits))
        for _ in range(REPEATS + 1)
    ]
    assert ours().get().tobytes() == emugpu.matmul(*arrays[:2], device="h100").tobytes()
    group = f"{bench.session.dialect.name}, bf16 by the wall clock, beside PyTorch"
    record_ratio(group, "", *np.median(turns[1:], axis=0))
