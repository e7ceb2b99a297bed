"""The options that say how cases are run, and not what they compute."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.template import DEFAULT_TEMPLATE, read_template
from emugpu.formats.benchdnn.values import one_of, read_flag, read_integer, read_number

# These tune the driver, or oneDNN's CPU engine. They are parsed, but change no result here.
IGNORED: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(
        ("allow-enum-tags-only", "attr-same-pd-check", "canonical", "check-ref-impl"), read_flag
    ),
    **dict.fromkeys(("fast-ref", "fast-ref-gpu", "mem-check"), read_flag),
    **dict.fromkeys(("cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init", "summary"), str),
    **dict.fromkeys(("memory-kind", "mode-modifier", "stream-kind", "sycl-memory-kind"), str),
    **dict.fromkeys(("buffer-prefix", "execution-mode", "num-streams"), str),
    "max-ms-per-prb": read_number,
}

_MODES = {"f": "P", "pc": "CP"} | {mode.lower(): mode for mode in ("C", "P", "CP", *"RLIB")}


@dataclass(frozen=True)
class Controls:
    mode: str = "C"
    engine: str = "cpu"
    verbose: int = 0
    start: int = 0
    repeats: int = 1
    timings: int = 0  # timed runs of each case; 0 lets the timer choose
    template: str = DEFAULT_TEMPLATE
    skip_impl: str = ""
    impl: str = ""
    match: str = ""
    global_skip_impl: str = ""  # the global filters survive --reset, and override the other two
    global_impl: str = ""

    def with_option(self, name: str, text: str) -> Controls:
        field, read = CONTROLS[name]
        value = read(text) if text else getattr(Controls, field)
        # --impl and --skip-impl cancel each other.
        scope = "global_" * field.startswith("global_")
        others = {f"{scope}skip_impl": "", f"{scope}impl": ""} if field.endswith("impl") else {}
        changes: dict[str, Any] = others | {field: value}
        return replace(self, **changes)

    @property
    def filters(self) -> tuple[str, str]:
        """The implementations to skip, and the only ones to take."""
        if self.global_skip_impl or self.global_impl:
            return self.global_skip_impl, self.global_impl
        return self.skip_impl, self.impl

    def after_reset(self, v2: bool) -> Controls:
        return replace(self, skip_impl=self.skip_impl if v2 else "", impl="", match="")

    def __str__(self) -> str:
        """The start of a reproducer line: --matmul, and the controls that are not default."""
        names = ("mode", "engine", "skip-impl", "impl", "global-skip-impl", "global-impl")
        shown = {name: CONTROLS[name][0] for name in names}
        changed = (
            f" --{name}={getattr(self, field)}"
            for name, field in shown.items()
            if getattr(self, field) != getattr(Controls, field)
        )
        return "--matmul" + "".join(changed)


def _read_engine(text: str) -> str:
    if not re.fullmatch("(cpu|gpu)(:[0-9]+)?", text):
        raise InvalidProblem("expected cpu or gpu, with or without :INDEX")
    return text


def _read_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidProblem(f"not a regular expression: {error}") from None


# For each option: the field of `Controls` that it sets, and the parser of its value.
CONTROLS: dict[str, tuple[str, Callable[[str], object]]] = {
    "mode": ("mode", lambda text: _MODES[one_of(text, _MODES, "mode")]),
    "engine": ("engine", _read_engine),
    "verbose": ("verbose", read_integer),
    "start": ("start", read_integer),
    "repeats-per-prb": ("repeats", lambda text: read_integer(text, 1)),
    "fix-times-per-prb": ("timings", lambda text: read_integer(text, 0, 100_000)),
    "perf-template": ("template", read_template),
    "skip-impl": ("skip_impl", str),
    "impl": ("impl", str),
    "global-skip-impl": ("global_skip_impl", str),
    "global-impl": ("global_impl", str),
    "match": ("match", _read_pattern),
}
