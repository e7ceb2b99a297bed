"""The OpenCL kernels beside cuBLAS (through PyTorch, TF32 off) and CLBlast, on an NVIDIA GPU.

    python -m pytest benchmarks/test_opencl.py -q

Data is random and stays on the device. Each time is a median by the device's own events, with the
launches queued behind other work so that Python's pace is no part of it. Every result of ours is
compared with the emulator's. CLBlast is left out unless libclblast.so.1 can be loaded.
"""

import ctypes
import math
import statistics

import numpy as np
import pytest

import emugpu
from emugpu.backends.opencl.hardware import choose_device, identify
from emugpu.backends.opencl.session import own_session
from emugpu.backends.opencl.timing import Bench

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

REPEATS = 7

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
    "odd_1k": (1, 1023, 1027, 1025),
    "odd_2k": (1, 2047, 2051, 2049),
    "odd_oblong": (1, 3001, 1501, 777),
}
TRANSPOSES = ["NN", "NT", "TN", "TT"]  # of src, then weights


def cube(side):
    return 1, side, side, side


@pytest.fixture(scope="module")
def bench():
    torch.backends.cuda.matmul.allow_tf32 = False
    return Bench(own_session(choose_device("opencl:nvidia")))


@pytest.fixture
def compare(bench, record_ratio):
    def run(group, sizes, dtype="f32", layout="NN", device=None):
        batch, m, k, n = sizes
        tags = [{"N": "abc", "T": "acb"}[letter] for letter in layout]
        src = emugpu.TensorDesc((batch, m, k), dtype, tag=tags[0])
        weights = emugpu.TensorDesc((batch, k, n), dtype, tag=tags[1])
        device = device or identify(bench.session.device)
        plan = emugpu.plan(src, weights, device=device, backend="opencl:nvidia")
        seconds, arrays = bench.seconds(plan, REPEATS), bench.arrays(plan)

        rows = slice(None, None, 1 + math.prod(sizes) // 2**33)
        same_blocks = emugpu.Strategy(block_k=plan.strategy.block_k)
        expected = emugpu.matmul(arrays["src"][:, rows], arrays["weights"], strategy=same_blocks)
        assert np.array_equal(arrays["dst"][:, rows], expected)

        group = f"{bench.session.dialect.name}, {group}"
        rate = f"{2e-12 * math.prod(sizes) / seconds:.1f} Top/s"
        record_ratio(f"{group}, beside cuBLAS", rate, seconds, cublas_seconds(arrays))
        if dtype == "f32" and (peer := clblast_seconds(bench, plan)):
            record_ratio(f"{group}, beside CLBlast", rate, seconds, peer)

    return run


@pytest.fixture
def record_ratio(request):
    """Adds a row to the table of ratios that ends the run."""
    ratios = request.config.pluginmanager.get_plugin(
        str(request.path.with_name("conftest.py"))
    ).ratios
    return lambda group, rate, *times: ratios[group].append((f"{request.node.name} {rate}", *times))


def cublas_seconds(arrays):
    src, weights = (torch.from_numpy(arrays[name]).cuda().squeeze(0) for name in ("src", "weights"))
    multiply = torch._int_mm if src.dtype == torch.int8 else torch.matmul
    out = multiply(src, weights)
    marks = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(REPEATS + 1)]
    torch.cuda._sleep(4_000_000)
    for start, end in marks:
        start.record()
        multiply(src, weights, out=out)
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
