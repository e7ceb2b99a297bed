"""Private: finding and running ocloc, Intel's offline compiler."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from emugpu.errors import Unsupported

INSTALL_ADVICE = (
    "install a current intel-ocloc package, or on Debian run `make ocloc` in emugpu's checkout "
    "and set EMUGPU_OCLOC as it says"
)
_LONGEST_SECONDS = 300


def find_ocloc() -> str:
    """The absolute path of EMUGPU_OCLOC, or else of the ocloc on PATH."""
    chosen = os.environ.get("EMUGPU_OCLOC")
    if found := shutil.which(chosen or "ocloc"):
        return os.path.abspath(found)
    if chosen:
        raise Unsupported(f"EMUGPU_OCLOC is {chosen!r}, which is no program; {INSTALL_ADVICE}")
    raise Unsupported(f"ocloc, Intel's offline compiler, is not installed; {INSTALL_ADVICE}")


def run_ocloc(
    path: str,
    arguments: Sequence[str],
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run it in `folder`, with more environment `variables`. All its text goes to `stdout`."""
    try:
        return subprocess.run(
            [path, *arguments],
            cwd=folder,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unsupported(f"ocloc took more than {_LONGEST_SECONDS} s") from None
