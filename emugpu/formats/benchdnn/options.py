"""The options that describe a case: each one's default, its reader and its version."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn import attributes, values


class Option(NamedTuple):
    default: str
    read: Callable[[str], object]
    version: int | None = None  # set if only that major version has the option


RUNTIME_FLAGS = ("runtime_mb", "runtime_m", "runtime_n", "runtime_k")
TAGS = ("stag", "wtag", "dtag")

# In the order in which a reproducer line lists them.
OPTIONS = {
    "cfg": Option("f32", values.read_cfg, 2),
    "dt": Option("f32", values.read_types, 3),
    **dict.fromkeys(TAGS, Option("any", values.read_tag)),
    "encoding": Option("::", values.read_sparse, 3),
    "grouped": Option("", values.read_experts, 3),
    "strides": Option("::", values.read_strides),
    **dict.fromkeys(RUNTIME_FLAGS, Option("0", values.read_flag, 2)),
    "runtime_dims_masks": Option("0:0", values.read_masks),
    "bia_dt": Option("undef", values.read_bias_type),
    "bia_mask": Option("2", values.read_integer),
    "attr-oscale": Option("", attributes.read_output_scale, 2),
    "attr-scales": Option("", partial(attributes.read_params, kind="scale"), 3),
    "attr-zero-points": Option("", partial(attributes.read_params, kind="zero_point")),
    # Precomputed sums of src only save a kernel time, so they are parsed and then ignored.
    "attr-precomputed-reductions": Option("", partial(attributes.read_params, kind="reduction"), 3),
    "attr-post-ops": Option("", attributes.read_post_ops),
    "attr-scratchpad": Option(
        "library", partial(values.one_of, choices=("library", "user"), what="mode")
    ),
    "attr-fpmath": Option("strict", attributes.read_fpmath, 3),
    "attr-acc-mode": Option("strict", attributes.read_accumulation, 3),
    "attr-deterministic": Option("false", values.read_flag, 3),
    "attr-dropout": Option("", attributes.read_dropout, 3),
    "attr-rounding-mode": Option("", attributes.read_rounding, 3),
}

ALIASES = {"bia-dt": "bia_dt", "bia-mask": "bia_mask"}


def loop_order(v2: bool) -> list[str]:
    """The options in the order of benchdnn's nested loops over their values, outermost first."""
    innermost = ["bia_dt", "bia_mask", *(["runtime_dims_masks"] if v2 else [])]
    return [name for name in OPTIONS if name not in innermost] + innermost


def versions_of(name: str, texts: Iterable[str]) -> set[int]:
    """The major version of benchdnn that these values imply, as a set. Empty if any will do."""
    if name == "attr-zero-points" and any("*" in text for text in texts):
        return {2}
    version = OPTIONS[name].version
    return set() if version is None else {version}


def check_value(name: str, text: str) -> None:
    """Refuse a malformed value of an option. An empty one stands for the default."""
    if "," in text:
        raise InvalidProblem("expected one value, not a list")
    OPTIONS[name].read(text or OPTIONS[name].default)
