"""Log lines of convolutions, attention and gated MLPs, converted to the GEMMs that they contain."""

from __future__ import annotations

import re
from dataclasses import replace

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.lowered import read_convolution
from emugpu.formats.verbose.attributes import read_attributes, read_items
from emugpu.formats.verbose.tensors import read_tensors, read_type
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc, view_desc

_Items = dict[str, list[str]]
_MLP_WEIGHTS = ("wei_gate", "wei_up", "wei_down")


def convolution(call: str, notes: list[str]) -> Problem:
    propagation, descriptors, attributes, *_, sizes = call.split(",")
    if not propagation.startswith("forward"):
        raise Unsupported("a backward convolution is not supported")
    notes.append("a convolution counts as one GEMM, which is not oneDNN's own kernel for it")
    logged, view = read_tensors(descriptors, []), read_convolution(sizes)
    tensors = {
        name: view_desc(matrix.shape, logged[name[:3]].type, matrix.strides)
        for name, matrix in view.matrices.items()
    }
    *groups, _, channels = tensors["dst"].shape
    by_channel = (1 << len(groups)) - 1 | 2 << len(groups)

    def gemm_mask(tensor: str, mask: int) -> int:
        """The GEMM's mask. Channels are dim 1 of src and dst, and dim 0 of the weights."""
        if tensor == "weights" or mask == 0:
            return by_channel if mask else 0
        return by_channel if mask == 2 else -1

    attrs = read_attributes(read_items(attributes), tensors, notes, gemm_mask)
    bias = TensorDesc((*groups, 1, channels), logged["bia"].type) if "bia" in logged else None
    return Problem(**tensors, bias=bias, attrs=attrs, window=view.window)


def attention(call: str, notes: list[str]) -> list[Problem]:
    """An `sdpa` line's two GEMMs: queries by keys, into f32, and then probabilities by values."""
    _, descriptors, *_, sizes = call.split(",")
    found = re.findall(r"\b(query|key|val|dst)[_:](\w+):\w*:\w*:(\w*)", descriptors)
    types = {name: read_type(type_, name) for name, type_, _ in found}
    tags = {name: tag for name, _, tag in found}
    shapes = [tuple(map(int, re.findall(r"\d+", shape))) for shape in sizes.split(":")[:3]]
    if len(types) < 4 or len(shapes) < 3 or any(len(shape) != 4 for shape in shapes):
        raise InvalidProblem("expected a query, a key, a val and a dst, each of 4 dims")
    (batch, heads, queries, depth), key, value = shapes
    if key[2] != depth or not key[1] or heads % key[1]:
        raise InvalidProblem(f"in {sizes}, the keys do not fit the queries")
    notes.append("attention counts as its two products; the softmax and any mask are left out")
    # In grouped-query attention, the heads that share keys and values are stacked into one GEMM.
    rows = (batch, key[1], heads // key[1] * queries)

    def product(src: TensorDesc, name: str, shape: tuple[int, ...], dst: DType) -> Problem:
        tag = "abdc" if tags[name].endswith("c") else None
        weights = TensorDesc(shape, types[name], tag=tag)
        problem = Problem(src, weights, TensorDesc((*rows, shape[-1]), dst))
        return replace(problem, attrs=replace(problem.attrs, accumulate="f32"))

    return [
        product(TensorDesc((*rows, depth), types["query"]), "key", key, DType.F32),
        product(TensorDesc((*rows, key[-1]), types["query"]), "val", value, types["dst"]),
    ]


def gated_mlp_calls(call: str) -> list[str]:
    """Matmul lines for the up, gate and down projections, as in oneDNN's `gated_mlp/ref.hpp`."""
    _, descriptors, attributes, *auxiliary, sizes = call.split(",")
    logged = {name: rest for name, _, rest in (x.partition(":") for x in descriptors.split())}
    dims = re.fullmatch(r"mb(\d+)ic(\d+)oc(\d+)", sizes)
    activation = re.fullmatch(r"alg:(eltwise_\w+)", " ".join(auxiliary))
    if not dims or not activation or logged.keys() != {"src", *_MLP_WEIGHTS, "dst"}:
        raise InvalidProblem("expected a src, three weights, a dst, an activation and three sizes")
    types = {name: read_type(text.partition(":")[0], name) for name, text in logged.items()}
    hidden = types["wei_down"]
    if not hidden.is_float:
        hidden = DType.BF16 if types["src"] == DType.BF16 else DType.F16
    tag = "abc" if re.search(r":[abc]{3}:", logged["src"]) else "ab"
    rows, inputs, outputs = dims.groups()
    items = read_items(attributes)
    gate, up, down = _split_by_weights(items, types)
    gate["fpmath"] = up["fpmath"] = items.get("fpmath", [])
    gate["post-ops"] = [f"{activation[1]}:1", f"binary_mul:f32:{2 ** len(tag) - 1}"]
    down["fpmath"] = [] if types["wei_down"].is_float else ["any:true"]
    down["post-ops"] = items.get("post-ops", [])

    def matmul(src: str, weights: str, dst: str, own: _Items, k: str, n: str) -> str:
        text = " ".join(
            f"attr-{name}:{'+'.join(entries)}" for name, entries in own.items() if entries
        )
        one = "1x" * (tag == "abc")
        tensors = f"src:{src} wei:{logged[weights]} dst:{dst}"
        return f"undef,{tensors},{text},,{rows}x{one}{k}:{one}{k}x{n}"

    gated = f"{hidden}::blocked:{tag}::f0"
    return [
        matmul(logged["src"], "wei_up", f"f32::blocked:{tag}::f0", up, inputs, outputs),
        matmul(logged["src"], "wei_gate", gated, gate, inputs, outputs),
        matmul(gated, "wei_down", logged["dst"], down, outputs, inputs),
    ]


def _split_by_weights(items: _Items, types: dict[str, DType]) -> list[_Items]:
    """The scales and zero points of gate, up and down. A log names all three weights "wei"."""
    shares: dict[str, _Items] = {name: {} for name in _MLP_WEIGHTS}
    for kind in ("scales", "zero-points"):
        entries = items.get(kind, [])
        of_weights = [entry for entry in entries if entry.startswith("wei:")]
        owners = [name for name in shares if len(of_weights) == 3 or types[name].bits < 16]
        if of_weights and len(of_weights) != len(owners):
            raise Unsupported(f"the log does not say which of the weights have {kind}")
        for name, own in shares.items():
            own[kind] = [x for x in entries if x.startswith("src") and name != "wei_down"]
        for name, entry in zip(owners, of_weights, strict=False):
            shares[name][kind].append(entry)
    return list(shares.values())
