"""`emugpu exec --report` of PyTorch programs, each in processes of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import emugpu
from emugpu.reports.operator_journal import OperatorJournal, read_entries
from emugpu.reports.profile_page import profile_page

torch = pytest.importorskip("torch")

PROGRAM = """
import os, signal, torch

layer = torch.nn.Linear(64, 32, bias=False).half().cuda()
x = torch.ones(16, 64).half().cuda()

class Data(torch.utils.data.Dataset):
    __len__ = lambda self: 4
    def __getitem__(self, index):
        torch.ones(8, 8) @ torch.ones(8, 8)  # on the host
        return layer(x).cpu()

with torch.no_grad():
    layer(x).exp().atan()
    assert len(list(torch.utils.data.DataLoader(Data(), num_workers=2))) == 4
    torch.nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3)
os.kill(os.getpid(), signal.SIGKILL)
"""


def reported(folder, device, *arguments):
    options = "--device", device, "--report", folder / "report.json"
    command = [sys.executable, "-m", "emugpu", "exec", *options, sys.executable, *arguments]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=root)
    return done, json.loads((folder / "report.json").read_text())


@pytest.mark.slow
def test_forked_workers_and_a_killed_program_are_in_the_report(tmp_path):
    done, report = reported(tmp_path, "h100", "-c", PROGRAM)
    assert done.returncode == -9, done.stderr
    part = report["pytorch"]
    (product,), (attention,) = part["products"], part["attention"]
    assert (product["name"], product["op"], product["calls"]) == ("Linear", "mm", 5)
    x, weights = torch.ones(16, 64).half(), torch.ones(32, 64).half()
    with emugpu.torch.emulate("h100") as alone:
        x @ weights.T
    assert product["seconds"] == pytest.approx(5 * alone.predicted_seconds)
    assert report["seconds"] == pytest.approx(product["seconds"] + attention["seconds"])
    assert [x["op"] for x in part["operators"]] == ["exp"]
    assert ([x["op"] for x in part["missed"]], part["exact"]) == (["atan"], False)
    assert "on h100: 5 products, 1 attention call, 1 other operator, 1 missed" in done.stderr
    page = profile_page(report)
    for text in ("Profile on h100", "Missed operators", "not known to be exact: 1 call missed"):
        assert text in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "place", "workers"), [("h100", "cuda", 2), ("arc-b580", "xpu", 0)]
)
def test_a_projects_tests_find_the_gpu(tmp_path, device, place, workers):
    (tmp_path / "test_gpu.py").write_text(f"""if True:
        import pytest, torch

        @pytest.mark.parametrize("number", range(3))
        def test_product(number):
            assert torch.{place}.is_available()
            x = torch.ones(64, 64, dtype=torch.half, device="{place}")
            assert (x @ x)[0, 0].item() == 64""")
    done, report = reported(tmp_path, device, "-m", "pytest", f"-n{workers}", tmp_path)
    assert done.returncode == 0, done.stdout
    assert [x["calls"] for x in report["pytorch"]["products"]] == [3]
    assert report["pytorch"]["exact"] == (device == "h100")


def test_a_journal_has_many_pages_and_survives_a_line_cut_short(tmp_path):
    entries = [{"number": number} for number in range(1100)]
    for journal in (OperatorJournal(tmp_path), OperatorJournal(tmp_path)):
        for entry in entries:
            journal.add(entry, dict, entry["number"])
    with next(tmp_path.glob("*.jsonl")).open("a") as file:
        file.write('{"numb')
    found = sorted((x["number"], x["calls"], x["seconds"]) for x in read_entries(tmp_path))
    assert found == [(number, 2, 2 * number) for number in range(1100)]
