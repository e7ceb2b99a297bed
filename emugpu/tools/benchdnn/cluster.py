"""Running cases on a Dask cluster. The outcomes and their order are those of a serial run."""

from __future__ import annotations

import logging
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from emugpu.backends.cpu.resources import usable_cpus
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.benchdnn.script import Job
from emugpu.system import environment, import_extra
from emugpu.tools.benchdnn.runner import CaseOutcome, Setup, Status, run_job

# A task should outlast the millisecond that Dask spends on it, and yet be cheap to retry.
_CASES_PER_TASK = 64
_MULTIPLY_ADDS_PER_TASK = 2**28
_TASKS_PER_THREAD = 8
_CONNECT_SECONDS = 10
_RESTART_SECONDS = 60


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """A client of new worker processes. They listen on the loopback interface only."""
    distributed = import_extra("distributed", "dask")
    threads = str(max(1, usable_cpus() // workers))
    with (
        # Otherwise a spawned process imports its first modules from the working folder.
        environment(PYTHONSAFEPATH="1"),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # workers hold no results to spill, so pausing them would not help
            silence_logs=logging.ERROR,
            env=dict.fromkeys(("EMUGPU_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def joined_cluster(address: str) -> Iterator[Any]:
    """A client of the user's scheduler, which is left running."""
    distributed = import_extra("distributed", "dask")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # we report its errors
    try:
        distributed.comm.get_address_host_port(address)
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InvalidProblem(f"cannot join the Dask scheduler at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"waiting for a worker to join {address}", file=sys.stderr)
        yield client


def run_on(client: Any, jobs: Iterable[Job], setup: Setup) -> Iterator[tuple[Job, CaseOutcome]]:
    try:
        yield from _in_order(client, jobs, setup)
    except Exception as error:  # in older releases, a closed client raises no narrower type
        is_lost = isinstance(error, CancelledError | ImportError | RuntimeError)
        if not is_lost and client.status == "running":
            raise
        raise Unsupported(
            "the Dask cluster stopped giving results; its scheduler must stay up, and it and the "
            f"workers need this version of emugpu ({error})"
        ) from None


def _in_order(client: Any, jobs: Iterable[Job], setup: Setup) -> Iterator[tuple[Job, CaseOutcome]]:
    """Yield each job and its outcome in order. Few tasks are pending at once, to bound memory."""
    pending: deque[tuple[list[Job], Any]] = deque()
    window = 0
    for task in _tasks(jobs):
        pending.append((task, client.submit(_run_task, task, setup, pure=False)))
        if len(pending) > window:  # workers may have come or gone
            window = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
        while len(pending) > window:
            yield from _collect(client, *pending.popleft(), setup)
    while pending:
        yield from _collect(client, *pending.popleft(), setup)


def _tasks(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    task: list[Job] = []
    work = 0
    for job in jobs:
        task.append(job)
        work += job.case.dims.multiply_adds
        if len(task) == _CASES_PER_TASK or work >= _MULTIPLY_ADDS_PER_TASK:
            yield task
            task, work = [], 0
    if task:
        yield task


def _run_task(jobs: list[Job], setup: Setup) -> list[CaseOutcome]:
    return [run_job(job, setup) for job in jobs]


def _collect(
    client: Any, task: list[Job], future: Any, setup: Setup
) -> Iterator[tuple[Job, CaseOutcome]]:
    """Yield a task's outcomes. If the task killed its workers, each case is retried on its own."""
    try:
        outcomes = _result(client, future)
    except import_extra("distributed", "dask").KilledWorker:
        if len(task) == 1:
            yield task[0], CaseOutcome(Status.FAILED, notes=("every worker that took it died",))
            return
        for job in task:
            alone = client.submit(_run_task, [job], setup, pure=False)
            yield from _collect(client, [job], alone, setup)
    else:
        yield from zip(task, outcomes, strict=True)


def _result(client: Any, future: Any) -> Any:
    """Wait for the future's result. Raises OSError if a local cluster has lost all its workers."""
    was_empty = False
    while True:
        try:
            return future.result(timeout=_RESTART_SECONDS)
        except TimeoutError:
            is_empty = client.cluster is not None and not client.nthreads()
            if is_empty and was_empty:
                raise OSError("every local Dask worker died, and none came back") from None
            was_empty = is_empty
