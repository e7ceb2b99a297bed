"""The commands' exit statuses and JSON keys."""

import contextlib
import io
import json
from pathlib import Path

from emugpu.cli.main import main

DATA = Path(__file__).parent / "data"
_LOG = Path(__file__).parents[1] / "replay" / "onednn_3_cpu.log"
_FUSED = "--dt u8:s8:u8 --attr-scales wei:per_oc --attr-post-ops gelu_erf"

# TMP stands for an empty folder.
COMMANDS = {
    name: [*text.split(), *paths]
    for name, (text, *paths) in {
        "benchdnn": ["benchdnn --matmul --dt=f16,u8:s8:u8,f64 10x30:30x20"],
        "calibrate": ["calibrate --device uhd-630 -o TMP/a.json --timings", f"{DATA}/timings.csv"],
        "compile": ["compile 64x64:64x64 --device uhd-630"],
        "devices": ["devices"],
        "explain": [f"explain 64x96:96x32 {_FUSED}"],
        "explain a hazard": ["explain 64x99:99x32 --dt u8:s8:s32 --wtag ba"],
        "explain a contraction": ["explain bqd,bkd->bqk:2x16x8:2x16x8"],
        "explain a convolution": ["explain mb2ic4ih9oc8kh3ph1"],
        "predict": ["predict 512x768:768x3072 --device h100 --device", f"{DATA}/device.json"],
        "replay": ["replay", str(_LOG)],
        "run": ["run 16x24:24x8 --dt f16 --check -o TMP/c.npy"],
        "trace": ["trace 64x64:64x64 -o TMP/trace.json"],
        "tune": ["tune 200x768:768x3072"],
        "verify": ["verify"],
    }.items()
}
# Keys that users chose, and keys that depend on the machine.
_OPEN = {"declined", "provenance", "opencl"}
_LEFT_OUT = {"verify"}  # needs OpenCL and minutes; `tests/opencl/test_commands.py` reads its JSON
RUN = [name for name in COMMANDS if name not in _LEFT_OUT]


def output_of(arguments):
    """The exit status and standard output."""
    printed, status = io.StringIO(), 0
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        try:
            main(arguments)
        except SystemExit as stop:
            status = stop.code or 0
    return status, printed.getvalue()


def json_keys(name, folder):
    arguments = [word.replace("TMP/", f"{folder}/") for word in COMMANDS[name]]
    status, printed = output_of([arguments[0], "--json", *arguments[1:]])
    return {"status": status, "keys": sorted(set(_paths(json.loads(printed), "")))}


def _paths(value, path):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if key not in _OPEN:
                yield from _paths(each, f"{path}.{key}")
