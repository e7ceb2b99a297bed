"""Tensors on the virtual GPU: where they are, whose arithmetic they get, and how they move."""

import copy
import gc
import io
import itertools
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emugpu

torch = pytest.importorskip("torch")
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from emugpu.torch import emulate  # noqa: E402
from emugpu.torch._emulate import only_the_gpu  # noqa: E402

F, GPU, HOST = torch.nn.functional, torch.device("cuda", 0), torch.device("cpu")
TWO_DEVICES = "Expected all tensors to be on the same device.*cuda:0 and cpu"


def on_gpu(*shape):
    return torch.randn(*shape).cuda()


def in_default_device():
    with torch.device("cuda"):
        return torch.tensor([1.0]) + torch.nn.Linear(1, 1).weight


def of_default_type():
    with warnings.catch_warnings(action="ignore"):
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        x = torch.ones(2)
        torch.set_default_tensor_type(torch.FloatTensor)
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2).cuda(),
        lambda: torch.ones(2).cuda(0, non_blocking=True),
        lambda: torch.ones(2).to("cuda"),
        lambda: torch.ones(2).to(0),
        lambda: torch.ones(2).to(device="cuda:0", dtype=torch.half),
        lambda: torch.ones(2).to(on_gpu(1)),
        lambda: torch.ones(2).type_as(on_gpu(1)),
        lambda: torch.ones(2).type(torch.cuda.HalfTensor),
        lambda: torch.ones(2).type(on_gpu(1).type()),
        lambda: torch.cuda.FloatTensor([1, 2]),
        lambda: torch.zeros(2, device="cuda"),
        lambda: torch.zeros(0, device=torch.cuda.current_device()),
        lambda: torch.zeros(2, device=torch.device(0)),
        lambda: torch.zeros_like(torch.ones(2), device="cuda"),
        lambda: torch.empty_like(torch.ones(2, device="meta"), device="cuda"),
        lambda: torch.tensor([1, 2], device="cuda"),
        lambda: torch.as_tensor(np.ones(2), device="cuda"),
        lambda: torch.as_tensor(on_gpu(2), dtype=torch.half),
        lambda: torch.as_tensor(data=on_gpu(2), dtype=torch.half, device="cuda"),
        lambda: torch.asarray(on_gpu(2), dtype=torch.half),
        lambda: torch.asarray(on_gpu(2), device="cuda", copy=False),
        lambda: torch.ones(2).to(np.int64(0)),
        lambda: torch.hann_window(4, device="cuda"),
        lambda: torch.hamming_window(4, device=0),
        lambda: torch.normal(0, 1, (2,), device=0),
        lambda: torch.fft.rfftfreq(4, device=0),
        lambda: torch.broadcast_tensors(on_gpu(1), torch.ones(2))[0],
        lambda: torch.tril_indices(2, 2, device="cuda"),
        lambda: torch.ops.aten.ones([2], device=GPU),
        lambda: on_gpu(2).new_zeros(3),
        lambda: on_gpu(2).new_tensor([3]),
        lambda: on_gpu(2).new(3),
        lambda: on_gpu(2, 3).T.reshape(6)[[0, 1]],
        lambda: on_gpu(2).double().sum(),
        lambda: on_gpu(2) * torch.tensor(2),
        lambda: on_gpu(2).resize_(1000),
        lambda: copy.deepcopy(on_gpu(2)),
        lambda: pickle.loads(pickle.dumps(on_gpu(2))),
        lambda: torch.nn.Linear(2, 2).to(0).weight,
        lambda: torch.nn.DataParallel(torch.nn.Linear(2, 2))(torch.ones(2, 2)),
        lambda: torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(on_gpu(2, 3)),
        lambda: torch.vmap(F.embedding)(on_gpu(2, 3).long() * 0, on_gpu(2, 3, 4)),
        lambda: torch.export.export(torch.nn.Linear(2, 2).cuda(), (on_gpu(2),)).module()(on_gpu(2)),
        in_default_device,
        of_default_type,
    ],
)
def test_a_tensor_says_that_it_is_on_the_gpu(h100, make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (GPU, True, False, 0)
    assert "device='cuda:0'" in repr(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.cpu(),
        lambda x: x.to("cpu", torch.half),
        lambda x: x.to(torch.ones(1)),
        lambda x: x.type(torch.FloatTensor),
        lambda x: torch.as_tensor(x, device="cpu"),
        lambda x: torch.as_tensor(data=x, device="cpu"),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.empty(2).copy_(x),
        lambda x: torch.empty_like(x, device="cpu").copy_(x),
        lambda x: x.new_empty(2, device="cpu").copy_(x),
    ],
)
def test_a_copy_on_the_host_has_its_own_memory(h100, make):
    x = torch.tensor([1.0, 2.0], device="cuda")
    y = make(x)
    x.zero_()
    assert (y.device, y.numpy().tolist(), x.device) == (HOST, [1, 2], GPU)


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_a_tensor_that_is_made_from_another_is_a_copy_on_the_right_device(h100):
    x, host = torch.ones(2, device="cuda"), torch.ones(2)
    copies = torch.tensor(x), torch.tensor(host, device=0), x.new_tensor(host), host.new_tensor(x)
    x.zero_()
    host.zero_()
    assert [each.device for each in copies] == [GPU, GPU, GPU, HOST]
    assert [each.tolist() for each in copies] == [[1, 1]] * 4


@pytest.mark.parametrize("default", ["cpu", "meta", "cuda"])
def test_a_tensor_that_is_made_from_another_goes_to_the_default_device(h100, default):
    sources = on_gpu(2), torch.ones(2)
    with torch.device(default):
        assert [torch.as_tensor(x).device.type for x in sources] == [default] * 2


def test_a_default_device_can_be_a_later_blocks_first_use_of_the_gpu():
    for _ in range(2):
        gc.collect()
        with emulate("h100"), GPU:
            assert torch.tensor([1.0]).is_cuda


def test_moving_to_where_a_tensor_is_copies_nothing(h100):
    x = on_gpu(2)
    assert x.cuda() is x.to("cuda") is x.to(x) is torch.as_tensor(x, device=0) is x


def test_the_gpu_and_the_host_each_have_their_own_arithmetic():
    def work(a, b):
        attended = F.scaled_dot_product_attention(*[a[None, None, :, :64]] * 3)
        return a @ b, F.linear(a, b.T).float().softmax(-1), a.float().exp().sum(1), attended

    a, b = torch.randn(64, 1024).half(), torch.randn(1024, 64).half() / 32
    plain = work(a, b)
    with emulate("h100"):
        emulated = work(a, b)
        assert all(map(torch.equal, work(a.cuda(), b.cuda()), emulated))
    with only_the_gpu("h100") as report:
        assert all(map(torch.equal, work(a, b), plain))
        assert report.layers == report.operators == report.missed == []
        moved = [x.cpu() for x in work(a.cuda(), b.cuda())]
    assert all(map(torch.equal, moved, emulated))
    assert not any(map(torch.equal, plain, emulated))
    assert sum(layer.calls for layer in report.layers) == 3


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        (torch.div, torch.float),
        (lambda x, scalar: (x * 99).long() / scalar, torch.float),
        (lambda x, scalar: torch.pow(x, scalar * 0 + 3), torch.float),
        (lambda x, scalar: x.clone().mul_(scalar), torch.half),
        (lambda x, scalar: torch.sub(scalar, x), torch.half),
    ],
)
def test_a_scalar_on_the_host_rounds_as_a_number_does(h100, operation, dtype):
    x, scalar = on_gpu(1000).to(dtype), torch.tensor(3.3)
    assert torch.equal(operation(x, scalar), operation(x, scalar.item()))
    assert not torch.equal(operation(x, scalar), operation(x, scalar.cuda()))


@pytest.mark.parametrize(
    "mix",
    [
        torch.add,
        torch.mm,
        torch.equal,
        F.linear,
        F.mse_loss,
        lambda x, y: torch.cat([x, y]),
        lambda x, y: y.add_(x),
        lambda x, y: y.sum().add_(x.sum()),
        lambda x, y: torch.exp(x, out=y),
        lambda x, y: F.embedding(y.long() * 0, x),
        lambda x, y: y[x > 0],
    ],
)
def test_mixing_devices_is_an_error_unless_host_tensors_are_emulated_too(mix):
    with only_the_gpu("h100"), pytest.raises(RuntimeError, match=TWO_DEVICES):
        mix(on_gpu(2, 2), torch.ones(2, 2))
    with emulate("h100"):
        assert mix(on_gpu(2, 2), torch.ones(2, 2)) is not None


def test_numpy_needs_a_copy_on_the_host(h100):
    x = on_gpu(2)
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        np.asarray(x)
    with pytest.raises(BufferError, match="virtual GPU"):
        np.from_dlpack(x)
    with pytest.raises(BufferError, match="virtual GPU"):
        torch.utils.dlpack.to_dlpack(x)
    assert x.numpy(force=True).tolist() == x.tolist()
    assert not hasattr(x, "__cuda_array_interface__")


def test_gradients_cross_between_the_devices(h100):
    host, scale = torch.ones(3, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    weight, seen = torch.full((3,), 5.0, device="cuda", requires_grad=True), []
    before = host * 1
    after = before.cuda() * weight * scale
    for x in (before, after):
        x.register_hook(lambda grad: seen.append(grad.device))
    after.cpu().sum().backward()
    assert seen == [GPU, HOST]
    assert [x.grad.device for x in (host, scale, weight)] == [HOST, HOST, GPU]
    assert [x.grad.tolist() for x in (host, scale, weight)] == [[10] * 3, 15, [2] * 3]


def test_the_gradient_of_a_functions_unused_result_is_on_the_gpu(h100):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 2, x * 3

        @staticmethod
        def backward(_, used, unused):
            seen.extend((x.device, x.tolist()) for x in (used, unused))
            return used * 2 + unused * 3

    seen = []
    Twice.apply(on_gpu(1).requires_grad_())[0].backward()
    assert seen == [(GPU, [1]), (GPU, [0])]


def test_checkpointing_and_offloading_give_the_same_gradients(h100):
    def layer(x):
        return F.layer_norm(F.linear(x, x).softmax(-1), (4,)).square().sum()

    def offloaded(x):
        with torch.autograd.graph.save_on_cpu():
            return layer(x)

    x = on_gpu(4, 8).requires_grad_()
    losses = layer(x), checkpoint(layer, x, use_reentrant=False), offloaded(x)
    plain, *others = (torch.autograd.grad(loss, x)[0] for loss in losses)
    assert all(torch.equal(plain, other) for other in others)


def test_the_profiler_records_the_host(h100):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        on_gpu(2).sin()
    assert "aten::sin" in [event.key for event in profile.key_averages()]


def test_an_optimizer_updates_parameters_on_both_devices(h100):
    weights = [torch.ones(2, device=x, requires_grad=True) for x in ("cuda", "cpu", "cuda")]
    sum(x.sum().cpu() for x in weights).backward()
    torch.nn.utils.clip_grad_norm_(weights, 100)
    torch.optim.SGD(weights, lr=0.5, foreach=True).step()
    assert [x.tolist() for x in weights] == [[0.5, 0.5]] * 3


def test_a_packed_sequence_keeps_its_lengths_on_the_host(h100):
    rnn = torch.nn.utils.rnn
    packed = rnn.pack_padded_sequence(on_gpu(4, 2, 3), torch.tensor([4, 2]))
    values, lengths = rnn.pad_packed_sequence(torch.nn.LSTM(3, 5).cuda()(packed)[0])
    assert (packed.batch_sizes.device, values.device, lengths.device) == (HOST, GPU, HOST)


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_checkpoint_names_each_tensors_device(as_zip):
    def load(**options):
        return torch.load(io.BytesIO(file.getvalue()), **options)

    file = io.BytesIO()
    with only_the_gpu("h100"):
        saved = [on_gpu(3), torch.ones(2), torch.device(0)]
        torch.save(saved, file, _use_new_zipfile_serialization=as_zip)
        assert [x.device for x in load()[:2]] == [GPU, HOST]
        assert torch.equal(load()[0], saved[0])
        assert load(map_location="cpu")[0].device == HOST
        assert load(map_location="cuda")[1].device == GPU
        assert load(map_location=lambda storage, _: storage.cuda())[1].device == GPU
    with pytest.raises(RuntimeError, match="deserialize object on a CUDA device"):
        load()
    assert load(map_location="cpu")[0].tolist() == saved[0].tolist()


def test_a_storage_that_was_in_a_cycle_stays_on_the_gpu(h100):
    x = on_gpu(2)
    cycle = [x.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert x.is_cuda


def test_a_tensor_sent_through_a_pipe_stays_on_the_gpu(h100):
    receiver, sender = torch.multiprocessing.Pipe(duplex=False)
    sender.send(sent := on_gpu(3))
    assert torch.equal(receiver.recv(), sent)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_has_workers_and_pins_its_batches(h100):
    data = torch.utils.data.TensorDataset(torch.arange(8.0))
    batches = [x for (x,) in torch.utils.data.DataLoader(data, 4, num_workers=1, pin_memory=True)]
    assert all(x.is_pinned() and x.is_cpu for x in batches)
    assert sum(x.cuda(non_blocking=True).sum() for x in batches) == 28
    assert torch.empty(2, pin_memory=True).is_pinned()
    assert not torch.empty(2).is_pinned()
    assert torch.eye(2).to_sparse().pin_memory().to_dense().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("block", [only_the_gpu, emulate])
def test_every_thread_has_the_gpu(block):
    a = torch.randn(32, 512).half()
    expected = torch.from_numpy(emugpu.matmul(a, a.T, device="h100"))
    with ThreadPoolExecutor(1) as older:
        older.submit(int).result()
        with block("h100") as report, ThreadPoolExecutor(1) as newer:
            x = a.cuda()
            results = [newer.submit(torch.mm, x, x.T), older.submit(torch.mm, x, x.T)]
            for result in (each.result() for each in results):
                assert result.is_cuda
                assert torch.equal(result.cpu(), expected)
        assert older.submit(lambda: (x + 1).device).result() == HOST
    assert [layer.calls for layer in report.layers] == [2]
    assert not report.missed


def test_blocks_on_two_threads_each_show_their_own_gpu():
    def name_in(device):
        with emulate(device):
            barrier.wait()
            x = torch.ones(1).to(torch.accelerator.current_accelerator())
            barrier.wait()
            return x.device.type, torch.cuda.is_available()

    barrier = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(name_in, ["h100", "arc-b580"])) == [("cuda", True), ("xpu", False)]


def test_an_intel_gpu_is_xpu():
    a = torch.randn(32, 512).half()
    with only_the_gpu("arc-b580"):
        x = a.to("xpu")
        product = x @ torch.as_tensor(a.T, device="xpu")
        assert (product.device, product.is_xpu, product.is_cuda) == (torch.device(0), True, False)
        assert np.array_equal(product.cpu(), emugpu.matmul(a, a.T, device="arc-b580"))
        with pytest.raises((AssertionError, RuntimeError), match=r"(?i)CUDA|NVIDIA"):
            a.cuda()


@pytest.mark.parametrize("dtype", [torch.float, torch.half])
@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("device", ["h100", "arc-b580"])
def test_attention_trains_on_each_gpu(device, dropout, dtype):
    def results(x):
        x.requires_grad_()
        y = F.scaled_dot_product_attention(x, x, x, dropout_p=dropout, is_causal=True)
        return y, *torch.autograd.grad(y.sum(), x)

    x = torch.randn(1, 2, 4, 8).to(dtype)
    with emulate(device):
        expected = results(x.clone())
    with only_the_gpu(device):
        found = results(x.to(0))
        assert [each.device for each in found] == [torch.device(0)] * 2
    assert all(each.isfinite().all() for each in found)
    assert list(map(torch.equal, found, expected)) == [not dropout] * 2


def test_a_default_type_on_the_host_leaves_the_default_device_alone(h100):
    torch.set_default_device("meta")
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.set_default_tensor_type(torch.FloatTensor)
        assert torch.ones(1).is_meta
    finally:
        torch.set_default_device(None)


def test_torchscript_compiles_functions_that_make_tensors():
    def add_ones(x: torch.Tensor, device: torch.device):
        return x + torch.ones(2, device=device) + torch.zeros_like(x)

    with emulate("h100"), warnings.catch_warnings(action="ignore"):
        result = torch.jit.script(add_ones)(torch.ones(2).cuda(), GPU)
        assert (result.device, result.tolist()) == (GPU, [2, 2])


@pytest.mark.slow
def test_export_traces_an_operator_that_has_no_composite_kernel(h100):
    x = on_gpu(4)
    assert torch.equal(torch.export.export(torch.nn.ReLU(), (x,)).module()(x), x.relu())


@pytest.mark.slow
def test_opcheck_tells_a_right_operator_from_a_wrong_one(h100):
    @torch.library.custom_op("emugpu_tests::checked", mutates_args=(), device_types="cuda")
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    square.register_fake(torch.empty_like)
    square.register_autograd(
        lambda context, grad: 2 * grad * context.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    x = on_gpu(4).requires_grad_()
    assert set(torch.library.opcheck(square, (x,)).values()) == {"SUCCESS"}
    square.register_fake(lambda x: x.new_empty(3))
    with pytest.raises(Exception, match="Shapes"):
        torch.library.opcheck(square, (x,))


def test_a_class_of_pytorch_can_still_be_subclassed(h100):
    class Seeded(torch.Generator):
        pass

    assert type(Seeded()) is Seeded
    assert isinstance(Seeded(), torch.Generator)


def test_export_keeps_a_size_dynamic_in_a_tensor(h100):
    class Size(torch.nn.Module):
        def forward(self, x):
            return torch.tensor([x.shape[0]])

    shapes = ({0: torch.export.Dim("n")},)
    program = torch.export.export(Size(), (torch.ones(3),), dynamic_shapes=shapes)
    assert program.module()(torch.ones(4)).tolist() == [4]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_operator_and_its_gradient_stay_on_the_gpu():
    from torch.testing._internal.common_methods_invocations import op_db

    def results(op, sample, device):
        def moved(x):
            return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

        given = tree_map_only(torch.Tensor, moved, (sample.input, sample.args, sample.kwargs))
        keywords = given[2] | ({"device": device} if "device" in given[2] else {})
        outputs = tensors_in(op(given[0], *given[1], **keywords))
        totals = [x.real.sum() for x in outputs if x.requires_grad]
        inputs = [x for x in tensors_in(given) if x.requires_grad]
        gradients = totals and inputs and torch.autograd.grad(totals, inputs, allow_unused=True)
        return outputs + tensors_in(gradients)

    def tensors_in(values):
        return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]

    checked = 0
    with only_the_gpu("h100"):
        for op in op_db:
            if "sparse" in op.name or op.name == "to" or torch.float not in op.dtypes:
                continue
            samples = op.sample_inputs("cpu", torch.float, requires_grad=op.supports_autograd)
            for sample in itertools.islice(samples, 1, 8, 3):
                try:
                    results(op, sample, "cpu")
                except (RuntimeError, AssertionError):  # It needs a real GPU, or has no gradient.
                    continue
                assert all(x.is_cuda for x in results(op, sample, "cuda")), op.name
                checked += 1
    assert checked > 1000
