"""Putting the engine's threads under threadpoolctl."""

from __future__ import annotations

import threadpoolctl

from emugpu.backends.cpu import _emugpu_engine as engine
from emugpu.backends.cpu.resources import usable_cpus


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "emugpu"
    filename_prefixes = ("_emugpu_engine",)

    def get_num_threads(self) -> int:
        return engine.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        engine.set_threads(num_threads)

    def get_version(self) -> None:
        return None


def register_thread_pool() -> None:
    engine.set_usable_cpus(usable_cpus())
    threadpoolctl.register(_Controller)
