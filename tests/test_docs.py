"""The examples of every page run, and its links lead somewhere.

A page's Python blocks share their names. In its shell blocks, each line that starts with `emugpu`
runs. A block that follows `<!-- not run: why -->` is left out.
"""

import importlib.util
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from emugpu.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# What an example needs if it has one of these words.
OPTIONAL = {
    "torch": "torch",
    "torchao": "torchao",
    "triton": "triton",
    "config.json": "transformers",
}
CONFIG = {"model_type": "llama", "hidden_size": 512, "num_hidden_layers": 2}


def examples(page):
    for left_out, language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python" and not left_out:
            yield language, text
        elif language in ("sh", "console") and not left_out:
            lines = text.replace("\\\n", " ").splitlines()
            lines = (line.removeprefix("$ ") for line in lines)
            yield from (("sh", line) for line in lines if line.startswith("emugpu "))


def needs(text):
    return {module for word, module in OPTIONAL.items() if word in text}


def as_case(page):
    is_slow = any(
        needs(text) or re.search("opencl|verify|calibrate", text) for _, text in examples(page)
    )
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * is_slow)


@pytest.fixture
def _readers_files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    for name in ("A.npy", "B.npy"):
        np.save(name, rng.standard_normal((32, 32), np.float32))
    log = (ROOT / "tests/replay/onednn_3_cpu.log").read_text()
    for name in ("app.log", "onednn.log"):
        Path(name).write_text(log.replace(",exec,cpu,", ",exec,gpu,"))
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("test_matmul_ci").write_text("--dt=f32,f16 10x30:30x20")


@pytest.mark.usefixtures("_readers_files")
@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if any(examples(page))])
def test_the_examples_run(page, capsys):
    names, absent = {"__name__": "example"}, set()
    for number, (language, text) in enumerate(examples(page), 1):
        absent |= {module for module in needs(text) if not importlib.util.find_spec(module)}
        if absent:
            continue
        if language == "python":
            exec(compile(text, f"{page.name}, example {number}", "exec"), names)
            continue
        words = shlex.split(text, comments=True)[1:]
        redirected = words.index(">") if ">" in words else None
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(words[:redirected])
        printed = capsys.readouterr()
        assert not stop.value.code, f"{text}\n{printed.err}"
        if redirected:
            Path(words[-1]).write_text(printed.out)
    if absent:
        pytest.skip(f"the later examples need {', '.join(absent)}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_every_command_is_on_the_page_of_commands():
    text = (ROOT / "docs/reference/commands.md").read_text("utf-8")
    commands = {path.stem for path in (ROOT / "emugpu/cli/commands").glob("[a-z]*.py")}
    assert set(re.findall(r"^\| `([a-z]+)` \|", text, re.MULTILINE)) == commands
