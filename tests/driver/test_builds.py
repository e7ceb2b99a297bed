"""Building programs, with a mock compiler."""

import os
import signal
import stat

import numpy as np
import pytest
from driver.client import Client, status_of
from driver.programs import COUNT, MockOcloc
from xe.assembler import zebin

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.xe.driver.cache import Cache
from emugpu.xe.driver.compiler import CompileError, Compiler

BUILD_FAILURE, INVALID_BINARY, INVALID_EXECUTABLE, INVALID_OPERATION = -11, -42, -45, -59


@pytest.fixture
def ocloc(tmp_path, monkeypatch):
    mock = MockOcloc(tmp_path)
    monkeypatch.setenv("EMUGPU_OCLOC", str(mock.path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return mock


def compiler(target="20.1.0", warn=pytest.fail):
    return Compiler(target, "arc-b580", warn)


def test_source_is_compiled_and_runs(cl):
    program, options = cl.from_source("source"), "-DX='a b' $(x)"
    assert status_of(cl.kernel, program, "count") == INVALID_EXECUTABLE
    cl.build(program, options)
    assert (cl.ocloc.folder / "options").read_text() == options
    assert (cl.log(program), cl.binary(program)) == ("a warning", COUNT)
    assert cl.text("GetProgramInfo", program, 0x1168) == "count"
    assert status_of(cl.kernel, program, "other") == -46
    kernel, result = cl.kernel(program, "count"), np.zeros(20, np.int32)
    cl.run(kernel, [20], None, result, np.int32(0))
    assert list(result) == list(range(20))
    assert status_of(cl.build, program) == INVALID_OPERATION
    # OpenCL C 1.2 has no smaller last group.
    assert status_of(cl.launch, kernel, [20], [16]) == -54


def test_a_compile_error_goes_only_to_the_log(cl, capfd):
    program = cl.from_source("wrong")
    assert status_of(cl.build, program) == BUILD_FAILURE
    assert cl.log(program) == "1:1: error: wrong"
    assert status_of(cl.kernel, program, "count") == INVALID_EXECUTABLE
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "binary", [b"text", COUNT[:200], zebin("xe_hpg", "k", "")], ids=["text", "cut", "other GPU"]
)
def test_a_bad_binary_is_explained_once(cl, binary, capfd):
    for _ in range(2):
        assert status_of(cl.from_binary, binary) == INVALID_BINARY
    assert capfd.readouterr().err.count("emugpu: ") == 1


def test_without_ocloc_only_binaries_run(tmp_path, capfd):
    dump = tmp_path / "new" / "dump"
    cl = Client("arc-b580", tmp_path, PATH="", EMUGPU_OCLOC="", EMUGPU_DUMP_KERNELS=str(dump))
    for source in "ab":
        assert status_of(cl.build, program := cl.from_source(source)) == BUILD_FAILURE
        assert "is not installed; install a current intel-ocloc" in cl.log(program)
    assert capfd.readouterr().err == cl.log(program) + "\n"
    cl.build(cl.from_binary(COUNT))
    assert [file.read_bytes() for file in dump.glob("xe2-*.zebin")] == [COUNT]


def test_a_bad_dump_folder_is_named(tmp_path, capfd):
    cl = Client("arc-b580", tmp_path, EMUGPU_DUMP_KERNELS=__file__)
    assert status_of(cl.from_binary, COUNT) == INVALID_BINARY
    assert f"EMUGPU_DUMP_KERNELS is {__file__!r}; expected a" in capfd.readouterr().err


def test_a_program_may_have_no_kernels(cl):
    binary = COUNT.replace(b".ze_info", b".no_info").replace(b".text", b".none")
    program = cl.build(cl.from_binary(binary))
    assert cl.number("GetProgramInfo", program, 0x1167) == 0
    assert cl.text("GetProgramInfo", program, 0x1168) == ""


def test_one_builder_serves_until_it_dies(cl):
    for source in ("first", "second"):
        cl.build(cl.from_source(source))
    first, second = cl.ocloc.builders[-2:]
    assert first == second
    os.kill(first, signal.SIGKILL)
    cl.build(cl.from_source("third"))
    assert cl.ocloc.builders[-1] != first


def test_an_outdated_or_misnamed_ocloc_says_what_to_install(ocloc, monkeypatch):
    ocloc.path.write_text('#!/bin/sh\n[ "$1" = --version ]')
    with pytest.raises(Unsupported, match="too old to compile for arc-b580; install a current"):
        compiler().build(b"", "")
    monkeypatch.setenv("EMUGPU_OCLOC", str(ocloc.folder))
    with pytest.raises(Unsupported, match="which is no program; install a current"):
        compiler().build(b"", "")


def test_the_cache_is_keyed_by_all_that_shapes_the_code(ocloc):
    def compiles(source=b"#include <header>", options="", target="20.1.0"):
        before = len(ocloc.builders)
        assert compiler(target).build(source, options) == (COUNT, b"a warning")
        return len(ocloc.builders) > before

    assert [compiles(), compiles()] == [True, False]
    assert compiles(b"other")
    assert compiles(options="-DX")
    assert compiles(target="30.0.4")
    for name in ("header", "version", "libigc.so.2"):
        (ocloc.folder / name).write_text("changed")
        assert [compiles(), compiles()] == [True, False]
    for entry in ocloc.folder.glob("emugpu/kernels/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert compiles()


def test_the_cache_drops_what_was_used_longest_ago(ocloc, monkeypatch):
    monkeypatch.setenv("EMUGPU_CACHE_MB", "1")
    cache, folder, content = Cache(), ocloc.folder / "emugpu/kernels", bytes(300_000)
    (folder / "notes").write_bytes(content)
    for age, key in enumerate("abc"):
        cache.put(key, content)
        os.utime(folder / f"{key}.ocloc", (age, age))
    assert cache.get("a") == content
    cache.put("d", content)
    assert {path.stem for path in folder.iterdir()} == {"a", "c", "d", "notes"}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setenv("EMUGPU_CACHE_MB", "-1")
    with pytest.raises(InvalidProblem, match="EMUGPU_CACHE_MB"):
        Cache()


@pytest.mark.parametrize("fault", ["mode", "owner"])
def test_a_cache_that_is_not_private_is_not_used(ocloc, fault, monkeypatch):
    compiler().build(b"", "")
    if fault == "mode":
        (ocloc.folder / "emugpu/kernels").chmod(0o770)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    warnings = []
    compiler(warn=warnings.append).build(b"", "")
    assert len(ocloc.builders) == 2
    assert "is not private" in warnings[0]


@pytest.mark.parametrize("name", ["../header", "", "{folder}/absolute"])
def test_a_header_stays_in_its_folder(ocloc, name):
    with pytest.raises(CompileError, match="relative path"):
        compiler().compile(b"", "", {name.format(folder=ocloc.folder): b""})
