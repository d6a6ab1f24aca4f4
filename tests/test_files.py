"""`tossup analyze` on files as people save them."""

import gzip
import json

import pandas as pd
import pytest

from tossup.cli import main

ROWS = [f"{'AB'[i % 2]},{int(i % 5 == 0)},{i % 7 * 1.5},2025-03-0{i % 3 + 1} 10:00:00" for i in range(60)]
CLEAN = "\n".join(["arm,bought,spend,when", *ROWS]) + "\n"
OPTIONS = ["--variant", "arm", "--conversion", "bought", "--mean", "spend", "--control", "A", "--time", "when"]


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, name="data.csv", options=OPTIONS):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["analyze", str(tmp_path / name), *options, "--json"])
        out, err = capsys.readouterr()
        assert (status, bool(out)) in [(0, True), (2, False)]
        return err or json.loads(out)

    return run


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "TRUE and FALSE": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
    "blank lines": CLEAN.replace("\nA,1", "\n\nA,1") + "\n\n",
    "empty rows": CLEAN + ",,,\n,,,\n",
    "a title": "Spring test\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_file_gives_the_clean_files_result(run, form):
    assert run(SAME[form]) == run(CLEAN)
    assert run(CLEAN)["rows"][-4]["mean"] == pytest.approx(7 / (31 + 48.5 / 12.5))


def test_gzip_and_parquet(run, tmp_path):
    want = run(CLEAN)
    assert run(gzip.compress(CLEAN.encode()), "data.csv.gz") == want
    parquet = pd.read_csv(tmp_path / "data.csv", parse_dates=["when"]).to_parquet()
    assert run(parquet, "data.parquet") == want


def test_apostrophes_and_hashes_swallow_no_rows(run):
    content = "v,c,name\n#1,1,'t Hooft\n#2,0,x\n#1,0,y\n#2,1,Jones'\n#1,1,z\n#2,0,z\n"
    rows = run(content, options=["--variant", "v", "--conversion", "c"])["rows"]
    assert [(row["variant"], row["n"]) for row in rows] == [("#1", 3), ("#2", 3)]


def test_a_spreadsheets_title_and_day_numbers(run):
    assert "--skip" in run("Spring test,,,\n" + CLEAN)
    assert run("Spring test,,,\n" + CLEAN, options=[*OPTIONS, "--skip", "1"]) == run(CLEAN)
    rows = run("v,c,d\nA,1,10\nA,0,9\n", options=["--variant", "v", "--conversion", "c", "--time", "d"])["rows"]
    assert [(row["d"], row["n"]) for row in rows] == [("9", 1), ("10", 2)]


def test_one_accent_written_two_ways_is_one_variant(run):
    rows = run(
        "v,c\ncaf\u00e9,1\ncafe\u0301,0\nB,1\n",
        options=["--variant", "v", "--conversion", "c", "--control", "cafe\u0301"],
    )["rows"]
    assert [row["n"] for row in rows] == [1, 2]


def test_names_stay_text(run):
    run(CLEAN.replace("A,", "Z,"), "it's 1.csv")  # which the next name would match as a pattern
    column, variant = "x'); DROP TABLE t; -- a.b", "01"
    content = CLEAN.replace("spend", column).replace("A,", f"{variant},").replace("B,", "1,")
    result = run(content, "it's [1].csv", ["--variant", "arm", "--mean", column, "--control", variant])
    assert [(row["metric"], row["variant"], row["n"]) for row in result["rows"]] == [
        (column, "01", 30),
        (column, "1", 30),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "column 'spend' holds '0,0', which is not a plain number"),
        (CLEAN.replace(",4.5,", ",$4.5,"), "holds '$4.5'"),
        (CLEAN.replace("2025-03-01", "01/03/2025"), "dates must be written as"),
        (CLEAN.replace("bought", "Bought"), "the columns are 'arm', 'Bought'"),
        (CLEAN.replace("A,", "É,").encode("latin-1"), "utf-8"),
        ("arm,bought,spend,when\n", "no rows"),
        ("", "is empty"),
        (CLEAN + "# end\n", "same number of fields"),
    ],
    ids=range(8),
)
def test_other_files_get_a_message_that_names_the_cause(run, content, cause):
    assert cause in run(content)


def test_a_file_that_is_not_there(capsys):
    assert main(["analyze", "nowhere.csv", *OPTIONS]) == 2
    assert "no file 'nowhere.csv'" in capsys.readouterr().err
