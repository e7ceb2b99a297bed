"""emugpu's pytest plugin.

pytest loads it in every suite of the environment. So it lives outside the package, and imports
emugpu, and with it NumPy, only for a test or an option that asks for it.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from emugpu import Device

__all__: list[str] = []

_DEVICE_FIXTURES = ("emugpu_device", "emugpu_triton")
_SEED = "emugpu_race_seed"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("emugpu")
    group.addoption(
        "--emugpu-device",
        action="append",
        default=[],
        metavar="NAMES",
        help="run tests that use the emugpu_device fixture on each of these comma-separated "
        "presets or device files; 'all' is every preset",
    )
    group.addoption(
        "--emugpu-race-seeds",
        type=int,
        metavar="N",
        help="run tests that use the emugpu_device fixture or the emugpu marker again under N "
        "other legal orders of atomic sums",
    )
    group.addoption(
        "--emugpu-fail-on-hazard",
        action="store_true",
        help="fail a test that runs a problem which oneDNN's real kernel gets wrong",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "emugpu(fail_on_hazard=False, budget_ms=None, race_seeds=0): fail if the test's emugpu "
        "calls meet a hazard, or if their predicted times add up to more than the budget; run it "
        "again under other legal orders of atomic sums",
    )
    if config.getoption("emugpu_device"):
        _devices(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if seeds := _race_seeds(metafunc):
        if _SEED not in metafunc.fixturenames:
            metafunc.fixturenames.append(_SEED)
        ids = ["ascending", *(f"race{seed}" for seed in seeds)]
        metafunc.parametrize(_SEED, [None, *seeds], ids=ids)
    wanted = [name for name in _DEVICE_FIXTURES if name in metafunc.fixturenames]
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if set(wanted) & set(names.replace(",", " ").split() if type(names) is str else names):
            return
    if wanted:
        devices = _devices(metafunc.config, "h100" if "emugpu_triton" in wanted else None)
        metafunc.parametrize(wanted[0], list(devices), ids=list(devices.values()), indirect=True)


@pytest.fixture
def emugpu_device(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Device:
    """Each device named by --emugpu-device in turn. It is also the test's default device."""
    from emugpu.devices.files import as_device

    device = as_device(request.param)
    monkeypatch.setenv("EMUGPU_DEVICE", os.fspath(request.param))
    return device


@pytest.fixture
def emugpu_triton(request: pytest.FixtureRequest) -> Generator[Device, None, None]:
    """The test runs inside `emugpu.triton.emulate`, for each --emugpu-device or else an H100."""
    from emugpu.devices.files import as_device
    from emugpu.triton import emulate

    given = getattr(request, "param", None)
    device = as_device(request.getfixturevalue("emugpu_device") if given is None else given)
    with emulate(device):
        yield device


@pytest.fixture
def emugpu_race_seed() -> int | None:
    """The seed that orders atomic additions in this run of the test, or None for ascending."""
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    seed = getattr(getattr(item, "callspec", None), "params", {}).get(_SEED)
    with pytest.MonkeyPatch.context() as patch:
        if seed is not None:
            patch.setenv("EMUGPU_RACE_SEED", str(seed))
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    markers = list(item.iter_markers("emugpu"))
    fail_on_hazard = item.config.getoption("emugpu_fail_on_hazard")
    if not markers and not fail_on_hazard:
        yield
        return

    from emugpu.api.observers import observing
    from emugpu.testing._limits import PlanLog

    log = PlanLog()
    with observing(log.add):
        outcome = yield
    if outcome.excinfo is None:
        limits = {"fail_on_hazard": fail_on_hazard}
        for marker in reversed(markers):
            limits |= marker.kwargs
        if any(marker.args for marker in markers):
            limits["a positional argument"] = None
        if violations := log.violations(limits):
            outcome.force_exception(pytest.fail.Exception("\n".join(violations), pytrace=False))


def _race_seeds(metafunc: pytest.Metafunc) -> list[int]:
    """The seeds to run the test with: from the nearest marker, or else from the option."""
    markers = list(metafunc.definition.iter_markers("emugpu"))
    if not markers and not {"emugpu_device", _SEED} & set(metafunc.fixturenames):
        return []
    asked = (marker.kwargs["race_seeds"] for marker in markers if "race_seeds" in marker.kwargs)
    seeds = next(asked, metafunc.config.getoption("emugpu_race_seeds") or 0)
    if type(seeds) is int and 0 <= seeds <= 1000:
        return list(range(1, seeds + 1))
    if isinstance(seeds, list | tuple | range) and all(type(seed) is int for seed in seeds):
        return list(seeds)
    pytest.fail(f"race_seeds is {seeds!r}; expected a count up to 1000, or a list of seeds", False)


def _devices(config: pytest.Config, default: str | None = None) -> dict[str, str]:
    """The requested devices, as a map from the value for EMUGPU_DEVICE to the device's name."""
    from emugpu.devices.files import DEFAULT_DEVICE, as_device, preset_spellings, presets
    from emugpu.errors import InvalidProblem

    given = [
        name.strip() for names in config.getoption("emugpu_device") for name in names.split(",")
    ]
    found = {}
    for asked in given or [os.environ.get("EMUGPU_DEVICE") or default or DEFAULT_DEVICE]:
        for name in presets() if asked == "all" else [asked]:
            is_preset = name in preset_spellings()
            source = name if is_preset else str(config.invocation_params.dir / name)
            try:
                found[source] = as_device(source if os.path.isfile(source) else name).name
            except InvalidProblem as error:
                raise pytest.UsageError(f"--emugpu-device: {error}") from None
    return found
