"""Registers the engine's thread pool with threadpoolctl, so that its limits apply."""

from __future__ import annotations

from collections.abc import Callable

import threadpoolctl

from emugpu.backends.cpu.engine import _emugpu_engine as engine
from emugpu.backends.cpu.resources import usable_cpus
from emugpu.errors import InvalidProblem


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "emugpu"
    filename_prefixes = ("_emugpu_engine",)

    def get_num_threads(self) -> int:
        return _without_error(engine.get_threads)

    def set_num_threads(self, num_threads: int) -> None:
        is_default = num_threads == _without_error(engine.default_threads)
        engine.limit_threads(0 if is_default else max(num_threads, 1))

    def get_version(self) -> None:
        return None


def _without_error(count: Callable[[], int]) -> int:
    """Call `count`, ignoring a bad EMUGPU_NUM_THREADS. Other libraries query threadpoolctl too, and
    only emugpu's own calls should fail."""
    try:
        return count()
    except InvalidProblem:
        return usable_cpus()


def register_thread_pool() -> None:
    engine.set_usable_cpus(usable_cpus())
    threadpoolctl.register(_Controller)
