"""One test case: sizes, and one value for each option, as text that is cheap to send to workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import OperandText, ParamText, PostOpText
from emugpu.formats.benchdnn.attributes import (
    PolicyText,
    read_dropout,
    read_output_scale,
    read_params,
    read_post_ops,
)
from emugpu.formats.benchdnn.dims import Dims, read_dims
from emugpu.formats.benchdnn.options import OPTIONS, TAGS, check_value, versions_of
from emugpu.formats.benchdnn.values import quoted, read_cfg, read_strides, read_types, tag_at_rank


@dataclass(frozen=True)
class Case:
    dims: Dims
    options: Mapping[str, str]  # those that were given
    v2: bool = False

    def __getitem__(self, name: str) -> str:
        return self.options.get(name) or OPTIONS[name].default

    @property
    def types(self) -> tuple[str, ...]:
        return read_cfg(self["cfg"]) if "cfg" in self.options else read_types(self["dt"])

    @property
    def params(self) -> tuple[ParamText, ...]:
        scales = read_output_scale(self["attr-oscale"]) + read_params(self["attr-scales"], "scale")
        zero_points = read_params(self["attr-zero-points"], "zero_point")
        return tuple(map(self._at_rank, scales + zero_points))

    def _at_rank(self, param: PolicyText) -> ParamText:
        """The parameter with its mask for this rank. v3 counts some policies from the last dim."""
        policy, text = param.policy, param.text
        if self.v2:
            from_the_end = policy in ("per_oc", "per_ocic") and "zero" not in text.name
        else:
            from_the_end = policy in ("per_oc", "per_ocic", "per_dim_1")
        mask = text.mask << len(self.dims.dst) - 2 if from_the_end else text.mask
        return replace(text, mask=mask, is_fixed=self.v2 and not text.mask and not param.starred)

    @property
    def post_ops(self) -> tuple[PostOpText, ...]:
        return read_post_ops(self["attr-post-ops"], self.v2)

    def __str__(self) -> str:
        """The options that differ from their defaults, then the problem."""
        shown = {
            name: self.options[name]
            for name, option in OPTIONS.items()
            if self.options.get(name, "") not in ("", option.default)
        }
        if shown.get("runtime_dims_masks") == "0":
            del shown["runtime_dims_masks"]
        if "bia_dt" not in shown:
            shown.pop("bia_mask", None)
        post_ops_in_v3 = read_post_ops(self["attr-post-ops"])
        differs = "attr-zero-points" in shown or self.post_ops != post_ops_in_v3
        if self.v2 and differs and not {"cfg", "dt"} & set(shown):
            shown = {"cfg": "f32"} | shown  # or it would be read back as v3
        return " ".join([*(f"--{name}={text}" for name, text in shown.items()), str(self.dims)])


def is_v2(dims: Dims, options: Mapping[str, str], otherwise: bool = False) -> bool:
    """Whether a case is in v2's syntax. If it is valid in both versions, `otherwise` decides."""
    versions = {each for name, text in options.items() for each in versions_of(name, [text])}
    if "dt" in options and not {"cfg", "attr-oscale"} & set(options):
        versions.discard(2)  # early v3 still put a * after its values
    return dims.by_letter or dims.with_dst or 2 in versions or (otherwise and 3 not in versions)


def check_layouts(dims: Dims, lists: Mapping[str, Sequence[str]]) -> None:
    """Refuse any listed tag or stride that does not suit the problem's rank."""
    rank = len(dims.dst)
    tags = [(name, tag) for name in TAGS for tag in lists.get(name, ()) if tag not in ("", "any")]
    for text in filter(None, lists.get("strides", ())):
        for name, strides in zip(TAGS, read_strides(text), strict=True):
            if strides is not None and len(strides) != rank:
                raise InvalidProblem(f"--strides={text} does not suit a problem of {rank} dims")
            if strides is not None and name in dict(tags):
                raise InvalidProblem(f"--strides={text} and --{name} describe the same tensor")
    for text in lists.get("attr-post-ops", ()):
        binaries = (op for op in read_post_ops(text) if isinstance(op, OperandText))
        tags += [("attr-post-ops", tag) for op in binaries for tag in (op.tag, op.condition_tag)]
    dropouts = map(read_dropout, lists.get("attr-dropout", ()))
    tags += [("attr-dropout", dropout[1]) for dropout in dropouts if dropout and dropout[1]]
    for name, tag in tags:
        try:
            tag_at_rank(tag, len(dims.weights) if name == "wtag" else rank)
        except InvalidProblem:
            raise InvalidProblem(
                f"the tag {tag} of --{name} does not suit a problem of {rank} dims"
            ) from None


def read_case(problem: str | Dims, options: Mapping[str, str]) -> Case:
    """A single case, from a problem and options named without their dashes."""
    for name, text in options.items():
        try:
            check_value(name, text)
        except InvalidProblem as error:
            raise InvalidProblem(f"{quoted(f'--{name}={text}')}: {error}") from None
    try:
        dims = read_dims(problem) if isinstance(problem, str) else problem
        check_layouts(dims, {name: [text] for name, text in options.items()})
    except InvalidProblem as error:
        raise InvalidProblem(f"{quoted(str(problem))}: {error}") from None
    return Case(dims, options, is_v2(dims, options))
