"""oneDNN's own lists, unchanged. They are not part of this project, so these tests may skip."""

import pytest

from emugpu.formats.benchdnn.script import Script

pytestmark = pytest.mark.needs_outside_data

SIZES = {
    "v2.3/test_matmul_all": 17953,
    "v2.3/test_matmul_ci": 4570,
    "v2.3/test_matmul_multidims": 3179,
    "v3.7/test_matmul_all": 37836,
    "v3.7/test_matmul_ci": 8913,
    "v3.7/test_matmul_gpu": 22368,
    "v3.13/test_matmul_all": 41907,
    "v3.13/test_matmul_ci": 13517,
}


@pytest.mark.slow
def test_every_file_parses(upstream_lists):
    paths = upstream_lists.glob("v*/*")
    sizes = {f"{p.parent.name}/{p.name}": Script([f"--batch={p}"]).size for p in paths}
    assert min(sizes.values()) > 0
    assert sizes.items() >= SIZES.items()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "passed", "skipped"),
    [
        ("v2.3/harness_matmul_data_tags", 100, 0),
        ("v3.7/harness_matmul_data_tags", 484, 0),
        ("v3.7/test_matmul_fp4", 192, 64),  # f4_e3m0
        ("v3.7/harness_matmul_dropout", 64, 0),
        ("v3.7/harness_matmul_strides", 204, 0),
        slow("v2.3/test_matmul_ci", 3170, 1400),  # zero points with float weights
        slow("v2.3/test_matmul_gpu", 3463, 0),
        slow("v3.7/test_matmul_smoke", 208, 0),
        slow("v3.13/test_matmul_smoke", 208, 0),
    ],
)
def test_a_list_passes(benchdnn, upstream_lists, name, passed, skipped):
    run = benchdnn("--ignore-skip-impl", f"--batch={upstream_lists / name}")
    counts = {name: count for name, count in run.counts.items() if count}
    assert counts.pop("skipped", 0) == skipped
    assert (counts, run.status) == ({"tests": passed + skipped, "passed": passed}, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device", "least"),
    [
        ("v3.7/test_matmul_ci", "iris-xe-96", 4000),
        ("v3.13/test_matmul_ci", "iris-xe-96", 4000),
        ("v3.13/test_matmul_gpu_smoke", "arc-b580", 559),
        ("v3.13/test_matmul_gpu_smoke", "max-1550", 559),
        ("v3.13/option_set_fwks_llm_gpu", "arc-b580", 300),
        ("v3.13/option_set_fwks_llm_gpu", "max-1550", 300),
    ],
)
def test_the_small_cases_of_a_list_pass(benchdnn, upstream_lists, name, device, least):
    options = f"--ignore-skip-impl --max-macs=1e6 --device={device}"
    run = benchdnn(options, f"--batch={upstream_lists / name}")
    assert run.counts["passed"] == run.counts["tests"] - run.counts["skipped"] >= least
    causes = {line.partition(": ")[2] for line in run.err.splitlines() if line.startswith("skip")}
    out_of_scope = {f"the type {type_} is out of scope" for type_ in ("f64", "f4_e3m0")}
    assert causes <= {"larger than --max-macs", *out_of_scope}
