"""Expands a benchdnn command line into its cases."""

from __future__ import annotations

import difflib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.case import Case, check_layouts, is_v2
from emugpu.formats.benchdnn.controls import CONTROLS, IGNORED, Controls
from emugpu.formats.benchdnn.dims import Dims, read_dims
from emugpu.formats.benchdnn.options import (
    ALIASES,
    OPTIONS,
    RUNTIME_FLAGS,
    check_value,
    loop_order,
    versions_of,
)
from emugpu.formats.benchdnn.tokens import Token, Tokens
from emugpu.formats.benchdnn.values import read_bias_type, read_flag, read_masks

MAX_CASES_OF_PROBLEM = 1_000_000
MAX_CASES = 10_000_000

_KNOWN = frozenset([*OPTIONS, *ALIASES, *CONTROLS, *IGNORED, "batch"])
_OTHER_DRIVERS = frozenset(
    (
        *("binary", "bnorm", "brgemm", "concat", "conv", "deconv", "eltwise", "gnorm", "graph"),
        *("ip", "lnorm", "lrn", "pool", "prelu", "reduction", "reorder", "resampling", "rnn"),
        *("sdpa", "self", "shuffle", "softmax", "sum", "zeropad"),
    )
)

OptionLists = dict[str, list[str]]


class Job(NamedTuple):
    number: int
    case: Case
    controls: Controls

    def __str__(self) -> str:
        """The arguments that run this case alone."""
        return f"{self.controls} {self.case}"


class Script:
    """A command line and its batch files. Creating one validates all of the input first.

    Iterating reads the input again and expands the cross product of the options, case by case.
    `v2` is true if the input has syntax that only v2 knows, and none that only v3 knows.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self._tokens = Tokens(list(_with_values_joined(arguments)))
        self.v2 = False
        self.trailing: Token | None = None  # an option that no problem follows
        self.modes: set[str] = set()
        self._versions: set[int] = set()
        self.size = 0  # the number of cases, before --match drops any
        for token, dims, lists, controls in self._problems():
            try:
                self._add(dims, lists, controls)
            except InvalidProblem as error:
                raise token.error(error) from None
        self.v2 = self._versions == {2}

    def __iter__(self) -> Iterator[Job]:
        numbers = itertools.count()
        for _, dims, lists, controls in self._problems():
            for case in _cases(dims, lists, self.v2):
                if not controls.match or re.search(controls.match, str(case)):
                    yield from (Job(next(numbers), case, controls) for _ in range(controls.repeats))

    def _add(self, dims: Dims, lists: OptionLists, controls: Controls) -> None:
        count = _count(lists) * controls.repeats
        self.size += count
        if count > MAX_CASES_OF_PROBLEM or self.size > MAX_CASES:
            raise InvalidProblem(
                f"its cross product has {count:,} cases, which makes {self.size:,} so far; the "
                f"limits are {MAX_CASES_OF_PROBLEM:,} for a problem and {MAX_CASES:,} in all"
            )
        check_layouts(dims, lists)
        _check_runtime_spelling(dims, lists)
        self.modes.add(controls.mode)
        if is_v2(dims, {}):
            self._versions.add(2)

    def _problems(self) -> Iterator[tuple[Token, Dims, OptionLists, Controls]]:
        """Each problem, with the option lists and controls that apply to it."""
        lists: OptionLists = {}
        controls = Controls()
        for token in self._tokens:
            try:
                if token.text == "--reset":
                    lists, controls = {}, controls.after_reset(self.v2)
                elif not token.text.startswith("-"):
                    self.trailing = None
                    yield token, read_dims(token.text, "grouped" in lists), lists, controls
                elif token.text != "--matmul":
                    controls = self._set(token.text, lists, controls)
                    self.trailing = token
            except InvalidProblem as error:
                raise token.error(error) from None

    def _set(self, option: str, lists: OptionLists, controls: Controls) -> Controls:
        name, equals, text = re.sub("^-v(?=[0-9])", "--verbose=", option).partition("=")
        name = ALIASES.get(name[2:], name[2:]) if name.startswith("--") else name
        if name in _OTHER_DRIVERS:
            raise InvalidProblem(
                "that is another of benchdnn's drivers; only --matmul is supported"
            )
        if name not in _KNOWN:
            close = difflib.get_close_matches(name[:40], [*_KNOWN, "matmul", "reset"], 1)
            hint = f"did you mean --{close[0]}?" if close else "only --matmul's are supported"
            raise InvalidProblem(f"unknown option; {hint}")
        if not equals:
            raise InvalidProblem(f"expected --{name}=VALUE")
        if name in CONTROLS:
            return controls.with_option(name, text)
        if name in OPTIONS:
            texts = text.split(",")
            for each in texts:
                check_value(name, each)
            for replaced in ("cfg", "dt") if name in ("cfg", "dt") else (name,):
                lists.pop(replaced, None)
            if text:
                lists[name] = texts
                self._versions |= versions_of(name, texts)
        elif text:
            IGNORED[name](text)
        return controls


def _with_values_joined(arguments: Sequence[str]) -> Iterator[str]:
    """The arguments with `--dt f16` rewritten as `--dt=f16`, which is benchdnn's form."""
    rest = iter(arguments)
    for argument in rest:
        lacks_value = argument.startswith("--") and argument[2:] in _KNOWN
        value = next(rest, None) if lacks_value else None
        yield argument if value is None else f"{argument}={value}"


def _biases(lists: OptionLists) -> Iterator[tuple[str, list[str]]]:
    """Each bias type and its masks. Without a bias, the masks make no cases."""
    for type_ in lists.get("bia_dt", [""]):
        yield type_, lists.get("bia_mask", [""]) if type_ and read_bias_type(type_) else [""]


def _count(lists: OptionLists) -> int:
    others = (len(texts) for name, texts in lists.items() if not name.startswith("bia_"))
    return math.prod(others) * sum(len(masks) for _, masks in _biases(lists))


def _cases(dims: Dims, lists: OptionLists, v2: bool) -> Iterator[Case]:
    loops = {
        name: [{name: text} if text else {} for text in texts]
        for name, texts in lists.items()
        if not name.startswith("bia_")
    }
    loops["bia_dt"] = [
        {"bia_dt": type_, "bia_mask": mask} for type_, masks in _biases(lists) for mask in masks
    ]
    for choices in itertools.product(*(loops[name] for name in loop_order(v2) if name in loops)):
        options = {name: text for choice in choices for name, text in choice.items()}
        case_is_v2 = is_v2(dims, options, otherwise=v2)
        flags = [read_flag(options.pop(name, "0")) for name in RUNTIME_FLAGS]
        if any(flags):
            options["runtime_dims_masks"] = _as_masks(len(dims.dst) - 2, *flags)
        yield Case(dims, options, case_is_v2)


def _as_masks(batch_dims: int, *flags: bool) -> str:
    batch, m, n, k = flags
    src, weights = (batch * batch_dims | (i | j << 1) << batch_dims for i, j in ((m, k), (k, n)))
    return f"{src}:{weights}"


def _check_runtime_spelling(dims: Dims, lists: OptionLists) -> None:
    if dims.by_letter:
        if any(any(read_masks(text or "0")) for text in lists.get("runtime_dims_masks", ())):
            raise InvalidProblem("this form takes --runtime_m and the like, not masks")
        return
    for name in RUNTIME_FLAGS:
        if any(read_flag(text or "0") for text in lists.get(name, ())):
            raise InvalidProblem(f"this form takes --runtime_dims_masks, not --{name}")
