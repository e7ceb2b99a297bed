"""Every reader stops at its limit, whatever it is given."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from emugpu import InvalidProblem
from emugpu.system import read_limited


def test_a_file_may_reach_the_limit_but_not_pass_it(tmp_path):
    (path := tmp_path / "file").write_bytes(content := os.urandom(2**19))
    assert read_limited(path, 2**19) == content
    path.write_bytes(content + b"!")
    with pytest.raises(InvalidProblem, match=r"file is larger than the limit of 0\.5 MiB"):
        read_limited(path, 2**19)


def test_a_pipe_is_read_and_an_endless_device_is_refused():
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(b"piped")
        assert read_limited(Path(f"/dev/fd/{reader}"), 5) == b"piped"
    with pytest.raises(InvalidProblem, match="limit of 1 MiB"):
        read_limited(Path("/dev/zero"), 2**20)


@pytest.mark.parametrize(
    ("command", "start", "limit"),
    [
        ("predict big", b"{", "4 MiB"),
        ("check big", b"", "32 MiB"),
        ("calibrate --device uhd-630 --timings big -o new.json", b"problem,ms\n", "32 MiB"),
        ("benchdnn --batch=big", b"#\n", "64 MiB"),
        ("replay big", b"", "1048576 characters"),
        ("run big big", b"\x93NUMPY\x02\x00\x00\x00\x00\x1f", "limit is 10,000"),
    ],
)
def test_a_huge_file_is_refused_in_little_memory(cli, command, start, limit):
    with open("big", "wb") as file:
        file.write(start)
        file.truncate(2**29)
    tracemalloc.start()
    try:
        assert limit in cli(command, status=2)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()
    assert os.listdir() == ["big"]


def test_an_endless_batch_file_is_refused(cli):
    assert "limit of 64 MiB" in cli("benchdnn --batch=/dev/zero", status=2)


def test_every_inclusion_of_a_batch_file_counts(cli, monkeypatch):
    monkeypatch.setattr("emugpu.formats.benchdnn.tokens.MAX_INCLUDED_MIB", 1)
    Path("list").write_text("1x1:1x1 #" + "." * 400_000)
    assert "listed:2" in cli("benchdnn --mode=L" + " --batch=list" * 2)
    assert "all that is included 1 MiB" in cli("benchdnn" + " --batch=list" * 3, status=2)


@pytest.mark.parametrize("header", [b"{[]: 1}", b"{1: 2, 'a': 3}", b"-" * 5000 + b"1"], ids=len)
def test_any_python_literal_as_a_header(cli, header):
    np.save("b.npy", np.ones((1, 1), np.float32))
    Path("a.npy").write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)
    assert "a.npy is truncated, pickled or not a .npy file" in cli("run a.npy b.npy", status=2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"explain {10**12}x{10**12}:{10**12}x{10**12}", "too large"),
        (f"run 1x1:1x1 --strides {2**62}x1::", "larger than any address"),
        ("calibrate --device uhd-630 --timings times.csv --held-out loop -o new.json", "loop"),
    ],
)
def test_what_python_cannot_hold_is_named(cli, command, cause):
    os.symlink("loop", "loop")
    assert cause in cli(command, status=2)
