"""Whatever runs outside `emulate` runs inside it: PyTorch's own samples of all its operators."""

import warnings
from itertools import islice

import pytest
from seeds import seeds

import emugpu

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")

PARTS = 20
# Of the largest magnitude in the result. A GPU rounds each of cumsum's sums.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2, torch.int64: 0}
# Which of several equal values is taken, or in which order, is the GPU's choice.
HAVE_TIES = ("sort", "argsort", "topk")
MOST_SAMPLES = 12


def infos(part):
    from torch.testing._internal.common_methods_invocations import op_db

    from recorder.operator_samples import is_uninitialised

    return [info for info in op_db[part::PARTS] if not is_uninitialised(info)]


def outcome(function, sample, **more):
    """The call's tensors, or its error's type and first line. It is given copies."""
    from recorder.operator_samples import copied_to

    call = sample.input, sample.args, sample.kwargs
    first, args, kwargs = torch.utils._pytree.tree_map(lambda x: copied_to("cpu", x), call)
    torch.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(first, *args, **kwargs, **more)
    except Exception as error:
        return type(error), str(error).partition("\n")[0]
    return [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]


def assert_alike(got, expected, info, dtype):
    assert type(got) is type(expected), (info.name, got, expected)
    if isinstance(expected, tuple):
        assert got == expected, info.name
        return
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.shape, ours.dtype, ours.layout) == (theirs.shape, theirs.dtype, theirs.layout)
        ours, theirs = (x.to_dense().flatten() for x in (ours, theirs))
        if info.name in HAVE_TIES:
            if ours.dtype == torch.int64 and (ours is not got[0] or info.name == "argsort"):
                continue
            ours, theirs = ours.sort()[0], theirs.sort()[0]
        ours, theirs = ours.to(torch.complex128), theirs.to(torch.complex128)
        largest = float(theirs.abs().nan_to_num(0, 0, 0).max()) if theirs.numel() else 0
        atol = max(TOLERANCES[dtype], TOLERANCES.get(got[0].dtype, 1e-4)) * max(largest, 1)
        torch.testing.assert_close(
            ours, theirs, atol=atol, rtol=0, equal_nan=True, msg=lambda x: f"{info.name}: {x}"
        )


@pytest.mark.parametrize("part", seeds(0, PARTS))
def test_results_errors_and_in_place_forms(part):
    for info in infos(part):
        types = [x for x in TOLERANCES if x in info.supported_dtypes("cpu")]
        calls = [
            (function, sample, dtype)
            for dtype in types
            for sample in islice(info.sample_inputs("cpu", dtype), MOST_SAMPLES)
            for function in filter(None, (info.op, info.inplace_variant))
            if function is info.op or not sample.broadcasts_input
        ]
        errors = info.error_inputs("cpu") if info.error_inputs_func else ()
        calls += [(info.op, case.sample_input, torch.float32) for case in errors]
        expected = [outcome(function, sample) for function, sample, _ in calls]
        with emugpu.torch.emulate("h100", compare=False, fpmath="strict"):
            got = [outcome(function, sample) for function, sample, _ in calls]
        for ours, theirs, (_, _, dtype) in zip(got, expected, calls, strict=True):
            assert_alike(ours, theirs, info, dtype)
