"""A list's time grows in step with its length, and its memory does not grow.

oneDNN v3.7's longest file has 7,385 lines, and its largest list 37,836 cases. The lists here have
those sizes, and then ten times them.
"""

import random
import sys

import pytest
from child_process import run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")

OPTIONS = {
    "one case a line": (7385, 1, "--dt=bf16 --stag=ab --wtag=ba --bia_dt=f32"),
    "cross products": (
        1051,
        36,
        "--dt=f32,f16,u8:s8:s8 --stag=ab,ba --wtag=any,ab,ba --dtag=ab,ba",
    ),
}


def write_list(path, lines, options):
    generator = random.Random(lines)
    with path.open("w") as file:
        for line in range(lines):
            m, n, k = (generator.randint(1, 24) for _ in range(3))
            post_ops = f"--attr-post-ops=linear:{generator.random():.4f}:1"
            print(f'--reset {options} {post_ops} {m}x{k}:{k}x{n}_n"layer{line}"', file=file)


def seconds_and_megabytes(path, mode, cases):
    run = run_command("benchdnn", f"--mode={mode}", f"--batch={path}")
    assert any(line.startswith(f"tests:{cases} ") for line in run.stdout.splitlines())
    return run.seconds, run.peak_kib * 1024 / 1e6


@pytest.mark.parametrize(
    ("kind", "mode"), [("one case a line", "L"), ("cross products", "L"), ("one case a line", "C")]
)
def test_ten_times_the_longest_list(benchmark, tmp_path, capsys, kind, mode):
    lines, per_line, options = OPTIONS[kind]
    short, long = tmp_path / "short", tmp_path / "long"
    write_list(short, lines, options)
    write_list(long, 10 * lines, options)
    cases = lines * per_line
    seconds, megabytes = seconds_and_megabytes(short, mode, cases)
    benchmark.group = "benchdnn lists"
    long_seconds, long_megabytes = benchmark.pedantic(
        seconds_and_megabytes, (long, mode, 10 * cases), rounds=1
    )
    benchmark.extra_info.update(seconds=(seconds, long_seconds), MB=(megabytes, long_megabytes))
    with capsys.disabled():
        print(
            f"\n{kind}, mode {mode}: {cases:,} cases in {seconds:.1f} CPU s, {megabytes:.0f} MB; "
            f"{10 * cases:,} in {long_seconds:.1f} s, {long_megabytes:.0f} MB"
        )
    assert long_seconds < 15 * seconds
    assert long_megabytes < 1.1 * megabytes
