"""Programs written against release 0.1.0 keep working, and its files open. Additions are free."""

import json

import pytest

import emugpu
from release import commands, errors, record, results, surface

RELEASE = json.loads((commands.DATA / "release.json").read_text())


def _slow_if(name, slow):
    return pytest.param(name, marks=[pytest.mark.slow] * (name == slow))


@pytest.mark.parametrize("module", [_slow_if(x, "emugpu.torch") for x in record.MODULES])
def test_names_and_signatures(module):
    if module == "emugpu.torch":
        pytest.importorskip("torch")
    today = surface.names(module)
    for name, was in RELEASE["names"][module].items():
        now = today[name]
        assert set(was["members"]) <= set(now["members"]), name
        for position, parameter in enumerate(was["parameters"]):
            if parameter[1].startswith("POSITIONAL"):
                assert now["parameters"][position] == parameter, name
            elif parameter[1] == "KEYWORD_ONLY":
                positional = [parameter[0], "POSITIONAL_OR_KEYWORD", parameter[2]]
                assert parameter in now["parameters"] or positional in now["parameters"], name
        for added in (x for x in now["parameters"] if x not in was["parameters"]):
            assert added[2] != "required" or added[1].startswith("VAR"), name


@pytest.mark.parametrize("command", RELEASE["flags"])
def test_flags(command):
    assert set(RELEASE["flags"][command]) <= set(surface.flags(command))


@pytest.mark.parametrize("name", [_slow_if(x, "calibrate") for x in RELEASE["json"]])
def test_json_keys(name, tmp_path):
    if name == "calibrate":  # which also reads the stored timings
        pytest.importorskip("scipy")
    was, now = RELEASE["json"][name], commands.json_keys(name, tmp_path)
    assert now["status"] == was["status"]
    assert set(was["keys"]) - set(now["keys"]) == set()


def test_results():
    today = results.checksums()
    computed = {name: was for name, was in RELEASE["results"].items() if was != "Unsupported"}
    assert {name: today[name] for name in computed} == computed


def test_error_types():
    today = errors.error_types()
    assert {name: today[name] for name in RELEASE["errors"]} == RELEASE["errors"]


def test_a_stored_device_file_opens_whole():
    path = commands.DATA / "device.json"
    stored = json.loads(path.read_text())
    plan = emugpu.plan(*[emugpu.TensorDesc((512, 512), "f32")] * 2, device=path)
    for name, value in stored.pop("constants").items():
        assert getattr(plan.device.constants, name) == value, name
    for name in ("name", "arch", "eu_count", "clock_mhz", "memory_gbs"):
        assert getattr(plan.device, name) == stored[name], name
    assert plan.predict().seconds > 0
