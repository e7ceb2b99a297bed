"""Timing emugpu beside a peer, and the table of ratios that ends a run."""

import statistics
import time
from collections import defaultdict

import pytest
import threadpoolctl

from emugpu.backends.cpu import chosen_isa

ROUNDS = 6
SECONDS_PER_ROUND = 0.03
# BLAS workers spin for 2^28 cycles after a call, and would take a core from whoever runs next.
# Ours spin for only 0.2 ms.
SETTLING_SECONDS = 0.2

ratios = defaultdict(list)


def seconds_for(function, calls):
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


@pytest.fixture
def beside(benchmark, request):
    """beside(ours, peer, group, threads=2) times the two in turns, and records our rate over the
    peer's, from the fastest round of each. A round of ours is `calls` calls."""

    def compare(ours, peer, group, threads=2):
        peer_seconds = []

        def time_the_peer():
            seconds_for(peer, calls // 4)
            peer_seconds.append(seconds_for(peer, calls))
            time.sleep(SETTLING_SECONDS * (threads > 1))
            seconds_for(ours, calls // 4)

        with threadpoolctl.threadpool_limits(threads):
            ours()
            peer()
            calls = max(1, round(SECONDS_PER_ROUND / seconds_for(ours, 1)))
            benchmark.group = group
            benchmark.pedantic(lambda: seconds_for(ours, calls), setup=time_the_peer, rounds=ROUNDS)
        if benchmark.stats is None:  # --benchmark-disable
            return
        our_time = benchmark.stats.stats.min / calls
        peer_time = min(peer_seconds) / calls
        benchmark.extra_info.update(calls=calls, seconds=our_time, peer_seconds=peer_time)
        ratios[group].append((request.node.name, our_time, peer_time))

    return compare


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    # OPENBLAS_CORETYPE can hold the peer to slower kernels than the CPU has, which flatters us.
    for blas in threadpoolctl.ThreadpoolController().select(user_api="blas").info():
        peer = f"{blas['internal_api']} {blas['version']}, {blas.get('architecture', 'unnamed')}"
        terminalreporter.line(f"CPU kernels: emugpu {chosen_isa()}; {peer}")
    for group, rows in ratios.items():
        mean = statistics.geometric_mean(peer / ours for _, ours, peer in rows)
        terminalreporter.section(f"{group}: {mean:.2f}x the peer's rate (geometric mean)", "-")
        for name, ours, peer in rows:
            terminalreporter.line(
                f"{name:<64} {ours * 1e3:10.4f} ms  peer {peer * 1e3:10.4f} ms  {peer / ours:5.2f}x"
            )
