"""A pytest plugin that says what a run may leave out: some seeds, and in CI nothing else."""

import collections
import hashlib
import itertools
import os

import pytest

EXCUSES = ("needs_hardware", "needs_outside_data")
SOURCES = ("*.md", "docs/**/*.md", "emugpu/**/*", "tests/**/*.py")
TEXT = {".py", ".pyx", ".pxd", ".c", ".h", ".cl", ".json", ".csv", ".md"}


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, help="run one in so many of a test's seeds")


def rotation(root):
    """A number that changes with each commit. It needs no .git, which a copy lacks."""
    files = sorted(file for pattern in SOURCES for file in root.glob(pattern))
    text = b"".join(file.read_bytes() for file in files if file.suffix in TEXT)
    return int.from_bytes(hashlib.sha256(text).digest())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (step := config.getoption("sample")) == 1:
        return
    first = rotation(config.rootpath)
    counters = collections.defaultdict(lambda: itertools.count(first))
    kept, left_out = [], []
    for item in items:
        is_seed = item.get_closest_marker("seeded") is not None
        is_left_out = is_seed and next(counters[item.nodeid.partition("[")[0]]) % step
        (left_out if is_left_out else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if any(map(item.get_closest_marker, EXCUSES)) else _without_skip(report)


def _without_skip(report):
    if report.skipped and os.environ.get("EMUGPU_TEST_NO_SKIPS"):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason}, but EMUGPU_TEST_NO_SKIPS is set"
    return report
