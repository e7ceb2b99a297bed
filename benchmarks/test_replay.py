"""`emugpu replay` takes time in proportion to a log's length, and the same memory."""

import itertools
import json
import sys
from pathlib import Path

import pytest
from child_process import run_command

LOG = Path(__file__).parents[1] / "tests/replay/onednn_3_cpu.log"


def write_log(path, lines):
    """The real log's calls over and over, each with a timestamp and a time of its own."""
    calls = [line.split(",")[3:-1] for line in LOG.read_text().splitlines() if ",exec," in line]
    with path.open("w") as file:
        for index, call in zip(range(lines), itertools.cycle(map(",".join, calls))):
            file.write(f"onednn_verbose,v1,{1.7e12 + index / 8:.6f},{call},{index / 7919:g}\n")


def replay(path, lines):
    run = run_command("replay", path, "--json")
    assert json.loads(run.stdout)["calls"] == lines
    return run.seconds - run.import_seconds, run.peak_kib / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_million_lines(benchmark, tmp_path, capsys):
    path = tmp_path / "app.log"
    write_log(path, 100_000)
    short_seconds, short_mb = replay(path, 100_000)
    write_log(path, 1_000_000)
    seconds, mb = benchmark.pedantic(replay, (path, 1_000_000), rounds=1)
    path.unlink()
    benchmark.extra_info.update(time_ratio=seconds / short_seconds, extra_mb=mb - short_mb)
    with capsys.disabled():
        print(f"\nreplay of 100,000 lines: {short_seconds:.2f} s of CPU, {short_mb:.0f} MB")
        print(f"replay of 1,000,000 lines: {seconds:.2f} s of CPU, {mb:.0f} MB")
    assert seconds < 15 * short_seconds
    assert mb < short_mb + 4
