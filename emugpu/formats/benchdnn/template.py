"""`--perf-template`: the line that performance mode prints for each case."""

from __future__ import annotations

import re
from collections.abc import Mapping

from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.values import quoted

DEFAULT_TEMPLATE = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%-time%,%-Gflops%,%0time%,%0Gflops%"

_PRESETS = {
    "def": DEFAULT_TEMPLATE,
    "csv": "perf,%engine%,%impl%,%name%,%sdt%,%stag%,%wtag%,%dtag%,%attr%,%DESC%,"
    "%Gops%,%-time%,%-Gflops%,%0time%,%0Gflops%",
}
_TEXTS = ("engine", "impl", "name", "prb", "desc", "DESC", "idx", "driver", "attr")
_TEXTS_OF_TENSORS = ("cfg", "dt", "sdt", "stag", "wtag", "dtag")
_FIELD = re.compile("%([^%]*)%")
_FIGURE = re.compile(
    "([-0+]?)([KMG]?)(time|ctime|cpdtime|cptime|ops|flops|bw|iobytes|ibytes|obytes)"
)
_UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}


def read_template(text: str) -> str:
    for field in _FIELD.findall(text):
        if field not in _TEXTS + _TEXTS_OF_TENSORS and not _FIGURE.fullmatch(field):
            raise InvalidProblem(
                f"unknown field {quoted(field)}; expected time, ctime, cpdtime, cptime, ops, "
                "flops, bw, iobytes, ibytes, obytes, " + ", ".join(_TEXTS + _TEXTS_OF_TENSORS)
            )
    return _PRESETS.get(text, text)


def fill(
    template: str,
    texts: Mapping[str, str],
    seconds: tuple[float, float, float],
    ops: int,
    sizes: tuple[int, int],
    planning: float,
) -> str:
    """Fill in the template's fields for one case.

    `seconds` are the minimum, mean and maximum times. `sizes` are the bytes of the inputs and of
    the outputs. `planning` is the time to plan, in seconds, reported as primitive creation time.
    """
    size = sum(sizes)

    def value(field: re.Match[str]) -> str:
        figure = _FIGURE.fullmatch(field[1])
        if figure is None:
            return texts[field[1]]
        which, unit, name = figure.groups()
        time = seconds["-0+".index(which or "-")]
        rate = 1 / time if time else 0.0
        figures = {"time": time * 1e3, "ops": ops, "iobytes": size}
        figures |= {"ibytes": sizes[0], "obytes": sizes[1], "cptime": 0.0}
        figures |= dict.fromkeys(("ctime", "cpdtime"), planning * 1e3)
        figures |= {"flops": ops * rate, "bw": size * rate}
        return f"{figures[name] / _UNITS[unit]:g}"

    return _FIELD.sub(value, template)
