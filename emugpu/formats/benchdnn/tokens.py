"""The tokens of a command line, with each `--batch=FILE` replaced by the file's tokens."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.values import quoted
from emugpu.formats.text import MAX_LINE, lines_of
from emugpu.system import read_limited

MAX_NESTING = 64
MAX_INCLUSIONS = 10_000
MAX_FILE_MIB = 64
MAX_INCLUDED_MIB = 256

_BATCH = "--batch="
_USUAL_FOLDER = Path("inputs/matmul")


class Token(NamedTuple):
    text: str
    file: str | None  # None on the command line
    line: int

    def error(self, message: object) -> InvalidProblem:
        place = "command line" if self.file is None else f"{self.file}:{self.line}"
        return InvalidProblem(f"{place}: {quoted(self.text)}: {message}")


class Tokens:
    """An iterable of tokens. Each pass reads the files again; only a pipe's content is kept."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._piped: dict[Path, bytes] = {}

    def __iter__(self) -> Iterator[Token]:
        folders: dict[Path, None] = {}
        inclusions = included_bytes = 0

        def expand(tokens: Iterable[Token], inside: dict[object, Path]) -> Iterator[Token]:
            """`inside` has the open files, outermost first, by device and inode."""
            nonlocal inclusions, included_bytes
            for token in tokens:
                if not token.text.startswith(_BATCH):
                    yield token
                    continue
                nearest = [path.parent for path in inside.values()][-1:]
                path = _find(token, [Path(), *nearest, *folders, _USUAL_FOLDER])
                status = path.stat()
                if (identity := (status.st_dev, status.st_ino)) in inside:
                    raise token.error(f"the batch file {path} includes itself")
                inclusions += 1
                if len(inside) == MAX_NESTING or inclusions > MAX_INCLUSIONS:
                    raise token.error(
                        f"batch files may nest {MAX_NESTING} deep, "
                        f"and be included {MAX_INCLUSIONS:,} times in all"
                    )
                size = self._size(path, token)
                included_bytes += size
                if size > MAX_FILE_MIB << 20 or included_bytes > MAX_INCLUDED_MIB << 20:
                    raise token.error(
                        f"a batch file may have {MAX_FILE_MIB} MiB, "
                        f"and all that is included {MAX_INCLUDED_MIB} MiB"
                    )
                folders[path.parent] = None
                included = _split(self._lines(path, token), str(path))
                yield from expand(included, inside | {identity: path})

        return expand((Token(text, None, 0) for text in self._arguments), {})

    def _size(self, path: Path, token: Token) -> int:
        if path.is_file():
            return path.stat().st_size
        if path not in self._piped:
            try:
                self._piped[path] = read_limited(path, MAX_FILE_MIB << 20)
            except InvalidProblem as error:
                raise token.error(error) from None
        return len(self._piped[path])

    def _lines(self, path: Path, token: Token) -> Iterator[str]:
        try:
            with io.BytesIO(self._piped[path]) if path in self._piped else path.open("rb") as file:
                yield from lines_of(file, str(path))
        except OSError as error:
            raise token.error(f"cannot read {path}: {error.strerror}") from None


def _find(token: Token, folders: list[Path]) -> Path:
    name = token.text.removeprefix(_BATCH)
    try:
        for folder in folders:
            if (folder / name).exists() and not (folder / name).is_dir():
                return folder / name
    except OSError as error:
        raise token.error(error.strerror) from None
    searched = ", ".join(dict.fromkeys(map(str, folders)))
    raise token.error(f"no such batch file; looked in {searched}")


def _split(lines: Iterable[str], file: str) -> Iterator[Token]:
    """A file's tokens, without comments. A backslash after a token joins it to the next."""
    pending, joining = None, False
    for number, line in enumerate(lines, 1):
        for word in line.split():
            if word.startswith("#"):
                break
            text = word.removesuffix("\\")
            if pending is not None and (joining or not text):
                pending = pending._replace(text=pending.text + text)
                if len(pending.text) > MAX_LINE:
                    raise pending.error(f"longer than {MAX_LINE} characters")
            elif text:
                if pending is not None:
                    yield pending
                pending = Token(text, file, number)
            joining = text != word
    if pending is not None:
        yield pending
