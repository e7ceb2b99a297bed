"""Converts a model and its inputs to another float type, as its users would."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

# Unlike `to`, these leave complex tensors alone, in which some models keep rotary embeddings.
_METHODS = {torch.float32: "float", torch.float16: "half", torch.bfloat16: "bfloat16"}


def converted_model(model: Any, dtype: Any) -> Any:
    """A copy of the model, in `dtype` if one is given."""
    result = copy.deepcopy(model)
    if dtype is not None:
        kept = {
            f"{prefix}{name}": type_
            for prefix, part in _pretrained_parts(model, "")
            for name, type_ in _loaded_types(part, dtype)
        }
        originals = _tensors(model)
        for name, tensor in _tensors(getattr(result, _METHODS[dtype])()).items():
            if kept.get(name, dtype) != dtype and tensor.dtype == dtype:
                tensor.data = originals[name].detach().to(kept[name], copy=True)
    return result


def converted_input(tensor: Any, dtype: Any) -> Any:
    """A copy in `dtype`. A mask's lowest value stays finite, or a masked row would become NaN."""
    tensor = tensor.detach()
    if dtype is None or not tensor.is_floating_point():
        return tensor.clone()
    result = tensor.to(dtype, copy=True)
    if tensor.dtype not in (*_METHODS, torch.float64) or tensor.layout != torch.strided:
        return result
    return result.masked_fill_(tensor == torch.finfo(tensor.dtype).min, torch.finfo(dtype).min)


def _tensors(model: Any) -> dict[str, Any]:
    named = model.named_parameters, model.named_buffers
    return {name: tensor for each in named for name, tensor in each(remove_duplicate=False)}


def _pretrained_parts(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The outermost submodules that are transformers models, with their name prefixes."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if isinstance(module, base) and type(module).__module__.startswith("transformers"):
        yield prefix, module
    else:
        for name, child in module.named_children():
            yield from _pretrained_parts(child, f"{prefix}{name}.")


def _loaded_types(model: Any, dtype: Any) -> Iterator[tuple[str, Any]]:
    """Each float tensor's type after `from_pretrained(dtype=dtype)`, which keeps some in f32."""
    try:
        with torch.device("meta"):
            build_model = model._from_config(copy.deepcopy(model.config), dtype=dtype)
        types = {name: tensor.dtype for name, tensor in _tensors(build_model).items()}
    except Exception:  # A pruned or patched model may not fit its config. Keep buffer types.
        types = dict.fromkeys(_tensors(model), dtype)
        types |= {name: x.dtype for name, x in model.named_buffers(remove_duplicate=False)}
    patterns = [*(model._keep_in_fp32_modules_strict or ())]
    patterns += (model._keep_in_fp32_modules or ()) if dtype == torch.float16 else ()
    for name, type_ in types.items():
        if type_.is_floating_point:
            is_kept = any(re.search(pattern.replace("*", ".*"), name) for pattern in patterns)
            yield name, torch.float32 if is_kept else type_
