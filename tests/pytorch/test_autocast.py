"""Which tensors get the GPU's autocast rules, and when."""

import threading

import pytest

import emugpu

pytest.importorskip("torch")

import torch
import torch.nn.functional as F

from emugpu.torch._dispatcher import operator_named
from emugpu.torch._gpu.autocast_rules import RULES

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
ON_A_GPU, ON_THE_HOST = [BF16, BF16, F32, F32], [BF16, F32, BF16, BF16]


def types(device):
    x = torch.ones(8, 8, device=device)
    y = x @ x
    return [each.dtype for each in (y, x.mv(x[0]), y.softmax(0), F.layer_norm(y, [8]))]


def test_each_of_pytorchs_rules_is_known():
    for key in ("AutocastCUDA", "AutocastXPU"):
        names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
        overloads = {x for x in names if x.startswith("aten::") and operator_named(x) is not None}
        assert len(overloads) > 100
        assert overloads - RULES.keys() == set()


@pytest.mark.parametrize(("device", "backend"), [("h100", "cuda"), ("arc-b580", "xpu")])
@pytest.mark.parametrize("is_for_cpu", [False, True])
def test_a_block_gives_every_tensor_the_gpus_rules(device, backend, is_for_cpu):
    with emugpu.torch.emulate(device), torch.autocast("cpu" if is_for_cpu else backend, BF16):
        assert types("cpu") == types(backend) == ON_A_GPU


@pytest.mark.parametrize("device", ["h100", "arc-b580", "iris-xe-96"])
@pytest.mark.parametrize("gpu", ["cuda", "xpu"])
def test_any_gpus_autocast_is_the_hosts_too_in_a_block(device, gpu):
    """transformers computes rotary angles with the autocast of its input's device turned off."""
    layer = emugpu.torch.quantize(torch.nn.Linear(8, 8), "s8")
    with emugpu.torch.emulate(device):
        with torch.autocast(gpu, BF16):
            assert torch.is_autocast_enabled("cpu")
            with torch.autocast("cpu", enabled=False):
                assert set(types("cpu")) == {F32}
            assert (types("cpu"), layer(torch.ones(8)).dtype) == (ON_A_GPU, BF16)
        assert set(types("cpu")) == {F32}
        assert [torch.autocast(x, enabled=True)(types)("cpu")[0] for x in (gpu, "cpu")] == [
            F16,
            BF16,
        ]
    assert not any(map(torch.is_autocast_enabled, ("cpu", "cuda", "xpu")))


def test_the_gpus_autocast_turns_off_the_hosts_around_a_block():
    with torch.autocast("cpu", BF16):
        with emugpu.torch.emulate("h100"):
            assert torch.is_autocast_enabled("cuda")
            with torch.autocast("cuda", enabled=False):
                assert set(types("cuda")) == {F32}
        assert not torch.is_autocast_enabled("cuda")


def test_the_hosts_autocast_keeps_its_rules_on_a_gpu_without_a_back_end():
    with emugpu.torch.emulate("iris-xe-96"), torch.autocast("cpu", BF16):
        assert types("cpu") == ON_THE_HOST


def test_an_autocast_around_a_block_has_the_gpus_rules_only_inside():
    with torch.autocast("cpu", BF16):
        with emugpu.torch.emulate("h100"):
            assert types("cpu") == ON_A_GPU
        assert types("cpu") == ON_THE_HOST
    assert set(types("cpu")) == {F32}


def test_a_program_has_an_autocast_for_each_device(h100):
    with torch.autocast("cuda", BF16):
        assert (types("cuda"), set(types("cpu"))) == (ON_A_GPU, {F32})
        with torch.autocast("cuda", enabled=False):
            assert set(types("cuda")) == {F32}
    with torch.autocast("cpu", BF16):
        assert (set(types("cuda")), types("cpu")) == ({F32}, ON_THE_HOST)


def test_each_thread_has_its_own_autocast(h100):
    seen = []
    thread = threading.Thread(target=lambda: seen.extend(types("cuda") + lowered("cuda")))
    lowered = torch.autocast("cuda", BF16)(types)
    with torch.autocast("cuda", F16):
        thread.start()
        thread.join()
    assert seen == [F32] * 4 + ON_A_GPU


def test_a_mean_square_stays_finite_and_exact():
    with emugpu.torch.emulate("h100", strict=True) as report, torch.autocast("cpu", F16):
        hidden = F.linear(torch.full((1, 64), 20.0), torch.ones(8, 64))
        assert hidden.pow(2).mean().item() == 1280**2
    assert {x.evidence.level for x in report.operators} == {"measured"}


def test_a_weight_is_converted_once_in_each_autocast(h100):
    """As on a GPU, a change that is made inside shows only afterwards."""
    weight, x = torch.ones(8, 8, device="cuda", requires_grad=True), torch.ones(8, device="cuda")
    sums = []
    for _ in range(2):
        with torch.autocast("cuda"):
            sums.append(weight.mv(x)[0].item())
            weight.data.mul_(2)
            sums.append(weight.mv(x)[0].item())
    assert sums == [8, 8, 16, 16]


def test_a_custom_function_gets_the_type_that_it_asks_for(h100):
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=F32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cuda"):
        assert Square.apply(torch.ones(8, 8, device="cuda", dtype=F16)).dtype == F32


def test_a_custom_operator_keeps_its_own_rule(h100):
    with torch.library._scoped_library("autocast_test", "FRAGMENT") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CUDA")
        torch.library.register_autocast("autocast_test::twice", "cuda", F16, lib=library)
        with torch.autocast("cuda"):
            assert torch.ops.autocast_test.twice(torch.ones(3, device="cuda")).dtype == F16


@pytest.mark.parametrize(("device", "backend"), [("h100", "cuda"), ("arc-b580", "xpu")])
@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_skips_the_step_that_overflows(device, backend, fused):
    with emugpu.torch.emulate(device):
        layer, scaler = torch.nn.Linear(8, 8, device=backend), torch.amp.GradScaler(backend)
        optimizer, changed = torch.optim.AdamW(layer.parameters(), fused=fused), []
        for _ in range(2):
            before = layer.weight.clone()
            optimizer.zero_grad()
            with torch.autocast(backend, F16):
                loss = layer(torch.ones(1, 8, device=backend)).sum()
            scaler.scale(loss).backward()  # 65,536 is too large for f16, and half of it is not
            scaler.step(optimizer)
            scaler.update()
            changed.append(not torch.equal(layer.weight, before))
        assert (changed, scaler.get_scale()) == ([False, True], 32768)
