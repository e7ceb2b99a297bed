"""Prints pip constraints that hold each dependency at the lowest version in pyproject.toml."""

import tomllib
from pathlib import Path

LEFT_OUT = ("torch", "triton")  # mk/lowest.mk says why

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
extras = settings["project"]["optional-dependencies"]
groups = [
    settings["build-system"]["requires"],
    settings["project"]["dependencies"],
    *(group for name, group in extras.items() if name not in LEFT_OUT),
]
bounded = (text.partition(">=") for group in groups for text in group if ">=" in text)
print(*sorted({f"{name.partition('[')[0]}=={least}" for name, _, least in bounded}), sep="\n")
