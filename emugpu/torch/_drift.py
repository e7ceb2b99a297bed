"""The result of `compare`: each module's error, as a table, a plot or JSON."""

from __future__ import annotations

import math
import numbers
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.quantities import counted
from emugpu.reports.table import table
from emugpu.system import import_extra, replacing
from emugpu.terminal import printable
from emugpu.tools.performance.pictures import picture_format, rendered
from emugpu.torch._report import Report

_SHOWN = 15


@dataclass
class ModuleDrift:
    """The error of one module's outputs against the reference's, over all its calls.

    `error` is the largest absolute difference, including what earlier modules caused, and
    `relative_error` divides it by the reference's largest magnitude. `own_error` is the relative
    error that the module's own code adds, without that of the modules it calls. `finite` is False
    if the module gave an infinity or a NaN where the reference did not.
    """

    name: str
    calls: int = 0
    error: float = 0.0
    relative_error: float = 0.0
    own_error: float = 0.0
    finite: bool = True


@dataclass(repr=False)
class Drift:
    """The errors of all `modules`, in the order in which they finish. The whole model is last.

    `against` is "f32" or the other device's name. `report` is the `emulate` report of the run.
    """

    device: str
    against: str
    modules: list[ModuleDrift]
    report: Report

    @property
    def worst(self) -> list[ModuleDrift]:
        """The modules by their own error, the largest first."""
        return sorted(self.modules, key=lambda module: -module.own_error)

    @property
    def first_not_finite(self) -> ModuleDrift | None:
        return next((module for module in self.modules if not module.finite), None)

    def assert_within(self, tolerance: float) -> None:
        """Fail, naming the first module whose accumulated relative error is beyond `tolerance`."""
        __tracebackhide__ = True
        if not isinstance(tolerance, numbers.Real) or not 0 <= tolerance < math.inf:
            raise InvalidProblem(f"tolerance is {tolerance!r}; expected a number of at least 0")
        for module in self.modules:
            if module.relative_error > tolerance:
                found = (
                    f"is off by {module.relative_error:.2g}" if module.finite else "is not finite"
                )
                raise AssertionError(
                    f"{printable(module.name)} {found} on {self.device} against {self.against}, "
                    f"and is the first module beyond {tolerance:g}; "
                    f"its own error is {module.own_error:.2g}"
                )

    def to_json(self) -> dict[str, Any]:
        """The errors as plain lists and dicts. An infinite error is None, since JSON lacks it."""
        first = self.first_not_finite
        return {
            "device": self.device,
            "against": self.against,
            "first_not_finite": first and first.name,
            "modules": [
                {key: None if value == math.inf else value for key, value in asdict(x).items()}
                for x in self.modules
            ],
        }

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of both errors, module by module. `path` is a .png, .svg or .pdf."""
        figure = import_extra("matplotlib.figure", "model").Figure((9, 4.5), layout="constrained")
        axes = figure.subplots()
        axes.plot([x.relative_error or math.nan for x in self.modules], "-", label="accumulated")
        axes.plot([x.own_error or math.nan for x in self.modules], ".", label="own")
        if any(0 < module.relative_error < math.inf for module in self.modules):
            axes.set_yscale("log")
        marked = self.first_not_finite or self.worst[0]
        what = "the largest own error" if marked.finite else "the first that is not finite"
        label = f"{what}: {printable(marked.name)}"
        axes.axvline(self.modules.index(marked), color="grey", ls=":", label=label)
        axes.set(xlabel="modules, in the order in which they finish", ylabel="relative error")
        axes.set_title(f"{self.device} against {self.against}", parse_math=False)
        for text in axes.legend().get_texts():
            text.set_parse_math(False)
        if path is not None:
            content = rendered(lambda: figure, picture_format(Path(path)))
            with replacing(Path(path)) as file:
                file.write(content)
        return figure

    def __str__(self) -> str:
        rows = []
        for x in self.worst[:_SHOWN]:
            errors = f"{x.own_error:.1e}", f"{x.relative_error:.1e}", f"{x.error:.2g}"
            rows.append([x.name, str(x.calls), *errors])
        lines = table(["module", ">calls", ">own error", ">accumulated", ">absolute"], rows)
        if len(self.modules) > _SHOWN:
            lines.append(f"and {len(self.modules) - _SHOWN} more modules, with smaller own errors")
        last = self.modules[-1]
        lines.append(
            f"{last.name} on {self.device}, against {self.against}: off by up to "
            f"{last.error:.2g}, which is {last.relative_error:.1e} of its largest output"
        )
        if (first := self.first_not_finite) is not None:
            lines.append(f"the first module that is not finite is {first.name}")
        if missed := sum(x.calls for x in self.report.missed):
            lines.append(f"emugpu did not emulate {counted(missed, 'call')}; see .report.missed")
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Drift of {len(self.modules)} modules: {self.device} against {self.against}>"
