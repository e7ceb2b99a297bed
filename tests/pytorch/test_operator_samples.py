"""PyTorch's own samples (`OpInfo`) of every intercepted operator, inside `emulate`."""

import warnings

import pytest

import emugpu

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")
pytestmark = pytest.mark.slow

NAMES = [
    *("mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addmv", "matmul", "__rmatmul__"),
    *("einsum", "tensordot", "inner", "linalg.multi_dot", "nn.functional.linear"),
    *("nn.functional.conv1d", "nn.functional.conv2d", "nn.functional.conv3d"),
    *("nn.functional.scaled_dot_product_attention", "nn.functional.multi_head_attention_forward"),
]
# Of the largest magnitude in the result, as f16 sums on the default device are coarse.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-2, torch.bfloat16: 4e-2}


@pytest.fixture(params=NAMES)
def infos(request):
    from torch.testing._internal.common_methods_invocations import op_db

    found = [info for info in op_db if info.name == request.param]
    assert found
    return found


def results(info, sample):
    """The outputs, and then the gradients of their sum."""
    given = torch.utils._pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    leaves = [x for x in given if isinstance(x, torch.Tensor) and x.requires_grad]
    found = torch.utils._pytree.tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
    found = [x for x in found if x is not None]
    if leaves:
        found += torch.autograd.grad(sum(x.sum() for x in found), leaves, allow_unused=True)
    return [x for x in found if x is not None]


@pytest.mark.parametrize("dtype", list(TOLERANCES))
def test_results_and_gradients(infos, dtype):
    emulated = 0
    for info in infos:
        for sample in info.sample_inputs("cpu", dtype, requires_grad=True):
            if "multi_head" in info.name and dtype != torch.float32:
                continue  # its scores are rounded to 16 bits, which makes the softmax chaotic
            with warnings.catch_warnings(action="ignore"):
                expected = results(info, sample)
                with emugpu.torch.emulate() as report:
                    got = results(info, sample)
            emulated += len(report.layers)
            assert {missed.op for missed in report.missed} <= {"convolution_backward"}
            for ours, theirs in zip(got, expected, strict=True):
                largest = float(theirs.detach().nan_to_num().abs().max()) if theirs.numel() else 0
                atol = TOLERANCES[dtype] * max(largest, 1)
                torch.testing.assert_close(ours, theirs, atol=atol, rtol=0, equal_nan=True)
    assert emulated or "multi_head" in infos[0].name


def test_errors_and_out(infos):
    for info in infos:
        for case in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = case.sample_input
            with (
                emugpu.torch.emulate(),
                pytest.raises(case.error_type, match=case.error_regex or None),
            ):
                info(sample.input, *sample.args, **sample.kwargs)
        for sample in info.sample_inputs("cpu", torch.float32) if info.supports_out else ():
            with emugpu.torch.emulate(), warnings.catch_warnings(action="ignore"):
                expected, out = info(sample.input, *sample.args, **sample.kwargs), torch.empty(0)
                info(sample.input, *sample.args, **sample.kwargs, out=out)
            torch.testing.assert_close(out, expected, atol=1e-3, rtol=1e-4, equal_nan=True)
