"""`--grouped`: a mixture of experts, where each range of src's rows has its own weights."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.dims import Dims
from emugpu.formats.benchdnn.values import read_experts, tag_at_rank


def contradictions(case: Case) -> Iterator[str]:
    """The ways in which `--grouped` disagrees with the case's shapes."""
    if (experts := read_experts(case["grouped"])) is None:
        if case.dims.has_experts:
            yield "weights with a dim of experts need --grouped"
    elif not case.dims.has_experts:
        yield "--grouped needs a problem of the form MxK:GxKxN"
    elif experts.dim == 0 and sum(experts.sizes) != case.dims.src[0]:
        yield "the groups' sizes do not add up to M"
    elif len(experts.sizes) != case.dims.weights[0]:
        yield "the weights do not have one matrix for each group"


def products_of(case: Case) -> list[Case]:
    """The plain cases that make up this one: itself, or one for each expert that has rows."""
    experts = read_experts(case["grouped"])
    if experts is None:
        return [case]
    options = {name: text for name, text in case.options.items() if name != "grouped"}
    if tag := tag_at_rank(case["wtag"], 3):
        options["wtag"] = "ab" if tag.lower().index("b") < tag.lower().index("c") else "ba"
    for name in options.keys() & {"attr-scales", "attr-zero-points"}:
        options[name] = re.sub(r"\bwei:([1-9]\d*)\b", _without_first_dim, options[name])
    if "attr-post-ops" in options:
        options["attr-post-ops"] = options["attr-post-ops"].replace(":grouped", ":ab")
    _, k, n = case.dims.weights
    every_dims = (Dims((m, k), (k, n), (m, n), case.dims.name) for m in experts.sizes if m)
    return [replace(case, dims=dims, options=options) for dims in every_dims]


def _without_first_dim(mask: re.Match[str]) -> str:
    """The weights' mask in one expert's product, where a value for each expert is a scalar."""
    return f"wei:{int(mask[1]) >> 1}" if int(mask[1]) > 1 else "wei:0:2"
