"""Time the model's data sets on an OpenCL device: every legal strategy on every problem.

    python benchmarks/measure_model.py FOLDER fit held_out fused

Each set is a slice of one seeded stream of problems, so no two sets share a problem.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import time
from dataclasses import replace
from pathlib import Path

from emugpu.backends.opencl.hardware import choose_device, identify
from emugpu.backends.opencl.session import own_session
from emugpu.formats.timings import timings_text
from emugpu.planning.prediction import predict_seconds
from emugpu.tools.performance import suite
from emugpu.tools.performance.bench import Bench

SEED = 1
TRANSPOSED = 0.25
SETS = {"fit": (0, 900), "held_out": (900, 1200), "spare": (1200, 1500), "fused": (1500, 1650)}

# The `fused` set turns the aligned f32 problems of its slice into these.
FUSED = (
    ("iris-xe-96", {}),
    ("", {"bia_dt": "f32", "attr-post-ops": "relu"}),
    ("", {"bia_dt": "f32", "attr-post-ops": "gelu_erf"}),
    ("", {"dt": "bf16"}),
)
SHORT_SECONDS, SLOW_SECONDS = 0.0001, 0.002
PASSES = 3


def problems_of(name, largest):
    stream = suite.draw_problems(SEED, dict.fromkeys(suite.TYPES, largest**3), TRANSPOSED)
    problems = list(itertools.islice(stream, *SETS[name]))
    if name != "fused":
        return problems
    plain = [x for x in problems if all(size % 4 == 0 for size in x.problem.dst.shape[-2:])]
    plain = [x for x in plain if x.problem.dst.ndim == 2 and x.problem.src.shape[-1] % 4 == 0]
    return [
        replace(problem, arithmetic=arithmetic, options=options)
        for problem, (arithmetic, options) in zip(plain, itertools.cycle(FUSED))
    ]


def repeats_for(plan):
    return 1 if predict_seconds(plan) > SLOW_SECONDS else 5


def build(job):
    """The driver keeps the binary, for the process that times it."""
    backend, source = job
    own_session(choose_device(backend)).kernels(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--largest", type=int, default=suite.LARGEST, help="side of the top cube")
    arguments = parser.parse_args()
    began = time.monotonic()

    def log(text):
        print(f"{time.monotonic() - began:6.1f} s  {text}", flush=True)

    cl_device = choose_device(arguments.backend)
    device, bench = identify(cl_device), Bench(own_session(cl_device))
    sets = {x: suite.trials(problems_of(x, arguments.largest), device) for x in arguments.sets}
    sources = {bench.source(plan) for trials in sets.values() for _, plan in trials}
    log(f"{cl_device.name}, driver {cl_device.driver_version}: building {len(sources)} programs")
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 16)) as pool:
        jobs = [(arguments.backend, source) for source in sources]
        for done, _ in enumerate(pool.imap_unordered(build, jobs), 1):
            if done % 100 == 0:
                log(f"built {done}")

    for name, trials in sets.items():
        log(f"timing {name}: {len(trials)} trials")
        seconds = [[bench.seconds(plan, repeats_for(plan))] for _, plan in trials]
        # The cost of a launch drifts from moment to moment, so short calls are timed again later.
        for _ in range(PASSES - 1):
            log("another pass")
            for (_, plan), found in zip(trials, seconds, strict=True):
                if found[0] < SHORT_SECONDS:
                    found.append(bench.seconds(plan, 3))
        measured = [
            replace(timing, seconds=statistics.median(found))
            for (timing, _), found in zip(trials, seconds, strict=True)
        ]
        (arguments.folder / f"{name}.csv").write_text(timings_text(measured))
    log("done")


if __name__ == "__main__":
    main()
