"""No row of a file is lost, or counted twice."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from saved_files import CLEAN, DATA, HEADER, dated, parquet, workbook, written

from tossup.cli import main
from tossup.files import read_column

BOUGHT, SPEND = (sum(row[i] for row in DATA) for i in (1, 2))


@pytest.mark.parametrize("name", ["Total", "Grand Total", "TOTAL:", "All", "Gesamtergebnis", ""])
def test_a_last_row_of_totals_is_skipped(run, name):
    assert run(CLEAN) == run(CLEAN + f"{name},{BOUGHT},{SPEND},\n")
    assert "line 62" in run.notes


def test_a_last_row_with_a_name_of_its_own_is_asked_about(run):
    content = CLEAN + f"Everyone,{BOUGHT},{SPEND},\n"
    assert "line 62 of 'data.csv' is the sum of the rows above it" in run(content)
    assert run(content, more=["--totals", "drop"]) == run(CLEAN)


def test_an_arm_that_happens_to_be_the_sum_can_be_kept(run):
    content, options = "v,x,n\nA,1,10\nB,2,20\nC,3,30\n", ["--variant", "v", "--conversion", "x", "--trials", "n"]
    assert "--totals keep" in run(content, options=options)
    assert [row["n"] for row in run(content, options=options, more=["--totals", "keep"])["rows"]] == [10, 20, 30]


def test_subtotals_in_a_column_that_is_not_read(run):
    content = "place,v,x,n\n" + "".join(
        f"{place},{arm},{x},{n}\n"
        for arm in "AB"
        for place, x, n in [("North", 3, 50), ("South", 4, 60), ("East", 1, 9), ("Total", 8, 119)]
    )
    options = ["--variant", "v", "--conversion", "x", "--trials", "n"]
    assert "line 5 of 'data.csv' looks like a total" in run(content, options=options)
    assert [row["n"] for row in run(content, options=options, more=["--totals", "drop"])["rows"]] == [119, 119]
    assert "and 1 more such row" in run.notes
    assert [row["n"] for row in run(content, options=options, more=["--totals", "keep"])["rows"]] == [238, 238]


def test_a_sample_s_sum_is_not_one_of_its_values(tmp_path, capsys):
    values, path = np.arange(1.0, 41), tmp_path / "past.csv"
    path.write_text("\n".join(map(str, ["spend", *values, values.sum()])))
    np.testing.assert_array_equal(read_column(str(path), "spend")[0], values)
    options = ["--sample", str(path), "spend", "--lift", "20%", "--visitors-per-day", "500", "--runs", "200"]
    assert main(["plan", *options]) == 0
    assert "line 42" in capsys.readouterr().err


def test_the_same_rows_in_another_order_or_format_are_refused(run):
    assert "the same rows" in run({"one.csv": CLEAN, "two.csv": written(rows=DATA[::-1])})
    assert "the same rows" in run({"one.csv": CLEAN, "two.xlsx": workbook(data=[HEADER, *DATA])})
    assert "the same rows" in run({"one.csv": CLEAN, "two.parquet": parquet()})


def test_a_sheet_that_sums_up_another_is_refused(run):
    sums = [[arm, *(sum(row[i] for row in DATA if row[0] == arm) for i in (1, 2))] for arm in "AÉ"]
    book = workbook(data=[HEADER, *DATA], summary=[HEADER[:3], *sums])
    assert "one seems to sum up the other" in run(book, options=["--variant", "arm", "--mean", "spend"])


def test_a_merged_name_counts_in_each_of_its_rows(run):
    frame, file = pd.DataFrame(DATA, columns=HEADER).sort_values("arm", kind="stable"), io.BytesIO()
    frame.set_index(["arm", frame.index.rename("user")]).to_excel(file, startrow=2, startcol=1, merge_cells=True)
    assert run(file.getvalue()) == run(CLEAN)


def test_formulas_that_were_never_calculated_are_refused(run):
    rows = [[arm, bought, f"=B{line}*2", when] for line, (arm, bought, _, when) in enumerate(DATA, 2)]
    book = workbook(data=[HEADER, *rows])
    assert "column 'spend' of sheet 'data' of 'data.csv' has formulas that were never calculated" in run(book)
    assert run(book, options=["--variant", "arm", "--conversion", "bought"])["rows"][0]["n"] == 30


def test_in_one_column_a_blank_row_is_an_empty_cell(run):
    files = {"A.csv": "spend\n4\n\n\n8\n", "B.csv": "spend\n1\n2\n\n3\n9\n"}
    rows = run(files, options=["--mean", "spend", "--missing", "zero"])["rows"]
    assert [(row["n"], row["mean"]) for row in rows] == [(4, 3), (5, 3)]


def test_rows_with_no_variant_are_reported(run):
    found = run(CLEAN + ",1,5,2025-03-13\n" * 2 + "A,0,1,2025-03-13\n")
    assert "bought, A: rows with no variant or no time are left out." in found["warnings"]


def test_parquet_s_times_are_cut_in_their_own_zone(run):
    late = [(*row[:3], row[3] + timedelta(hours=8)) for row in DATA]
    zoned = parquet(when=pd.DatetimeIndex([row[3] for row in late], tz="America/Los_Angeles"))
    assert run(zoned) == run(written(rows=late))


def test_dates_without_separators(run):
    for pattern in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"):
        assert run(dated(pattern)) == run(CLEAN)
    early = [(*row[:3], row[3].replace(day=row[3].day - 10)) for row in DATA]
    for pattern in ("%d%m%Y", "%m%d%Y"):
        content = written(time=lambda when, pattern=pattern: when.strftime(pattern).lstrip("0"), rows=early)
        assert "pass --date-format" in run(content)
        assert run(content, more=["--date-format", pattern]) == run(written(rows=early))


def test_a_late_date_is_held_to_the_same_rules(run):
    days = dated("%Y-%m-%d")
    assert run(days) == run(CLEAN)
    assert run(days + "A,1,5,2025-03-13 15:30\n") == run(CLEAN + "A,1,5,2025-03-13\n")
    assert "'2025-02-30' on line 62" in run(days + "A,1,5,2025-02-30\n")
