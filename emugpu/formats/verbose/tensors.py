"""The memory descriptors of a verbose line."""

from __future__ import annotations

import re
from typing import NamedTuple

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.attributes import with_runtime_dims
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import TensorDesc

_DESCRIPTOR = re.compile(
    r"(?:diff_)?(?P<name>[a-z]+(?:_[ab](?=[_:]))?)[_:](?P<type>\w+)"
    r":\w*:(?P<kind>\w*):(?P<tag>\w*)(?::(?P<strides>\d+(?:x\d+)+))?(?P<flags>:.*)?"
)
_V0_DESCRIPTOR = re.compile(r"f(src|wei|bia|dst):(\w+)")
_NAMES = {"src_a": "src", "src_b": "wei", "bias": "bia"}


class LoggedTensor(NamedTuple):
    """What a line says about one tensor. An empty tag means that it gives no layout."""

    type: DType
    tag: str = ""
    strides: tuple[int, ...] | None = None
    mask: int | None = None

    def desc(self, shape: tuple[int, ...], runtime_mask: int = 0) -> TensorDesc:
        dims = with_runtime_dims(shape, runtime_mask)
        if self.strides is not None:
            return TensorDesc(dims, self.type, self.strides)
        return TensorDesc(dims, self.type, tag=self.tag or None)


def read_tensors(field: str, notes: list[str]) -> dict[str, LoggedTensor]:
    """The tensors under the names src, wei, dst and, if there is one, bia."""
    found = {}
    for word in field.split():
        if old := _V0_DESCRIPTOR.fullmatch(word):
            notes.append("the log gives no types; f32 is assumed")
            if old[2] != "undef":
                found[old[1]] = LoggedTensor(DType.F32, "ba" if old[2].endswith("o") else "")
        elif (match := _DESCRIPTOR.fullmatch(word)) is None:
            raise InvalidProblem(f"malformed memory descriptor {word!r}")
        elif match["type"] != "undef":
            name = _NAMES.get(match["name"], match["name"])
            if name not in ("src", "wei", "bia", "dst"):
                raise Unsupported(f"the tensor {name} is not supported")
            found[name] = _read_tensor(name, match, notes)
    for name in ("src", "wei", "dst"):
        if name not in found:
            raise InvalidProblem(f"no memory descriptor for {name}")
    return found


def read_type(text: str, owner: str) -> DType:
    if text in tuple(DType):
        return DType(text)
    if re.fullmatch(r"(?:bf|tf|nf|[fsu])\d\w*|e8m0|boolean", text):
        raise Unsupported(f"{owner} is {text}, which is not supported")
    raise InvalidProblem(f"{owner} has the unknown type {text!r}")


def _read_tensor(name: str, match: re.Match[str], notes: list[str]) -> LoggedTensor:
    type_, tag = read_type(match["type"], name), match["tag"]
    if match["kind"] == "sparse":
        raise Unsupported(f"{name} is sparse, which is not supported")
    mask = re.search(r"_mask(\d+)", match["flags"] or "")
    strides = tuple(map(int, match["strides"].split("x"))) if match["strides"] else None
    if match["kind"] != "blocked" or tag != tag.lower():
        # The logged engine chose that layout for itself; this GPU would choose a plain one.
        notes.append(f"{name} is {tag or match['kind']} in the log; a plain layout is assumed")
        tag, strides = "", None
    return LoggedTensor(type_, tag, strides, int(mask[1]) if mask else None)
