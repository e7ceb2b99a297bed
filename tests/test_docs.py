"""The examples of every page run as written, and its links lead somewhere.

Each page runs in an empty folder with a copy of `examples/`. Its Python blocks share their names.
Every line of its shell blocks runs, except those that install or build. A block that follows
`<!-- not run: why -->` is left out.
"""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from emugpu.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "examples/README.md")),
    *sorted((ROOT / "docs").rglob("*.md")),
]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# An example that contains one of these words needs the module beside it.
OPTIONAL = {
    "torch": "torch",
    "torchao": "torchao",
    "triton": "triton",
    "config.json": "transformers",
}
PROGRAMS = {"python": [sys.executable]} | {
    name: [sys.executable, "-m", name] for name in ("pytest", "emugpu")
}


def examples(page):
    for left_out, language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python" and not left_out:
            yield language, text
        elif language == "sh" and not left_out:
            lines = text.replace("\\\n", " ").splitlines()
            yield from (("sh", line) for line in lines if not line.startswith(("pip ", "make ")))


def needs(text):
    return {module for word, module in OPTIONAL.items() if word in text}


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def as_case(page):
    is_slow = any(
        needs(text) or re.search("opencl|verify|calibrate", text) for _, text in examples(page)
    )
    return pytest.param(page, id=page_name(page), marks=[pytest.mark.slow] * is_slow)


def run_command(line, capsys):
    program, *words = shlex.split(line, comments=True)
    if program != "emugpu" or words[0] == "exec":  # which replaces its process
        words = [sys.executable if word == "python" else word for word in words]
        subprocess.run([*PROGRAMS[program], *words], check=True)
        return
    redirected = words.index(">") if ">" in words else None
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(words[:redirected])
    printed = capsys.readouterr()
    assert not stop.value.code, f"{line}\n{printed.err}"
    if redirected:
        Path(words[-1]).write_text(printed.out)


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if any(examples(page))])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, absent = {"__name__": "example"}, set()
    for number, (language, text) in enumerate(examples(page), 1):
        absent |= {module for module in needs(text) if not importlib.util.find_spec(module)}
        if absent:
            continue
        if language == "python":
            exec(compile(text, f"{page.name}, example {number}", "exec"), names)
        else:
            run_command(text, capsys)
    if absent:
        pytest.skip(f"the later examples need {', '.join(absent)}")


def test_the_tutorial_leaves_no_step_out():
    assert "<!-- not run" not in (ROOT / "docs/tutorial.md").read_text("utf-8")


def test_the_guide_shows_the_test_that_is_shipped():
    guide = (ROOT / "docs/guides/test-on-a-gpu-you-lack.md").read_text("utf-8")
    assert (ROOT / "examples/test_projection.py").read_text("utf-8") in guide


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert all(f"({page_name(page)})" in readme for page in (ROOT / "docs").rglob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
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
