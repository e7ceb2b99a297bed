import pytest

import emugpu
from emugpu.formats.timings import read_timings, timings_text

CLEAN = "problem,dt,ms\n64x32:32x16,f16,0.125\n2x8x8:2x8x8,,1500\n"
SAVED = {
    "windows": CLEAN.replace("\n", "\r\n"),
    "classic mac": CLEAN.replace("\n", "\r"),
    "byte order mark": f"\ufeff{CLEAN}",
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "title and hint": f"sep=,\nMy timings,,\n\n{CLEAN}",
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n"),
    "quotes": '"problem","dt","ms"\n"64x32:32x16","f16","1.25E-01"\n"2x8x8:2x8x8","","1500"',
    "by hand": ' MS , Note, Problem , dt\n.125, "a, b", 64x32:32x16, f16\n1500,,2x8x8:2x8x8\n#',
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_timings(tmp_path / "t.csv")


def test_a_clean_file(tmp_path):
    timings = read(tmp_path, CLEAN)
    assert [(str(each.problem), each.seconds) for each in timings] == [
        ("64x32:32x16 f16:f16:f16", 0.000125),
        ("2x8x8:2x8x8 f32:f32:f32", 1.5),
    ]
    assert timings_text(timings) == CLEAN


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(tmp_path, how):
    assert read(tmp_path, SAVED[how]) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1.*header"),
        ("problem,dt\n", "line 1.*'ms' is missing"),
        ("title\nproblem,dtype,ms\n", "line 2.*unknown column 'dtype'"),
        ("problem,ms,ms\n", "line 1.*twice"),
        *(
            (f"{CLEAN}8x8:8x8,f32,{ms}\n", "line 4.*ms is")
            for ms in ("", 0, -1, "nan", "1 ms", "1e99")
        ),
        (f'{CLEAN}8x8:8x8,f32,"1,234"\n', "line 4.*decimal mark"),
        ("problem;ms\n8x8:8x8;0,5\n9x8:8x8;1.234\n", "line 3.*decimal mark"),
        (f"{CLEAN}8x8:8x8,f32,1,5\n", "line 4.*more cells"),
        (f"{CLEAN}8x8:9x8,f32,1\n", "line 4"),
        (f"{CLEAN}8x8:8x8,f33,1\n", "line 4.*f33"),
        (f"{CLEAN}0x8:8x8,f32,1\n", "line 4.*empty"),
        (f'{CLEAN}"8x8:8x8,f32,1', "line 4"),
        ("problem,arithmetic,ms\n8x8:8x8,mine.json,1\n", "line 2.*not the name of a preset"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, message):
    with pytest.raises(emugpu.InvalidProblem, match=rf"t\.csv, {message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings_read_alike(tmp_path, encoding):
    assert read(tmp_path, CLEAN, encoding) == read(tmp_path, CLEAN)
