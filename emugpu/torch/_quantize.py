"""`quantize`, which gives a model's linear layers weights in one of emugpu's schemes."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch

from emugpu.errors import InvalidProblem
from emugpu.problem.quantized import quantize as quantize_tensor
from emugpu.torch._layers import named_modules
from emugpu.torch._quantized_linear import QuantizedLinear


def quantize(
    model: Any,
    scheme: str,
    *,
    group: Any = None,
    scale_dtype: Any = None,
    skip: str | Iterable[str] = (),
) -> Any:
    """Quantize the weights of the model's linear layers in place, and return the model.

    Args:
        scheme, group, scale_dtype: As for `emugpu.quantize`, of the k by n matrix of weights.
        skip: Names of modules to leave as they are, with all that is in them. `*` is a wildcard.
    """
    if not isinstance(model, torch.nn.Module):
        raise InvalidProblem(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    patterns = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(x, str) for x in patterns):
        raise InvalidProblem(f"skip is {skip!r}; expected names of modules")
    modules = _without(model, patterns)
    weights = {name: x for name, module in modules.items() if (x := _weights(module)) is not None}
    if not weights:
        raise InvalidProblem(f"{type(model).__name__} has no torch.nn.Linear left to quantize")
    # All are converted before any is replaced, so that an error leaves the model as it was.
    converted = {}
    for name, matrix in weights.items():
        try:
            converted[name] = quantize_tensor(
                matrix if matrix.is_meta else matrix.detach().cpu(),
                scheme,
                group=group,
                scale_dtype=scale_dtype,
            )
        except InvalidProblem as error:
            raise InvalidProblem(f"cannot quantize {name or 'the layer'}: {error}") from None
    linear = [name for name, module in modules.items() if isinstance(module, torch.nn.Linear)]
    if left := [name for name in linear if name not in weights]:
        warnings.warn(
            f"{', '.join(left)}: not quantized, since a subclass of torch.nn.Linear or of "
            "torch.Tensor may compute in its own way; name them in skip to accept that",
            stacklevel=2,
        )
    for name, quantized in converted.items():
        QuantizedLinear.take_over(modules[name], quantized, scheme, weights[name])
    return model


def _without(model: Any, patterns: list[str]) -> dict[str, Any]:
    modules = {name.removeprefix("."): module for name, module in named_modules(model, "")}
    kept = dict(modules)
    for pattern in patterns:
        matches = [x for x in modules if fnmatchcase(x, pattern) or fnmatchcase(x, f"{pattern}.*")]
        if not matches:
            raise InvalidProblem(f"skip has {pattern!r}, which names no module of the model")
        for name in matches:
            kept.pop(name, None)
    return kept


def _weights(module: Any) -> Any:
    """A plain linear layer's k by n weights, or None."""
    # GPT-2 and its kin have a linear layer of their own, whose weights are not transposed.
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    if type(module) not in (torch.nn.Linear, conv1d):
        return None
    if type(module.weight) is not torch.nn.Parameter:
        return None
    return module.weight if type(module) is conv1d else module.weight.T
