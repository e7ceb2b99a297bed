"""Finds a decoder's workload from its configuration, by running the model on meta tensors."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from emugpu.api.describe import describe
from emugpu.api.request import collect
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.problem.dtypes import DType
from emugpu.problem.foreign import torch_type
from emugpu.tools.decoder.workload import (
    ATTENTION,
    HEAD,
    AttentionCall,
    MemoryBoundKernel,
    Pass,
    Product,
    Workload,
)
from emugpu.torch import _grouped, _operators
from emugpu.torch._configuration import (
    build_model,
    offline_transformers,
    read_configuration,
    summary,
)
from emugpu.torch._dispatcher import name_of
from emugpu.torch._layers import running_modules
from emugpu.torch._products import operand, product_shape

_ADAPTERS = _operators.ADAPTERS | {"_grouped_mm": _grouped.ADAPTERS["_grouped_mm"]}
_FUSED = "emugpu_estimate"
# Words in a module's class name, the category of its matmuls, and the category of its other work.
_KINDS = (
    (("Norm",), "other products", "norms"),
    (("Rotary",), "other products", "rotary and cache"),
    (("Attention",), "attention projections", "rotary and cache"),
    (("Experts",), "experts", "activations"),
    (("MLP", "FeedForward", "Moe", "MoE"), "feed-forward", "activations"),
    (("",), "other products", "residuals and the rest"),
)
_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_GATHERS = ("embedding", "index", "index_select", "gather")


def trace(
    fields: dict[str, Any], name: str, type_: DType | None, batch: int, prompt: int, generate: int
) -> Workload:
    """Trace the model whose config.json has `fields`. Without `type_`, use the config's type."""
    with offline_transformers() as transformers:
        config, notes = read_configuration(transformers, dict(fields), name)
        type_ = type_ or _config_type(config, name)
        transformers.AttentionInterface.register(_FUSED, _fused_attention)
        model = build_model(transformers, config, getattr(torch, type_.numpy.name), _FUSED, name)
        longest = getattr(config.get_text_config(), "max_position_embeddings", None)
        if isinstance(longest, int | float) and longest and prompt + generate > longest:
            notes.append(f"the model was made for at most {longest:,} positions")
        work = _traced_workload(model, name, type_, batch, prompt, generate)
    return replace(work, notes=(*notes, *work.notes))


def _config_type(config: Any, name: str) -> DType:
    type_ = torch_type(config.dtype) or DType.BF16
    if not type_.is_float or type_.bits < 16:
        raise InvalidProblem(f"{name}: its dtype is {type_}; choose f32, f16 or bf16 with --dt")
    return type_


def _traced_workload(
    model: Any, name: str, type_: DType, batch: int, prompt: int, generate: int
) -> Workload:
    tracer = _Tracer(model)
    try:
        with torch.no_grad():
            prefill, cache = tracer.call(batch, 0, prompt, None)
            sizes = [_kv_cache_bytes(cache)]
            if (halfway := prompt + generate // 2) > prompt:
                cache = tracer.call(batch, prompt, halfway, cache)[1]
            decode, cache = tracer.call(batch, halfway, halfway + 1, cache)
            sizes.append(_kv_cache_bytes(cache))
    except Exception as error:  # each model fails in its own way
        raise Unsupported(
            f"{type(model).__name__} cannot be traced without its weights: {summary(error)}"
        ) from error
    growth = (sizes[1] - sizes[0]) / (halfway + 1 - prompt)
    return Workload(
        *(f"{name} ({type(model).__name__})", type_, batch, prompt, generate, prefill, decode),
        parameters=sum(weight.numel() for weight in model.parameters()),
        quantizable=Counter(tracer.quantizable.values()),
        cache_bytes=round(sizes[0] + growth * max(generate, 1)),
        notes=tuple(tracer.notes),
    )


def _fused_attention(_: Any, query: Any, key: Any, value: Any, *__: Any, **options: Any) -> Any:
    batch, heads, queries, head_size = query.shape
    keys, value_size = value.shape[-2:]
    seen = min(options.get("sliding_window") or keys, keys)
    # Query i of the last `queries` sees the keys up to its own, or a window of them.
    ramp = max(0, seen - (keys - queries + 1))
    pairs = queries * seen - ramp * (ramp + 1) // 2
    result = query.new_empty(batch, queries, heads, value_size)
    moved = sum(x.numel() * x.element_size() for x in (query, key, value, result))
    tracer = torch.utils._python_dispatch._get_current_dispatch_mode()
    call = AttentionCall(batch * heads * pairs * (head_size + value_size), moved)
    tracer.work.attention[call] += 1
    return result, None


def _kv_cache_bytes(cache: Any) -> int:
    layers = getattr(cache, "layers", ())
    state = tree_leaves([vars(layer) for layer in layers])
    return sum(x.numel() * x.element_size() for x in state if isinstance(x, torch.Tensor))


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def _bytes_accessed(tensor: Any) -> int:
    """The bytes that one pass over the tensor accesses. A broadcast dim counts once."""
    count = 1
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= size if stride or not size else 1
    return int(count * tensor.element_size())


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Counts each operator's work. The adapters call it in place of a `MatmulRunner`."""

    # One trace serves every device, so the adapters always follow the CUDA back end's rules.
    is_cuda, unit, target = True, "none", None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.work, self.notes = Pass(), dict[str, None]()
        self.quantizable: dict[int, tuple[int, ...]] = {}
        self._model, self._head = model, model.get_output_embeddings()
        self._weights = {_storage(weight): weight for weight in model.parameters()}
        self._results: dict[str, Any] = {}

    def call(self, batch: int, start: int, end: int, cache: Any) -> tuple[Pass, Any]:
        """Run the tokens from `start` to `end`. Returns their work, and the updated KV cache."""
        accepted = inspect.signature(self._model.forward).parameters
        cache_arg = next((x for x in ("cache", "cache_params") if x in accepted), "past_key_values")
        keywords = {"use_cache": True, "logits_to_keep": 1, cache_arg: cache}
        tokens = torch.zeros(batch, end - start, dtype=torch.long, device="meta")
        self.work = Pass()
        with self:
            output = self._model(tokens, **{x: keywords[x] for x in keywords.keys() & accepted})
        cache = next((x for x in output.values() if hasattr(x, "get_seq_length")), None)
        if cache is None:
            raise ValueError("it keeps no cache between tokens")
        return self.work, cache

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(op)
        if op.is_view or name in (*_ALLOCATIONS, "_unsafe_view"):
            return op(*args, **kwargs)
        if name in _ADAPTERS and op._overloadname == "default":
            return _ADAPTERS[name](self, *args, **kwargs)
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        result = self._result(op, args, kwargs)
        outputs = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if outputs and outputs[0].is_meta and outputs[0].numel():
            self._add_memory_bound(name, [x for x in inputs if x.is_meta and x.numel()], outputs)
        return result

    def _result(self, op: Any, args: Any, kwargs: Any) -> Any:
        """The operator's meta result, cached: shape inference is slow, and the layers repeat."""
        if op._schema.is_mutable:
            return op(*args, **kwargs)
        key = repr((op, *map(_cache_key, tree_leaves((args, kwargs))), *kwargs))
        if (known := self._results.get(key)) is not None:
            return torch.empty_strided(
                known.shape, known.stride(), dtype=known.dtype, device="meta"
            )
        result = op(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            self._results[key] = result.detach()
        return result

    def _add_memory_bound(self, name: str, inputs: list[Any], outputs: list[Any]) -> None:
        written = sum(map(_bytes_accessed, outputs))
        moved = written + (written if name in _GATHERS else sum(map(_bytes_accessed, inputs)))
        first = outputs[0]
        is_dense = name in _GATHERS or all(
            x.is_contiguous() and (name == "cat" or x.numel() >= first.numel()) for x in inputs
        )
        self.work.streams[MemoryBoundKernel(self._kinds()[1], moved, is_dense)] += 1
        self.work.largest_operands = max(self.work.largest_operands, moved)

    def add_caveat(self, level: str, note: str) -> None:
        """Ignored, since a trace computes no results."""

    def matmul(
        self, src: Any, weights: Any, dtype: Any, kernel: Any = None, **keywords: Any
    ) -> Any:
        result = src.new_empty(product_shape(src, weights), dtype=dtype)
        if not result.numel() or not src.numel():  # as in a layer of size 0, which takes no time
            return result
        problem = describe(collect(*map(operand, (src, weights, result)), **keywords)[0])
        kind, param = self._kinds()[0], self._weights.get(_storage(weights))
        if param is None and kind == "attention projections":
            kind = ATTENTION
        is_quantizable = param is not None and param.ndim > 1 and kind != HEAD and weights.ndim > 1
        if param is not None and is_quantizable:
            k, n = weights.shape[-2:]
            self.quantizable[_storage(weights)] = (param.numel() // (k * n), k, n)
        if kind == "experts":
            self.notes["tokens are assumed to spread evenly over the experts"] = None
        self.work.products[Product(kind, problem, is_quantizable)] += 1
        activations = _bytes_accessed(src) + _bytes_accessed(result)
        self.work.largest_operands = max(self.work.largest_operands, activations)
        return result

    def _kinds(self) -> tuple[str, str]:
        for module in running_modules():
            if module is self._head:
                return HEAD, _KINDS[-1][2]
            for words, *kinds in _KINDS[:-1]:
                if any(word in type(module).__name__ for word in words):
                    return kinds[0], kinds[1]
        return _KINDS[-1][1:]


def _cache_key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.shape, value.stride(), value.dtype, value.is_meta)
    return value
