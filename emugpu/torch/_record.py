"""`record`: runs a model as it is, and hashes what each of its modules takes and gives."""

from __future__ import annotations

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from emugpu.errors import InvalidProblem
from emugpu.formats.golden import Golden
from emugpu.torch._calls import tensors_in
from emugpu.torch._layers import ModuleCall, hooked, named_modules

_LARGEST_STORED_BUFFER = 1024


class HashedCall(NamedTuple):
    """The hashes of a call's first input and of its outputs. `caller` is the module around it."""

    call: ModuleCall
    caller: ModuleCall | None
    input: str
    output: str
    started_after: int  # the number of calls that had finished


def record(model: Any, /, *inputs: Any, **keywords: Any) -> Golden:
    """Run `model(*inputs, **keywords)` without gradients, wherever its tensors are, and hash it.

    `model` is a module, or a method of one such as `model.generate`. `save` the result, and give it
    to `compare` or `assert_matches_golden` on a machine without that GPU.
    """
    module = module_of(model)
    weights, given = weight_digests(module), inputs_digest(inputs, keywords)
    buffers = {name: x.flatten().tolist() for name, x in computed_buffers(module).items()}
    calls, result = hashed_run(model, inputs, keywords)
    modules = defaultdict(list)
    for each in sorted(calls, key=lambda each: each.call[1]):
        modules[each.call[0]].append(f"{each.input}:{each.output}")
    joined = {name: " ".join(hashes) for name, hashes in modules.items()}
    gpu = _gpu_name([*module.parameters(), *tensors_in(inputs, keywords)])
    return Golden(gpu, settings(), given, result, weights, buffers, joined)


def module_of(model: Any) -> Any:
    module = model if isinstance(model, torch.nn.Module) else getattr(model, "__self__", None)
    if not isinstance(module, torch.nn.Module):
        kind = type(model).__name__
        raise InvalidProblem(f"model is a {kind}; expected a torch.nn.Module, or a method of one")
    if any(isinstance(x, torch.jit.ScriptModule) for _, x in named_modules(module, "")):
        raise InvalidProblem("TorchScript modules cannot be watched; give the original model")
    return module


def hashed_run(
    model: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[list[HashedCall], str]:
    """The modules' calls, in the order in which they finish, and the hash of the result."""
    module = module_of(model)
    running: list[HashedCall] = []
    finished: list[HashedCall] = []

    def before(call: ModuleCall, arguments: Any) -> None:
        caller = running[-1].call if running else None
        running.append(
            HashedCall(call, caller, digest(tensors_in(arguments)[:1]), "", len(finished))
        )

    def after(_: ModuleCall, result: Any) -> None:
        finished.append(running.pop()._replace(output=digest(tensors_in(result))))

    with torch.no_grad(), hooked(module, type(module).__name__, before, after):
        tensors = tensors_in(model(*inputs, **keywords))
    if not tensors:
        raise InvalidProblem("the model returned no tensor, alone or in a tuple, list or dict")
    return finished, digest(tensors)


def inputs_digest(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    return digest(tensors_in(inputs, sorted(keywords.items())))


def weight_digests(module: Any) -> dict[str, str]:
    return {name: digest([x]) for name, x in (*module.named_parameters(), *module.named_buffers())}


def computed_buffers(module: Any) -> dict[str, Any]:
    """The small float buffers that no checkpoint has, such as a rotary embedding's frequencies."""
    saved = module.state_dict().keys()
    return {
        name: x
        for name, x in module.named_buffers()
        if name not in saved and x.is_floating_point() and x.numel() <= _LARGEST_STORED_BUFFER
    }


def settings() -> dict[str, str]:
    """The versions and switches that change a GPU's bits."""
    cuda, matmul = torch.backends.cuda, torch.backends.cuda.matmul
    attention = [
        x for x in ("cudnn", "flash", "mem_efficient") if getattr(cuda, f"{x}_sdp_enabled")()
    ]
    found = {
        "torch": torch.__version__.partition("+")[0],
        "tf32 in matmuls": matmul.fp32_precision == "tf32",
        "tf32 in convolutions": torch.backends.cudnn.conv.fp32_precision == "tf32",
        "allow_fp16_accumulation": matmul.allow_fp16_accumulation,
        "allow_fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
        "allow_bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "fused attention": " ".join(attention) or "none",
    }
    if "transformers" in sys.modules:
        found["transformers"] = sys.modules["transformers"].__version__
    return {name: str(value) for name, value in found.items()}


def digest(tensors: list[Any]) -> str:
    """8 hex digits of a SHA-256 over the types, shapes and row-major bytes. All NaNs are equal."""
    sha256 = hashlib.sha256()
    for tensor in (part for whole in tensors for part in _dense_parts(whole)):
        values = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        data = values.as_strided(values.shape, (1,)).view(torch.uint8).numpy()
        if values.is_floating_point() and (is_nan := values.isnan()).any():
            data = data.reshape(len(values), -1).copy()
            data[is_nan.numpy()] = 0xFF
        sha256.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        sha256.update(data)
    return sha256.hexdigest()[:8]


def _dense_parts(tensor: Any) -> Iterator[Any]:
    if tensor.is_meta:
        raise InvalidProblem("a tensor is on the meta device, so it has no values to hash")
    if tensor.is_nested:
        yield from tensor.unbind()
    elif hasattr(tensor, "__tensor_flatten__"):  # such as torchao's quantized weights
        for name in tensor.__tensor_flatten__()[0]:
            yield from _dense_parts(getattr(tensor, name))
    else:
        yield tensor.int_repr() if tensor.is_quantized else tensor.to_dense()


def _gpu_name(tensors: list[Any]) -> str:
    for device in (x.device for x in tensors if x.device.type in ("cuda", "xpu")):
        return str(getattr(torch, device.type).get_device_name(device))
    return "CPU"
