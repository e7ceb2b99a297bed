"""What users name and write reaches the terminal as text."""

from pathlib import Path

import pytest

from emugpu.cli.main import main

STEERING = "a\x1bc\x07\x9b\u202eb"
SPELT_OUT = r"a\x1bc\x07\x9b\u202eb"


@pytest.fixture
def printed(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit):
            main(list(arguments))
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "command",
    [
        "benchdnn 8x8:8x8_n{}",
        "benchdnn --mode=P --perf-template={} 8x8:8x8",
        "benchdnn --batch={}",
        "run 4x4:4x4 -o {}",
        "run {} {}",
        "replay {}",
        "check {}",
        "predict {}.json",
        "explain 4x4:4x4 --{}",
        "devices {}",
    ],
)
def test_control_characters_are_spelt_out(printed, command):
    text = printed(*command.replace("{}", STEERING).split(" "))
    assert SPELT_OUT in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["run 4x4:4x4 -o {}", "run {} {}"])
def test_a_name_cannot_start_a_line(printed, command):
    assert r"one\ntwo" in printed(*command.replace("{}", "one\ntwo").split(" "))


def test_other_scripts_stay_as_they_are(printed):
    Path("list").write_text("8x8:8x8_n层\u200cé", encoding="utf-8")
    assert "层\u200cé" in printed("benchdnn", "--batch=list")
