import os
from pathlib import Path
from typing import NamedTuple

import pytest

from emugpu.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """The line of each case."""
        return [line for line in self.out.splitlines() if "__REPRO" in line]

    @property
    def counts(self):
        (summary,) = (line for line in self.out.splitlines() if line.startswith("tests:"))
        return {name: int(count) for name, count in (part.split(":") for part in summary.split())}


@pytest.fixture
def benchdnn(capsys):
    """Runs `emugpu benchdnn --matmul` on words split at spaces, then on whole arguments."""

    def run(words, *arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["benchdnn", "--matmul", *words.split(), *map(str, arguments)])
        return Run(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def upstream_lists():
    """A folder whose v2.3/, v3.7/ and v3.13/ hold oneDNN's tests/benchdnn/inputs/matmul."""
    folder = os.environ.get("EMUGPU_BENCHDNN_LISTS")
    if not folder:
        pytest.skip("oneDNN's own lists are absent; point EMUGPU_BENCHDNN_LISTS at them")
    return Path(folder)
