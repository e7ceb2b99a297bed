"""The time that `emugpu exec` adds to the start of a program.

python benchmarks/measure_exec_startup.py [DEVICE]

Each figure is the least wall time of several runs, with the bytecode compiled as pip compiles it.
"""

import compileall
import os
import subprocess
import sys
import time

import emugpu

RUNS = 7


def seconds(command, environment=None):
    start = time.perf_counter()
    subprocess.run(command, check=True, env=environment)
    return time.perf_counter() - start


def main(device="h100"):
    compileall.compile_dir(os.path.dirname(emugpu.__file__), quiet=1)
    launcher = [sys.executable, "-m", "emugpu", "exec", "--device", device, "--"]
    listing = subprocess.run([*launcher, "env", "-0"], capture_output=True, text=True, check=True)
    inherited = dict(entry.split("=", 1) for entry in listing.stdout.split("\0")[:-1])
    cases = {
        "a program that imports PyTorch": ("import torch", launcher, None),
        "a child that imports PyTorch": ("import torch", [], inherited),
        "a child that does not": ("pass", [], inherited),
    }
    for name, (script, prefix, environment) in cases.items():
        program = [sys.executable, "-c", script]
        turns = [(seconds(program), seconds([*prefix, *program], environment)) for _ in range(RUNS)]
        plain, ours = map(min, zip(*turns, strict=True))
        print(f"{name:32}{plain * 1e3:7.0f} ms alone, and exec adds {(ours - plain) * 1e3:4.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
