"""Real Dask clusters of worker processes, on the loopback interface."""

import os
import signal
import socket
from dataclasses import dataclass

import pytest

from emugpu.api.options import resolve_options
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.script import Script
from emugpu.tools.benchdnn import cluster
from emugpu.tools.benchdnn.runner import Setup, run_job

pytest.importorskip("distributed")
dask = pytest.importorskip("dask")

# 432 cases of many sizes, which pass, are skipped, are mistrusted and fail.
CASES = (
    "--dt=f32,f16,u8:s8:s8,f64 --stag=ab,ba --bia_dt=undef,f32 --bia_mask=1,2 "
    "--attr-post-ops=,sum+relu,mul:f32:3 --attr-dropout=,1 17x30:30x19 3x4:4x5 "
    "--strides=::2x1 3x4:4x5"
)


def without_the_time(run):
    return run._replace(out=run.out.rpartition("total: ")[0])


@pytest.fixture(scope="module")
def client():
    with cluster.local_cluster(2) as client:
        yield client


@pytest.mark.slow
def test_jobs_prints_what_a_serial_run_does(benchdnn):
    assert without_the_time(benchdnn(f"--jobs=2 {CASES}")) == without_the_time(benchdnn(CASES))


def test_a_scheduler_is_joined_and_left_running(benchdnn, client, monkeypatch):
    serial = benchdnn(CASES)
    assert all(serial.counts[name] for name in ("passed", "skipped", "mistrusted", "failed"))
    monkeypatch.setattr(cluster, "run_job", None)  # so only other processes can run a case
    joined = benchdnn(f"--scheduler={client.scheduler.address} {CASES}")
    assert without_the_time(joined) == without_the_time(serial)
    assert client.submit(abs, -1).result() == 1


def test_killing_a_worker_loses_no_case(client):
    script, setup = Script(CASES.split()), Setup(resolve_options({}))
    client.wait_for_workers(2)
    pids = client.run(os.getpid)
    outcomes = cluster.run_on(client, script, setup)
    first = next(outcomes)
    working, holding = client.processing(), client.has_what()
    victim = next(address for address in pids if working[address] or holding[address])
    os.kill(pids[victim], signal.SIGKILL)
    assert [first, *outcomes] == [(job, run_job(job, setup)) for job in script]


@pytest.mark.slow
def test_a_case_that_kills_every_worker_fails_alone():
    @dataclass(frozen=True)
    class Fatal(Case):
        @property
        def types(self):
            os._exit(1)

    before, fatal, after = Script(["1x1:1x1", "2x2:2x2", "3x3:3x3"])
    jobs = [before, fatal._replace(case=Fatal(fatal.case.dims, {})), after]
    impatient = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with impatient, cluster.local_cluster(2) as client:
        outcomes = list(cluster.run_on(client, jobs, Setup(resolve_options({}))))
    assert [outcome.status for _, outcome in outcomes] == ["PASSED", "FAILED", "PASSED"]


@pytest.mark.slow
def test_a_local_cluster_without_workers_does_not_hang(monkeypatch):
    monkeypatch.setattr(cluster, "_RESTART_SECONDS", 0.1)
    with cluster.local_cluster(1) as client:
        client.retire_workers(list(client.nthreads()), close_workers=True)
        with pytest.raises(OSError, match="none came back"):
            list(cluster.run_on(client, Script(["1x1:1x1"]), Setup(resolve_options({}))))


def test_no_scheduler_at_the_address(benchdnn, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        run = benchdnn(f"--scheduler=127.0.0.1:{ours.getsockname()[1]} 2x2:2x2")
    assert (run.status, run.out) == (2, "")
    assert "cannot join the Dask scheduler" in run.err


@pytest.mark.parametrize("address", ["nothing://127.0.0.1:1", "127.0.0.1", "127.0.0.1:port"])
def test_a_malformed_address(benchdnn, address):
    run = benchdnn(f"--scheduler={address} 2x2:2x2")
    assert (run.status, run.out) == (2, "")
    assert f"cannot join the Dask scheduler at {address!r}" in run.err
