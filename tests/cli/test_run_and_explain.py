import json
import pickle

import ml_dtypes
import numpy as np
import oracle
import pytest

import emugpu


@pytest.fixture
def files(cli, rng):
    a, b = (
        rng.standard_normal((20, 1500), np.float32),
        rng.standard_normal((30, 1500), np.float32).T,
    )
    np.save("A.npy", a)
    np.save("B.npy", b)
    return a, b


@pytest.mark.parametrize("flags", ["", "--check"])
def test_run_multiplies_files(cli, files, flags):
    text = cli(f"run A.npy B.npy -o C.npy --device uhd-630 -v {flags}")
    oracle.assert_same_bits(np.load("C.npy"), oracle.matmul(*files, device="uhd-630"))
    for expected in ("uhd-630", "nocopy", "unroll 8x4", "It took", "against float64"):
        assert expected in text
    assert ("900,000 multiply adds" in text) == bool(flags)


def test_run_reports_the_error_as_json(cli, files, backend, monkeypatch):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    report = json.loads(cli(f"run A.npy B.npy -o C.npy --json --backend {backend}"))
    errors = abs(np.load("C.npy") - files[0].astype(float) @ files[1].astype(float))
    assert report["error"]["max_abs"] == pytest.approx(errors.max(), rel=1e-6)
    assert (report["impl"], report["strategy"]["block_k"]) == ("nocopy", 1024)
    assert report["seconds"] > 0


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_dt_converts_files_and_results_can_be_read_back(cli, files, name, dtype):
    cli(f"run A.npy B.npy -o C.npy --dt {name}")
    expected = emugpu.matmul(*(array.astype(dtype) for array in files))
    oracle.assert_same_bits(np.load("C.npy").view(dtype), expected)
    np.save("I.npy", np.eye(30, dtype=dtype))
    cli("run C.npy I.npy -o D.npy")
    oracle.assert_same_bits(np.load("D.npy").view(dtype), expected)


@pytest.mark.parametrize(
    "shapes", [((5,), (5,)), ((5,), (2, 5, 3)), ((4, 0), (0, 3)), ((0, 4), (4,))]
)
def test_files_follow_numpys_shapes(cli, shapes):
    a, b = (np.ones(shape, ">f4") for shape in shapes)
    np.save("A.npy", a)
    np.save("B.npy", b)
    cli("run A.npy B.npy -o C.npy")
    np.testing.assert_array_equal(np.load("C.npy"), (a @ b).astype(np.float32), strict=True)


def test_run_points_out_an_overflow(cli):
    np.save("A.npy", np.float16([[200, 200, -200, -200]]))
    np.save("B.npy", np.full((4, 1), 200, np.float16))
    assert "inf at [0, 0], where the true value is 0" in cli("run A.npy B.npy")
    assert json.loads(cli("run A.npy B.npy --json"))["overflowed"]


def test_run_takes_a_problem(cli):
    options = "--bia_dt f32 --attr-post-ops sum:0.5+gelu_erf --dtag ba"
    report = json.loads(cli(f"run 33x70:70x20 {options} --json"))
    assert report["impl"] == "ref_gemm"
    assert 0 < report["error"]["relative"] < 1e-6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.npy B.npy", "missing.npy: No such file"),
        ("cut.npy B.npy", "cut.npy is truncated"),
        ("empty.npy B.npy", "empty.npy is truncated"),
        ("objects.npy B.npy", "allow_pickle"),
        ("pickle.npy B.npy", "pickled"),
        ("doubles.npy B.npy", "float64"),
        ("A.npy A.npy", "shapes disagree"),
        ("A.npy", "two .npy files"),
        ("A.npy B.npy --device uhd-999", "uhd-630"),
        ("A.npy B.npy --dt s8", "expected integers"),
        ("A.npy B.npy --bia_dt f32", "--bia_dt"),
        ("A.npy B.npy --dt bf16 --impl nocopy", "nocopy declines"),
        ("A.npy B.npy -o nowhere/C.npy", "cannot write"),
        ("A.npy B.npy --device a100 --device v100", "--device is given 2 times"),
        ("tall.npy wide.npy", "memory"),
        ("3000000x3000000:3000000x3000000", "memory"),
        ("4x4:4x4 --attr-post-ops gleu", "gleu"),
    ],
)
def test_bad_input_leaves_the_output_alone(cli, files, tmp_path, arguments, cause):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "A.npy").read_bytes()[:-9])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(files[0]))
    np.save("objects.npy", files[0].astype(object))
    np.save("doubles.npy", files[0].astype(float))
    np.save("tall.npy", np.ones((3_000_000, 0), np.float32))
    np.save("wide.npy", np.ones((0, 3_000_000), np.float32))
    (tmp_path / "C.npy").write_text("earlier")
    before = sorted(tmp_path.iterdir())
    output = "" if " -o " in arguments else "-o C.npy"
    assert cause in cli(f"run {output} {arguments}", status=2)
    assert (tmp_path / "C.npy").read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == before


def test_explain_gives_the_launches(cli):
    report = json.loads(cli("explain 512x3000:3000x5000 --device uhd-630 --json"))
    assert (report["strategy"]["unroll_m"], report["strategy"]["unroll_n"]) == (32, 16)
    assert report["launch_count"] == len(report["launches"]) == 6
    assert report["launches"][0]["gws"] == [1024, 32, 1]


def test_explain_says_what_would_keep_a_problem_on_nocopy(cli):
    text = cli("explain -v 8x8:8x8 --dt bf16 --attr-scales wei:per_oc --attr-post-ops gelu_erf")
    assert "impl        ref_matmul" in text
    for remedy in ("use f32 throughout", "fold the scales", "apply gelu_erf afterwards"):
        assert f"remedy      to run nocopy, {remedy}" in text


def test_explain_names_a_hazard_and_its_fix(cli):
    text = cli("explain 2x3x8x8:2x3x8x8 --bia_dt f32 --bia_mask 8")
    assert "bias_4d" in text
    assert "v2.4" in text
