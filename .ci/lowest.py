"""Prints pip constraints that hold each dependency at the lowest version in pyproject.toml."""

import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
groups = [
    settings["build-system"]["requires"],
    settings["project"]["dependencies"],
    *settings["project"]["optional-dependencies"].values(),
]
bounded = (text.partition(">=") for group in groups for text in group if ">=" in text)
print(*sorted({f"{name.partition('[')[0]}=={least}" for name, _, least in bounded}), sep="\n")
