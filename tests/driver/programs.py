"""The kernels and the mock compiler of the driver's quick tests."""

import shlex
import subprocess
import sys
from pathlib import Path

from driver.client import loader_path
from xe.assembler import kernel, lsc, program, zebin

# out[global id] = value + global id, along x.
COUNT_KERNEL = kernel(
    "xe2",
    "count",
    f"""
    (W) mul (1) r18:ud r0.1<0;1,0>:ud %enqueued_local_size.0
    (W) add (1) r18:ud r18:ud %global_id_offset.0
    add (16) r19:ud r1:uw r18<0;1,0>:ud
    shl (16) r20:ud r19:ud 2:uw
    add (16) r22:uq r20:ud %out
    add (16) r24:d r19:d %value
    send.ugm (16) null r22 r24:1 0 {lsc("store", address_registers=2)}
    """,
    ["int* out", "int value", "enqueued_local_size", "global_id_offset"],
)
COUNT = program("xe2", [COUNT_KERNEL])
_LOOP = "again:\n(W) add (1) r20:uq r20:uq 1:uw\n(W) jmpi again"
ENDLESS = zebin("xe2", "count", _LOOP, ["int* out", "int value"])

# It compiles anything to COUNT, and notes each compilation. Its SPIR-V holds the file `header`.
_MOCK = """#!/bin/sh
here={folder}
case $1 in
--version) cat "$here/version"; exit;;
ids) exit 0;;
query) [ "$LD_DEBUG" = libs ] && echo "  7: calling init: $here/libigc.so.2"; exit;;
esac
output=out.bin
while [ $# -gt 0 ]; do
    case $1 in
    -file) source=$2;;
    -out_dir) folder=$2;;
    -options) printf %s "$2" > "$here/options";;
    -spv_only) output=out.spv;;
    esac
    shift
done
if grep -q wrong "$source"; then echo "1:1: error: wrong"; exit 1; fi
if grep -q slow "$source"; then echo $$ > "$here/pid"; exec sleep 100; fi
if [ $output = out.spv ]; then exec cp "$here/header" "$folder/out.spv"; fi
echo $PPID >> "$here/builds"
echo "a warning"
cp "$here/count.zebin" "$folder/out.bin"
"""


class MockOcloc:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "ocloc"
        self.path.write_text(_MOCK.format(folder=shlex.quote(str(folder))))
        self.path.chmod(0o755)
        (folder / "count.zebin").write_bytes(COUNT)
        for name in ("version", "header", "builds", "libigc.so.2"):
            (folder / name).write_text("")

    @property
    def builders(self):
        """For each compilation so far, the id of the process that asked for it."""
        return [int(word) for word in (self.folder / "builds").read_text().split()]


def build_c_program(folder):
    """Compile run_kernel.c, which takes a zebin's path and a number of work-items."""
    executable, loader = folder / "run_kernel", loader_path()
    source = Path(__file__).with_name("run_kernel.c")
    subprocess.run(
        ["cc", source, loader, f"-Wl,-rpath,{loader.parent}", "-o", executable], check=True
    )
    return executable


def under_exec(*words, options=("--device", "arc-b580")):
    return [sys.executable, "-m", "emugpu", "exec", *options, "--", *map(str, words)]
