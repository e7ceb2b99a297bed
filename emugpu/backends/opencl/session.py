"""One device in one context: its queue, its built programs and its memory."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

from emugpu.backends.opencl.hardware import ClDevice, dialect_of, pyopencl, require_same_process
from emugpu.backends.opencl.ptx_patch import PatchRefused, patched
from emugpu.backends.opencl.source import Source
from emugpu.errors import Unsupported

SESSIONS_KEPT = 4
"""Few are kept, since each keeps a user's context alive."""

_PROGRAMS_KEPT = 512


class DriverFailure(Unsupported):
    """The driver failed at something that the device claims to support."""


class _QuietBuilds:
    """pyopencl warns of any build log, and some drivers always write one. Warning filters are
    global, so builds that overlap share one change to them."""

    def __init__(self) -> None:
        self._lock, self._builds, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._builds == 0:
                self._restore.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore", pyopencl().CompilerWarning)
            self._builds += 1

    def __exit__(self, *raised: object) -> None:
        with self._lock:
            self._builds -= 1
            if self._builds == 0:
                self._restore.close()


_QUIET_BUILDS = _QuietBuilds()


class Session:
    def __init__(self, device: ClDevice, context: Any) -> None:
        self.cl = pyopencl()
        self.device, self.context, self.dialect = device, context, dialect_of(device)
        profiled = self.cl.command_queue_properties.PROFILING_ENABLE
        self.queue = self.cl.CommandQueue(context, device, profiled)
        self.kernels = lru_cache(_PROGRAMS_KEPT)(self._build)
        self.lock = threading.RLock()
        """Held while a kernel's arguments are set, and while the scratch buffer is handed out."""
        self.scratch_users: list[Any] = []
        self.scratch_queue: Any = self.queue
        """The events after which the scratch buffer is free, and their queue."""
        self._scratch: Any = None
        self._scratch_bytes = -1

    def _build(self, source: Source) -> dict[str, Any]:
        """Build a program. The driver or pyopencl caches the binary on disk."""
        with self.reporting("build a kernel"), _QUIET_BUILDS:
            program = self.cl.Program(self.context, source.text)
            program.build(list(source.options), devices=[self.device])
            if source.directives is not None:
                program = self._patch(program, source.directives)
            kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        # Without the types, pyopencl takes about 20 microseconds to set each vector argument.
        dtypes = [name and getattr(self.cl.cltypes, name) for name in source.parameters]
        for kernel in kernels.values():
            kernel.set_scalar_arg_dtypes(dtypes)
        return kernels

    def _patch(self, program: Any, directives: tuple[str, ...]) -> Any:
        binary = program.binaries[program.devices.index(self.device)]
        ptx = patched(binary.decode(errors="replace"), directives).encode()
        try:
            return self.cl.Program(self.context, [self.device], [ptx]).build()
        except self.cl.Error as error:
            raise PatchRefused(str(error)) from None

    def allocate(self, size: int, what: str) -> Any:
        self.require_room(size, what)
        return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, max(size, 1))

    def upload(self, data: Any, what: str) -> Any:
        """A buffer with a copy of contiguous bytes."""
        if len(data) == 0:
            return self.allocate(0, what)
        self.require_room(len(data), what)
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.COPY_HOST_PTR
        return self.cl.Buffer(self.context, flags, hostbuf=data)

    def scratch(self, size: int) -> Any:
        """The scratch buffer. Allocating takes longer than most kernels, so the largest is kept."""
        if self._scratch_bytes < size:
            self._scratch = self.allocate(size, "the packed copy of src and weights")
            self._scratch_bytes = size
        return self._scratch

    def require_room(self, size: int, what: str) -> None:
        if size > self.device.max_mem_alloc_size:
            raise Unsupported(
                f"{what} needs {size:,} bytes, and the largest allocation "
                f"on {self.dialect.name} is {self.device.max_mem_alloc_size:,}"
            )

    @contextmanager
    def reporting(self, task: str) -> Iterator[None]:
        """Turn pyopencl's errors into `DriverFailure`."""
        require_same_process()
        try:
            yield
        except self.cl.Error as error:
            raise failure(self.device, task, error) from None


def failure(device: ClDevice, task: str, error: Exception) -> DriverFailure:
    return DriverFailure(f"{dialect_of(device).name} failed to {task}: {error}")


@cache
def own_session(device: ClDevice) -> Session:
    require_same_process()
    return Session(device, pyopencl().Context([device]))


@lru_cache(SESSIONS_KEPT)
def session_in(context: Any, device: ClDevice) -> Session:
    return Session(device, context)
