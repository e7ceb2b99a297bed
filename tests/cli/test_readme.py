import re
from pathlib import Path


def test_the_example_runs(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["y"].shape == (128, 3072)
    assert capsys.readouterr().out.startswith("measured\n")
