"""`emulate`, and its counterpart for a whole process under `emugpu exec`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from emugpu.api.options import resolve_options
from emugpu.api.plans import check_options
from emugpu.devices.device import Device
from emugpu.devices.files import DeviceLike, as_device
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import Attributes
from emugpu.torch import _kernels
from emugpu.torch._dispatcher import ProcessWideChange
from emugpu.torch._frame_stack import keep_a_spare_block
from emugpu.torch._gpu.autocast import gpu_autocast
from emugpu.torch._gpu.autocast_in_blocks import one_autocast
from emugpu.torch._gpu.install import shown_gpu
from emugpu.torch._operator_runner import OperatorRunner
from emugpu.torch._products import MatmulRunner, missed_error
from emugpu.torch._report import Report
from emugpu.torch._this_thread import _this
from emugpu.torch._thread_dispatch import is_intercepting, set_intercepting

_until_exit = ExitStack()


@contextmanager
def emulate(
    device: DeviceLike | None = None,
    *,
    operators: str = "all",
    backend: str | None = None,
    impl: str | None = None,
    compare: bool = True,
    strict: bool = False,
    strategy: Strategy | None = None,
    fpmath: str | None = None,
    accumulate: str | None = None,
    deterministic: bool | None = None,
    race_seed: int | None = None,
) -> Iterator[Report]:
    """Send this thread's operators to emugpu, and yield a report of them.

    Products of meta tensors are planned and reported, but not computed.

    Args:
        operators: "all" that are known for the device, or only "products" and convolutions.
        device, backend, impl, strategy, race_seed: As for `emugpu.matmul`.
        fpmath, accumulate, deterministic: As for `emugpu.matmul`. By default, PyTorch's settings.
        compare: Repeat each product in float64, to report its error.
        strict: Raise `Unsupported` for an operator that PyTorch had to compute itself.
    """
    if operators not in ("all", "products"):
        raise InvalidProblem(f"operators is {operators!r}; expected 'all' or 'products'")
    options = resolve_options({}, device, backend, impl, strategy)
    options = options._replace(device=as_device(options.device))
    # A misspelt choice fails here, and not somewhere inside the model.
    check_options(options)
    Attributes(fpmath=fpmath, accumulate=accumulate)
    modes = {"fpmath": fpmath, "accumulate": accumulate}
    modes |= {"deterministic": deterministic, "race_seed": race_seed}  # type: ignore[dict-item]
    given = {name: value for name, value in modes.items() if value is not None}
    runner = MatmulRunner(options, given, compare, strict, operators == "all")
    this_thread = _emulating_this_thread(runner)
    with unfused_layers, _opened(runner), this_thread, gpu_autocast(), one_autocast():
        yield runner.report
    if strict:
        for missed in runner.report.missed:  # on another thread, or the model caught the error
            raise missed_error(missed.name, missed.op, missed.reason)


def emulate_process(device: Device, race_seed: int | None, has_reader: bool) -> Report:
    """Keep `only_the_gpu` open until the process ends."""
    return _until_exit.enter_context(only_the_gpu(device, race_seed, has_reader))


@contextmanager
def only_the_gpu(
    device: DeviceLike, race_seed: int | None = None, has_reader: bool = True
) -> Iterator[Report]:
    """Give every thread a virtual GPU, and leave host tensors to PyTorch."""
    modes = {} if race_seed is None else {"race_seed": race_seed}
    options = resolve_options({}, as_device(device), "emulator")
    runner = MatmulRunner(options, modes, compare=False, strict=False, all_operators=True)
    runner.has_reader = has_reader
    with _unfused_attention, _opened(runner), gpu_autocast():
        yield runner.report


@contextmanager
def _opened(runner: MatmulRunner) -> Iterator[None]:
    keep_a_spare_block()
    with _product_kernels, shown_gpu(runner), _listed(runner, _kernels.open_runners):
        if runner.card is not None:
            _kernels.register_other_kernels()
        yield


@contextmanager
def _emulating_this_thread(runner: MatmulRunner) -> Iterator[None]:
    outer = _this.runner, _this.operators, _this.is_busy, _this.emulates_host
    operators = None if runner.card is None else OperatorRunner(runner, runner.card)
    was_intercepting = is_intercepting()
    _this.runner, _this.operators = runner, operators
    _this.is_busy, _this.emulates_host = False, True
    set_intercepting(operators is not None)
    try:
        with _listed(runner, _kernels.block_runners):
            yield
    finally:
        set_intercepting(was_intercepting)
        _this.runner, _this.operators, _this.is_busy, _this.emulates_host = outer


@contextmanager
def _listed(runner: MatmulRunner, runners: list[MatmulRunner]) -> Iterator[None]:
    runners.append(runner)
    try:
        yield
    finally:
        runners.remove(runner)


def _unfuse_attention(undo: ExitStack) -> None:
    mha = torch.backends.mha
    undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)


def _unfuse_layers(undo: ExitStack) -> None:
    undo.enter_context(_unfused_attention)
    # Generated code would compute some products without calling an operator.
    undo.enter_context(torch.compiler.set_stance("force_eager"))


_unfused_attention = ProcessWideChange(_unfuse_attention)
unfused_layers = ProcessWideChange(_unfuse_layers)
_product_kernels = ProcessWideChange(_kernels.register_product_kernels)
