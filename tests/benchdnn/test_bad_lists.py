"""Bad input exits with 2 before any case runs, and the message says where it is."""

import pytest


def assert_refused(run, *parts):
    assert (run.status, run.out) == (2, "")
    for part in parts:
        assert part in run.err


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        ("--dt=f33", "unknown type 'f33'"),
        ("--dt=f32:f32", "SRC:WEI:DST"),
        ("--cfg=u8s8", "as in u8s8f32"),
        ("--dt", "expected --dt=VALUE"),
        ("--stagg=ab", "did you mean --stag?"),
        ("--conv", "--matmul"),
        ("--ip", "--matmul"),
        ("--stag=aab", "unknown tag"),
        ("--wtag=AB16b", "upper case"),
        ("--strides=4x1", "both colons"),
        ("--bia_mask=-1", "expected an integer"),
        ("--mode=Z", "unknown mode"),
        ("--engine=tpu", "cpu or gpu"),
        ("--match=(", "not a regular expression"),
        ("--perf-template=%tim%", "unknown field 'tim'"),
        ("--attr-post-ops=relu:", "a field is empty"),
        ("--attr-post-ops=rleu", "unknown eltwise algorithm"),
        ("--attr-post-ops=relu:nan", "expected a number"),
        ("--attr-post-ops=clip:2:1", "alpha <= beta"),
        ("--attr-post-ops=add", "add:TYPE"),
        ("--attr-post-ops=" + "+".join(["abs"] * 33), "at most 32"),
        ("--attr-oscale=common:-1", "at least 0"),
        ("--attr-scales=src:common", "needs a value"),
        ("--attr-scales=bias:common:2", "unknown tensor"),
        ("--attr-zero-points=src:common:0.5", "expected an integer"),
        ("--attr-dropout=1.5", "probability"),
        ("10x30:31x20", "shapes disagree"),
        ("10x30:30x20:10x21", "expected 10x20"),
        ("10:10", "at least 2"),
        ("10xx30:30x20", "expected an integer"),
        ("1x99999999999999999999:1x1", "expected an integer"),
        ("m10n20", "m, n and k"),
        ("hello", "expected a problem"),
        ("--batch=absent", "no such batch file"),
        ("--batch=list", "includes itself"),
    ],
)
def test_a_malformed_token_is_named_with_its_file_and_line(benchdnn, tmp_path, token, cause):
    path = tmp_path / "list"
    path.write_text(f"1x1:1x1\n# so far so good\n--reset {token} 2x2:2x2\n")
    assert_refused(benchdnn(f"--batch={path}"), f"{path}:3: {token!r}: ", cause)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--stag=ab,abc 2x2:2x2", "the tag abc of --stag does not suit a problem of 2 dims"),
        ("--strides=4x2x1:: 2x2:2x2", "does not suit a problem of 2 dims"),
        ("--strides=2x1:: --stag=ab 2x2:2x2", "describe the same tensor"),
        ("--runtime_m=1 2x2:2x2", "takes --runtime_dims_masks"),
        ("--runtime_dims_masks=1:0 m2n2k2", "takes --runtime_m"),
        ("--dt=f16", "no problem to run"),
        ("--device=nowhere 2x2:2x2", "nowhere"),
        ("--backend=nothing 2x2:2x2", "unknown backend"),
        ("--jobs=2 --scheduler=127.0.0.1:1 2x2:2x2", "give only one"),
    ],
)
def test_settings_that_do_not_go_together(benchdnn, words, cause):
    assert_refused(benchdnn(words), cause)


def test_files_that_include_each_other(benchdnn, tmp_path):
    (tmp_path / "a").write_text("--batch=b")
    (tmp_path / "b").write_text("\n--batch=../" + tmp_path.name + "/a")
    assert_refused(benchdnn(f"--batch={tmp_path}/a"), f"{tmp_path}/b:2", "includes itself")


def test_a_huge_cross_product_is_refused_without_expanding_it(benchdnn):
    lists = (f"--{tag}={','.join(['ab'] * 1000)}" for tag in ("stag", "wtag", "dtag"))
    assert_refused(benchdnn("1x1:1x1", *lists, "2x2:2x2"), "1,000,000,000 cases", "1,000,000 for")


def test_files_that_multiply_without_end(benchdnn, tmp_path):
    for level in range(40):
        (tmp_path / str(level)).write_text(f"--batch={level + 1} " * 2)
    (tmp_path / "40").write_text("1x1:1x1")
    assert_refused(benchdnn(f"--batch={tmp_path}/0"), "included 10,000 times")


def test_a_file_that_is_not_text(benchdnn, tmp_path):
    (tmp_path / "list").write_bytes(b"\xff\x00\x1b[31m" * 1000)
    run = benchdnn(f"--batch={tmp_path}/list")
    assert_refused(run, "list:1: ", "expected a problem")
    assert "\x1b" not in run.err
    assert len(run.err) < 1000
