"""Times each tensor-core tile on an H100 or H200, and prints the table with its times fitted again.

    python benchmarks/tune_tensor_tiles.py timings.csv > new.csv

Copy new.csv over emugpu/planning/opencl/data/tensor_tiles.csv, without the tiles that never win.
To try a tile, add it to that table with any times. timings.csv gets every single timing.
"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import emugpu
from emugpu import TensorDesc
from emugpu.backends.opencl.hardware import choose_device, identify
from emugpu.backends.opencl.session import own_session
from emugpu.planning.opencl.tensor_cores import TensorTile, tensor_reduction, tensor_tiles, work_of
from emugpu.planning.tiling import with_tiles
from emugpu.tools.performance.bench import Bench

# (M, K, N). None is limited by memory, which would be the same for all tiles.
SHAPES = {
    "plain": [
        *(
            (m, k, n)
            for m, n in ((256, 1536), (768, 3072), (3072, 6144))
            for k in (256, 1024, 3072)
        ),
        *((128, 4096, 3072), (1536, 2048, 768), (2048, 512, 1536)),
    ],
    "quantized": [
        (m, k, n) for m in (1, 16, 64) for k, n in ((1024, 4096), (8192, 4096), (4096, 16384))
    ],
}


def plan_of(sizes, weights, tag):
    m, k, n = sizes
    options = {"device": "h100", "strategy": emugpu.Strategy(split_k=1), "dtype": "f16"}
    if weights == "quantized":
        options["scales"] = {"weights": TensorDesc((k // 128, n), "f16", tag=tag)}
        options["zero_points"] = {"weights": TensorDesc((k // 128, n), "u4", tag=tag)}
    type_ = "u4" if weights == "quantized" else "f16"
    return emugpu.plan(TensorDesc((m, k), "f16"), TensorDesc((k, n), type_, tag=tag), **options)


def plans_of(tile, target):
    """The plans that time a tile. Shapes that fill less than an eighth of its rows are skipped."""
    tags = ("ba", "ab") if tile.weights == "quantized" else ("ba",)
    shapes = [x for x in SHAPES[tile.weights] if 8 * x[0] >= tile.unroll_n * tile.wg_n]
    plans = (plan_of(sizes, tile.weights, tag) for sizes in shapes for tag in tags)
    return [with_tiles(plan, tile.strategy(2), target, "tuning") for plan in plans]


def fitted(tile, plans, times, launch_ns, units):
    """The tile with the panel_ns and tile_ns that minimize the relative error."""
    work = [work_of(plan, tensor_reduction(plan, "hopper"), tile) for plan in plans]
    work = [(-(-tiles // units), panels) for tiles, panels in work]
    design = np.array([(waves * panels, waves) for waves, panels in work]) / times[:, None]
    found = np.linalg.lstsq(design, 1 - launch_ns / times, rcond=None)[0].clip(0).round()
    return tile._replace(panel_ns=int(found[0]), tile_ns=int(found[1]))


def main(log_name):
    device = choose_device("opencl:nvidia")
    bench, target = Bench(own_session(device)), identify(device)
    plans = {tile: plans_of(tile, target) for tile in tensor_tiles()}
    sources = {bench.source(plan) for each in plans.values() for plan in each}
    with ThreadPoolExecutor() as pool:
        list(pool.map(bench.session.kernels, sources))
    smallest = with_tiles(
        plan_of((8, 64, 64), "plain", "ba"), tensor_tiles()[0].strategy(2), target, ""
    )
    launch_ns = 0.8e9 * bench.seconds(smallest)

    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(TensorTile._fields)
    with open(log_name, "w", encoding="utf-8", newline="") as log:
        for tile, tiled in plans.items():
            times = np.array([1e9 * bench.seconds(plan) for plan in tiled])
            csv.writer(log).writerows(
                (tile.name, plan.problem, plan.gemm.transa, round(time))
                for plan, time in zip(tiled, times, strict=True)
            )
            table.writerow(fitted(tile, tiled, times, launch_ns, device.max_compute_units))


if __name__ == "__main__":
    main(sys.argv[1])
