"""Plots of predictions: a roofline, a sweep over one size, and a map of work-groups."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.model.roofline import least_bytes, operations
from emugpu.model.timeline import timeline
from emugpu.planning.prediction import call_of, peak_gflops, predict
from emugpu.planning.strategy_names import strategy_name
from emugpu.plans.geometry import along_m_and_n, group_shape
from emugpu.plans.launches import TiledLaunches
from emugpu.plans.limits import input_family
from emugpu.plans.plan import Plan
from emugpu.reports.prediction_report import trust
from emugpu.system import import_extra

Figure = Any

_FORMATS = ("png", "svg", "pdf")
_MARKERS = "osD^vP*X<>pdhH8"
_MOST_LINES = 150  # grid lines per side of the tile map; more would hide its colours


def picture_format(path: Path) -> str:
    if (suffix := path.suffix.lower().removeprefix(".")) not in _FORMATS:
        raise InvalidProblem(f"cannot draw {path}: expected a name that ends in .png, .svg or .pdf")
    return suffix


def rendered(draw: Callable[[], Figure], format_: str) -> bytes:
    data = io.BytesIO()
    # Matplotlib would take its settings from a matplotlibrc in the working folder.
    with import_extra("matplotlib.style", "model").context("default"):
        draw().savefig(data, format=format_, dpi=110)
    return data.getvalue()


def roofline(series: Sequence[Sequence[Plan]]) -> Figure:
    """A roofline plot. Each series has the plans of one device."""
    _require_work(series)
    figure = _figure(8, 5)
    axes = figure.subplots()
    intensities = [[operations(plan) / least_bytes(plan) for plan in plans] for plans in series]
    ridges = [peak_gflops(plans[0]) / plans[0].target.memory_gbs for plans in series]
    marks = [*itertools.chain(*intensities), *ridges]
    for plans, intensity, ridge in zip(series, intensities, ridges, strict=True):
        x = np.array([min(marks) / 4, ridge, max(marks) * 4])
        roof = np.minimum(x * plans[0].target.memory_gbs, peak_gflops(plans[0]))
        (line,) = axes.loglog(x, roof, label=_device_label(plans[0]))
        rates = [predict(plan).gflops for plan in plans]
        axes.plot(intensity, rates, "o", color=line.get_color(), ms=7 if len(plans) < 9 else 3)
    family = input_family(series[0][0].arithmetic.dot)
    axes.set(xlabel="operations per byte of the operands", ylabel="GFLOP/s")
    axes.set_title(
        f"Roofline for {family}, and the predicted rates of\n{_subject(series[0])}", size=11
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def sweep_chart(series: Sequence[Sequence[Plan]], sizes: Sequence[int], name: str) -> Figure:
    """Time and share of peak against one size. A marker shows where each kernel takes over."""
    figure = _figure(9, 6.5)
    upper, lower = figure.subplots(2, sharex=True)
    markers: dict[str, str] = {}
    for plans in series:
        predictions = [predict(plan) for plan in plans]
        shares = [100 * each.share_of_peak for each in predictions]
        times = [1e3 * each.seconds for each in predictions]
        (line,) = upper.plot(sizes, times, label=_device_label(plans[0]))
        lower.plot(sizes, shares, color=line.get_color())
        kernels = [_kernel_label(plan) for plan in plans]
        for index, kernel in enumerate(kernels):
            if index == 0 or kernel != kernels[index - 1]:
                marker = markers.setdefault(kernel, _MARKERS[len(markers) % len(_MARKERS)])
                lower.plot(sizes[index], shares[index], marker, color=line.get_color(), mec="black")
    for kernel, marker in markers.items():
        lower.plot([], [], marker, color="white", mec="black", label=kernel)
    if len(series) > 1:
        upper.set_yscale("log")
    upper.set(ylabel="predicted time, ms")
    upper.set_title(f"Predicted time of {_subject(series[0])}", size=11)
    lower.set(xlabel=name, ylabel="share of peak, %", ylim=(0, 100))
    upper.legend(loc="best")
    lower.legend(title="kernel from here on", loc="best", fontsize=8, ncols=1 + len(markers) // 5)
    for axes in (upper, lower):
        axes.grid(alpha=0.3)
    return figure


def tile_map(plan: Plan) -> Figure:
    """The work-groups over one batch entry of the result, coloured by when they start."""
    _require_work([[plan]])
    call = call_of(plan)
    launches, strategy, gemm = call.plan.launches, plan.strategy, call.plan.gemm
    if not isinstance(launches, TiledLaunches):
        raise Unsupported(f"{plan.impl} has no tiles to map; name a strategy to give it some")
    boxes, starts = [], []
    for work, _, _, spans in timeline(call, launches.counts[1] * launches.counts[2]):
        launch = work.launch
        wg_m, wg_n = group_shape(strategy, launch)
        width, height = wg_m * strategy.unroll_m, wg_n * strategy.unroll_n
        for span in (span for span in spans if span.group[2] == 0):
            along_m, along_n = along_m_and_n(strategy, *span.group[:2])
            x, y = launch.start_m + along_m * width, launch.start_n + along_n * height
            boxes.append([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])
            starts.append(span.start * 1e6)

    figure = _figure(8, 6.2)
    axes = figure.subplots()
    right, bottom = np.max(boxes, axis=(0, 1))
    collections = import_extra("matplotlib.collections", "model")
    edge = 0.9 if len(boxes) < 2000 else 0
    shapes = collections.PolyCollection(boxes, array=starts, cmap="viridis", ec="black", lw=edge)
    axes.add_collection(shapes)
    if max(right / strategy.unroll_m, bottom / strategy.unroll_n) <= _MOST_LINES:
        style = {"color": "white", "lw": 0.3, "alpha": 0.6}
        axes.vlines(np.arange(0, right, strategy.unroll_m), 0, bottom, **style)
        axes.hlines(np.arange(0, bottom, strategy.unroll_n), 0, right, **style)
    outside = {"fc": "white", "ec": "crimson", "alpha": 0.75, "hatch": "////", "lw": 0, "zorder": 3}
    axes.fill(
        [gemm.m, right, right, 0, 0, gemm.m], [0, 0, bottom, bottom, gemm.n, gemm.n], **outside
    )
    axes.set(xlim=(0, right), ylim=(bottom, 0), xlabel="column of the result (N)", ylabel="row (M)")
    axes.set_title(
        f"{plan.problem} on {_device_label(plan)}, {_kernel_label(plan)}\n"
        "black: work-groups; white: threads' tiles; hatched: outside the result",
        size=10,
    )
    figure.colorbar(shapes, label="predicted start of the work-group, µs")
    return figure


def _figure(width: float, height: float) -> Figure:
    figures = import_extra("matplotlib.figure", "model")
    return figures.Figure((width, height), layout="constrained")


def _require_work(series: Sequence[Sequence[Plan]]) -> None:
    for plan in itertools.chain(*series):
        if not predict(plan).counts.multiply_adds:
            raise Unsupported(f"{plan.problem} has no multiply-adds, so there is nothing to draw")


def _device_label(plan: Plan) -> str:
    # Matplotlib reads $ as the start of a formula, and hides a label that starts with _.
    name = plan.target.name.replace("$", r"\$")
    return f"{' ' * name.startswith('_')}{name} ({trust(plan)})"


def _kernel_label(plan: Plan) -> str:
    tiled = plan.strategy.kind == "tiled"
    return strategy_name(plan.strategy) if tiled else plan.impl


def _subject(plans: Sequence[Plan]) -> str:
    first, last = str(plans[0].problem), str(plans[-1].problem)
    return first if first == last else f"{first.split()[0]} to {last}"
