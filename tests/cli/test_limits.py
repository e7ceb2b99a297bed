"""Every reader stops at its limit, whatever it is given."""

import os
from pathlib import Path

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
