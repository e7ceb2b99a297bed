"""Finding oneDNN's records in a log. This runs once per line, so it leaves the fields unparsed."""

from __future__ import annotations

import re
from typing import NamedTuple

from emugpu.errors import InvalidProblem

_LAYERS = ("convolution", "sdpa", "gated_mlp")  # primitives that contain GEMMs
_GEMM_PRIMITIVES = ("matmul", "gemm", "gemm_api", "inner_product", *_LAYERS)

_LIBRARIES = ("onednn", "dnnl", "mkldnn")
_MARKER = re.compile(rf"(?:{'|'.join(_LIBRARIES)})_verbose,")
_MILLISECONDS = r"(?P<ms>\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"  # printf follows the program's locale
_HEAD = re.compile(
    r"(?:v\d+,)?+(?:\d+(?:[.,]\d+)?,)?"  # the format's version and the timestamp
    r"(?:(?P<component>primitive|graph|ukernel|common),)?+"
    r"(?P<operation>[a-z][\w:.+-]*),"
)
_PRIMITIVE = re.compile(r"([cg]pu(?::\d+)?,|(?![cg]pu\b))([a-z]\w*),([^,]*+),")

# v0.x has no attributes, and the BLAS-like calls have no auxiliary field.
# What follows the problem may be a time, a logger's suffix or nothing.
_PRODUCT = re.compile(
    r"(?P<call>[^,]*+,[^,]*+,(?:[^,]*+,){1,2}?"
    r"(?:[-\d*]++(?:x[-\d*]++)++(?::[-\d*x]++)++|(?:mb|b|m|g)[-\d*]+(?:_?[a-z]{1,2}[-\d*]+)+))"
    rf"(?![\w:*-])(?:,{_MILLISECONDS})?"
)
_OTHER = re.compile(rf"(?:[^,]*+,){{5}}{_MILLISECONDS}")
_OTHER_V0 = re.compile(rf"(?:[^,]*+,){{4}}{_MILLISECONDS}")
_PARTITION = re.compile(rf".*(?:[a-z]|\dx\d+),{_MILLISECONDS}(?![\w,])")
_AFTER_A_SPACE = re.compile(r"(?:diff_)?(?:src|wei|bia|dst)(?:_[ab])?[_:]\w+:|attr-")


class Execution(NamedTuple):
    primitive: str
    impl: str
    call: str
    """For a GEMM, the fields from the propagation kind to the sizes. Otherwise empty."""
    seconds: float | None
    on_gpu: bool = False
    """Whether the time was measured on a GPU. False for the lines that emugpu writes."""

    @property
    def is_gpu_gemm(self) -> bool:
        return self.on_gpu and self.primitive not in _LAYERS


def records(line: str) -> list[str]:
    """The text after each "onednn_verbose,". Processes that share a log can mix on one line."""
    before, _, record = line.partition("_verbose,")
    if "_verbose," in record:
        return _MARKER.split(line)[1:]
    return [record] if before.endswith(_LIBRARIES) and before != line else []


def continued(record: str, line: str) -> str:
    """Join a wrapped record to its next line, and restore any space lost at the break."""
    head, tail = record.rstrip("\r\n"), line.strip()
    needs_space = line[:1] == " " and not line[1:2].isspace()
    needs_space |= bool(_AFTER_A_SPACE.match(tail)) and head[-1:].isalnum()
    return head + " " * (needs_space and head[-1:] not in " ,") + tail


def read_record(record: str) -> Execution | None:
    """The call that a record logs; None for a banner, a check or a primitive's creation."""
    head = _HEAD.match(record)
    if head is None:
        raise InvalidProblem("the line ends before it names an operation")
    if head["operation"] != "exec":
        return None
    if head["component"] not in (None, "primitive"):
        return Execution(head["component"], "", "", _seconds(_PARTITION.match(record)))
    found = _PRIMITIVE.match(record, head.end())
    if found is None:
        raise InvalidProblem("the line ends before it names a primitive and its implementation")
    engine, primitive, impl = found.groups()
    if primitive not in _GEMM_PRIMITIVES:
        rest = (_OTHER if engine else _OTHER_V0).match(record, found.end())
        return Execution(primitive, impl, "", _seconds(rest))
    fields = _PRODUCT.match(record, found.end())
    if fields is None and primitive in _LAYERS:
        return Execution(primitive, impl, "", _seconds(_OTHER.match(record, found.end())))
    if fields is None:
        raise InvalidProblem("no problem size where one should be; is the line cut or wrapped?")
    on_gpu = engine.startswith("gpu") and not impl.startswith("emugpu:")
    values = (primitive, impl, fields["call"], _seconds(fields), on_gpu)
    return tuple.__new__(Execution, values)  # faster than the named tuple's own constructor


def _seconds(fields: re.Match[str] | None) -> float | None:
    milliseconds = fields and fields["ms"]
    return float(milliseconds.replace(",", ".")) / 1e3 if milliseconds else None
