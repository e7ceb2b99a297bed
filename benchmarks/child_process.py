"""Runs an emugpu command in a child process, and measures its CPU time and peak memory."""

import subprocess
import sys
from collections import namedtuple

Usage = namedtuple("Usage", "stdout import_seconds seconds peak_kib")

# The peak is read from /proc, since a child's ru_maxrss starts at its parent's.
_SCRIPT = """
import atexit, re, sys, time
from emugpu.cli.main import main
start = time.process_time()
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(start, time.process_time(), peak(), file=sys.stderr))
main(sys.argv[1:])
"""


def run_command(*arguments):
    command = [sys.executable, "-c", _SCRIPT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return Usage(done.stdout, *map(float, done.stderr.split()[-3:]))
