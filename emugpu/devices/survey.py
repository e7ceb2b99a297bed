"""What a survey found on one card: cuBLAS's kernels, and the decision trees that choose one."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple

from emugpu.devices.architecture import DATA
from emugpu.devices.decision_tree import FEATURE_BITS, LEAF, DecisionTree
from emugpu.devices.fields import Between, as_choice, as_list, as_record, non_defaults
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.survey_shape import FEATURES, LAYOUTS, TYPES, Shape
from emugpu.devices.units import UNITS
from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer

SHIPPED = ("h100", "h200")
MOST_KERNELS, MOST_PARTS, MOST_SUPPORT = 2**12, 2**16, 12


class Leaf(NamedTuple):
    """A tree's answer, or arrays of them: a kernel's number and its split-K partitions.

    `support` is the bit length of the number of surveyed shapes around it that are summed alike.
    """

    kernel: Any
    parts: Any
    support: Any

    @property
    def value(self) -> Any:
        return self.support << 28 | self.kernel << 16 | self.parts - 1

    @classmethod
    def of(cls, value: Any) -> Leaf:
        return cls((value >> 16) % MOST_KERNELS, value % MOST_PARTS + 1, value >> 28)


@dataclass(frozen=True)
class SurveyedKernel:
    """`order` gave the card's bits if the kernel `is_confirmed`, and is a guess otherwise."""

    name: str
    order: KernelOrder
    is_confirmed: bool = True


@dataclass(frozen=True)
class Form:
    """The choices for some types and one layout, either batched or not.

    `unsplit` is the kernel for every shape that `cannot_be_split`, if the card obeys that rule.
    `chances` are the percentages of held-out shapes whose order was right, by the leaf's support.
    """

    types: tuple[Annotated[str, TYPES], ...]
    layout: Annotated[str, LAYOUTS]
    is_batched: bool
    chances: tuple[Annotated[int, Between(0, 100)], ...]
    tree: Annotated[str, _as_string] = field(repr=False)
    unsplit: Annotated[int, Between(0, MOST_KERNELS - 1)] | None = None

    @property
    def decision_tree(self) -> DecisionTree:
        return _decoded(self.tree)


@lru_cache(maxsize=64)
def _decoded(tree: str) -> DecisionTree:
    """Cached here and not in the form, so that a pickled device stays small."""
    return DecisionTree.decoded(tree, len(FEATURES))


@dataclass(frozen=True)
class Survey:
    """`unit` is the matrix unit with which the orders were confirmed. `listed` are the shapes that
    were surveyed by request."""

    card: str
    software: str
    unit: Annotated[str, ("none", *UNITS)]
    kernels: tuple[SurveyedKernel, ...] = field(repr=False)
    forms: tuple[Form, ...] = field(repr=False)
    listed: Annotated[frozenset[Shape], as_shapes] = field(default=frozenset(), repr=False)

    def form(self, shape: Shape) -> Form | None:
        forms = (each for each in self.forms if shape.type in each.types)
        wanted = shape.layout, shape.batch > 1
        return next((each for each in forms if (each.layout, each.is_batched) == wanted), None)


def as_survey(given: object, name: str) -> Survey | str:
    """A validated survey, or the name of one that comes with emugpu."""
    if isinstance(given, Survey):
        return given
    if not isinstance(given, dict):
        return str(as_choice(given, name, SHIPPED))
    survey: Survey = as_record(given, name, Survey)
    for form in survey.forms:
        try:
            _check_form(form, len(survey.kernels))
        except ValueError as error:
            where = f"the tree for {' '.join((*form.types, form.layout))} in {name}"
            raise InvalidProblem(f"{where} is damaged: {error}") from None
    return survey


def _check_form(form: Form, kernels: int) -> None:
    leaves = Leaf.of(form.decision_tree.values[form.decision_tree.features == LEAF])
    if max(leaves.kernel.max(), form.unsplit or 0) >= kernels:
        raise ValueError("it names a kernel that the survey lacks")
    if leaves.support.max() >= len(form.chances):
        raise ValueError("it has too few chances")


def survey_of(given: Survey | str) -> Survey:
    return _shipped(given) if isinstance(given, str) else given


@cache
def _shipped(card: str) -> Survey:
    """Its trees are decoded only when they are needed."""
    content = json.loads((DATA / "cublas" / f"{card}.json").read_bytes())
    survey: Survey = as_record(content, card, Survey)
    return survey


def survey_json(survey: Survey) -> dict[str, Any]:
    kernels = [vars(each) | {"order": non_defaults(each.order)} for each in survey.kernels]
    return {
        **{name: getattr(survey, name) for name in ("card", "software", "unit")},
        "kernels": kernels,
        "forms": [non_defaults(each) for each in survey.forms],
        "listed": sorted(survey.listed),
    }


def as_shapes(given: object, name: str) -> frozenset[Shape]:
    return frozenset(_as_shape(each, name) for each in as_list(given, name))


def _as_shape(given: object, name: str) -> Shape:
    if len(values := as_list(given, name)) != len(Shape._fields):
        raise InvalidProblem(f"{name} has {given!r}; expected {', '.join(Shape._fields)}")
    form = map(as_choice, values[:3], [name] * 3, (TYPES, LAYOUTS, (False, True)))
    return Shape(*form, *(as_integer(size, name, 1, 2**FEATURE_BITS - 1) for size in values[3:]))


def _as_string(given: object, name: str) -> str:
    if not isinstance(given, str):
        raise InvalidProblem(f"{name} is a {type(given).__name__}; expected text")
    return given
