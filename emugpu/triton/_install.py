"""Points Triton at the virtual GPU: its driver, its compiler, its autotuner and its benchmarks."""

from __future__ import annotations

import math
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from emugpu import patching
from emugpu.devices.device import Device
from emugpu.triton._driver import Driver


def install(undo: ExitStack, driver: Driver) -> None:
    replace = partial(patching.replace, undo)
    replace(triton.runtime.driver, "_active", driver)
    # Nothing made for one GPU may reach another, or a real one after the block.
    replace(
        JITFunction,
        "compile",
        property(lambda _: partial(_compile, driver.device), lambda *_: None),
    )
    replace(JITFunction, "device_caches", _kept_apart("device_caches", driver.device))
    replace(Autotuner, "cache", _kept_apart("cache", driver.device))
    replace(Autotuner, "check_disk_cache", lambda _tuner, _key, _configs, tune: tune())
    replace(Autotuner, "_bench", _try_configuration)
    bench = driver.get_benchmarker()
    replace(triton.testing, "do_bench", bench)
    replace(triton.testing, "do_bench_cudagraph", lambda fn, *x, **named: bench(fn, 0, *x, **named))
    if triton.knobs.runtime.interpret or "triton.runtime.interpreter" in sys.modules:
        from emugpu.triton._interpreter import leave_the_interpreter

        leave_the_interpreter(undo)


def _compile(device: Device, *arguments: Any, **named: Any) -> Any:
    from emugpu.triton._kernel import Kernel  # Many programs import Triton and launch nothing.

    return Kernel(device, *arguments, **named)


def _kept_apart(name: str, device: Device) -> property:
    """An attribute that holds a cache, with an empty one of its kind for each virtual GPU."""

    def get(owner: Any) -> Any:
        caches = vars(owner).setdefault(f"_emugpu_{name}", {})
        if device not in caches:
            caches[device] = vars(owner)[name].copy()
            caches[device].clear()
        return caches[device]

    def assign(owner: Any, cache: Any) -> None:
        vars(owner).update({name: cache.copy(), f"_emugpu_{name}": {device: cache}})

    return property(get, assign)


class _Settled(dict[str, Any]):
    """The arguments of a launch whose configuration is chosen. Triton drops them afterwards."""


def _try_configuration(tuner: Any, *arguments: Any, config: Any, **named: Any) -> list[float]:
    """In place of timing: the first configuration that compiles and fits takes no time."""
    if isinstance(tuner.nargs, _Settled):
        return [math.inf] * 3
    if conflicts := named.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(sorted(conflicts))}")
    named |= config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(tuner.nargs | named)
    try:
        kernel = tuner.fn.run(*arguments, **named | {"warmup": True})
        kernel._init_handles()
    except (triton.OutOfResources, CompileTimeAssertionFailure):
        return [math.inf] * 3
    kernel.is_tuned, tuner.nargs = True, _Settled(tuner.nargs)
    return [0.0] * 3
