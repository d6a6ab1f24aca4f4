"""No row of a file is lost, or counted twice."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tossup.cli import main
from tossup.files import delimited, read_column, rows

from saved_files import CLEAN, DATA, HEADER, dated, many_batches_first, parquet, workbook, written

BOUGHT, SPEND = (sum(row[i] for row in DATA) for i in (1, 2))


@pytest.mark.parametrize("name", ["Total", "Grand Total", "TOTAL:", "Gesamtergebnis", ""])
@many_batches_first
def test_a_last_row_of_totals_is_skipped(run, name):
    assert run(CLEAN) == run(CLEAN + f"{name},{BOUGHT},{SPEND},\n")
    assert "line 62" in run.notes


@pytest.mark.parametrize("name", ["Everyone", "All", "Show total"])
@many_batches_first
def test_a_last_row_with_a_name_of_its_own_is_asked_about(run, name):
    content = CLEAN + f"{name},{BOUGHT},{SPEND},\n"
    assert "line 62 of 'data.csv'" in run(content)
    assert "--totals drop" in run(content)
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
    assert [row["n"] for row in run(content, options=options)["rows"]] == [119, 119]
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
    found = run(files, options=["--mean", "spend", "--missing", "zero"])["rows"]
    assert [(row["n"], row["mean"]) for row in found] == [(4, 3), (5, 3)]


def test_rows_with_no_variant_are_reported(run):
    found = run(CLEAN + ",1,5,2025-03-13\n" * 2 + "A,0,1,2025-03-13\n")
    assert "On every metric, for every variant: rows with no variant or no time are left out." in found["warnings"]


def test_parquet_s_times_are_cut_in_their_own_zone(run):
    late = [(*row[:3], row[3] + timedelta(hours=8)) for row in DATA]
    zoned = parquet(when=pd.DatetimeIndex([row[3] for row in late], tz="America/Los_Angeles"))
    assert run(zoned) == run(written(rows=late))


@many_batches_first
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


ADS = """Campaign report
"March 2, 2026 - March 29, 2026"
Campaign status,Campaign,Campaign type,Impr.,Clicks
Enabled,Spring old,Search,"10,400",410
Enabled,Spring new,Display,"10,350",452
Total: Campaigns, --, --,"20,750",862
Total: Account,,,"31,750",1262
Total: Search,,Search,"10,400",410
Total: Display,,Display,"10,350",452
"""
COUNTS = ["--variant", "v", "--conversion", "x", "--trials", "n"]


def sizes(found):
    return {row["variant"]: row["n"] for row in found["rows"]}


@pytest.mark.parametrize("variant", ["Campaign", "Campaign type"])
@pytest.mark.parametrize("account", ['"31,750",1262', '"20,750",862'])
def test_an_advertising_export_s_totals_are_skipped(run, variant, account):
    found = run(
        ADS.replace('"31,750",1262', account),
        options=["--variant", variant, "--conversion", "Clicks", "--trials", "Impr."],
    )
    assert sorted(sizes(found).values()) == [10_350, 10_400]
    assert "the total on line 6 of 'data.csv'" in run.notes
    assert "and 3 more such rows" in run.notes


@many_batches_first
def test_a_name_alone_drops_no_row(run):
    content = "v,n,x\nControl,10000,400\nHide price,10000,470\n{},10000,620\n"
    for name in ("Show total", "Total Care", "All"):
        assert sizes(run(content.format(name), options=COUNTS))[name] == 10_000
        assert run.notes == ""
    assert "line 4 of 'data.csv' has a name for a total" in run(content.format("Total"), options=COUNTS)
    for more in (["--totals", "keep"], ["--control", "Total"]):
        assert len(sizes(run(content.format("Total"), options=COUNTS, more=more))) == 3
    assert len(sizes(run(content.format("Total"), options=COUNTS, more=["--totals", "drop"]))) == 2
    with_total = content.format("Show total") + "Total,30000,1490\n"
    assert list(sizes(run(with_total, options=COUNTS))) == ["Control", "Hide price", "Show total"]


def test_an_arm_of_users_that_ties_is_not_a_total(run):
    content, options = "v,x\n" + "A,1\nA,0\n{0},0\n{0},1\n" * 20, ["--variant", "v", "--conversion", "x"]
    assert sizes(run(content.format("Show total"), options=options)) == {"A": 40, "Show total": 40}
    assert "--totals keep" in run(content.format("Total"), options=options)


def test_a_spreadsheet_s_subtotals_are_skipped(run):
    content = "v,n,x\nA,50,3\nA,60,4\nA Total,110,7\nB,70,5\nB,80,9\nB Total,150,14\nGrand Total,260,21\n"
    assert sizes(run(content, options=COUNTS)) == {"A": 110, "B": 150}


def test_a_total_in_the_first_row_or_the_time_column_is_skipped(run):
    header, rest = CLEAN.split("\n", 1)
    assert run(CLEAN) == run(f"{header}\n,{BOUGHT},{SPEND},\n{rest}")
    assert "the total on line 2 of 'data.csv'" in run.notes
    assert run(CLEAN) == run(CLEAN + f",{BOUGHT},{SPEND},Total\n")


def test_a_row_that_is_lost_is_noticed(run, monkeypatch):
    checked = rows.Rows._checked
    monkeypatch.setattr(rows.Rows, "_checked", lambda *given: (batch[1:] for batch in checked(*given)))
    assert "'data.csv' has 60 rows, but 5" in run(CLEAN)


def test_a_line_that_is_lost_is_noticed(run, monkeypatch):
    with_fields = delimited._with_fields
    monkeypatch.setattr(delimited, "_with_fields", lambda batch, header: with_fields(batch[1:], header))
    assert "lines from line 2 of 'data.csv' gave rows for" in run(CLEAN)


def test_an_impossible_row_is_named_by_its_line(run):
    content = 'Title\nv,group,x,n\nOld,"boots\nand shoes",410,5200\n\nOld,laces,2,1\nNew,boots,470,5150\n'
    assert run(content, options=COUNTS)["rows"][1]["mean"] is None
    assert "impossible on line 6 of 'data.csv'. Pass --impossible drop" in run.notes
    assert sizes(run(content, options=COUNTS, more=["--impossible", "drop"])) == {"New": 5150, "Old": 5200}
    assert "Left out the impossible values of 'x' on line 6" in run.notes


SEGMENTS = "g,v,n,x\nx,A,1000,50\ny,A,1000,60\nx,B,1000,70\ny,B,1000,80\n"


@pytest.mark.parametrize(
    ("totals", "is_vouched_for"),
    [
        (",A,2000,110\n,B,2000,150\n", False),
        (",A,2000,110\n,B,2000,150\nx,,2000,120\ny,,2000,140\n,,4000,260\n", False),
        (",A,2000,110\n,B,2000,150\nGrand Total,,4000,260\n", True),
        ("Total,A,2000,110\nTotal,B,2000,150\n,,4000,260\n", True),
        ("All devices,A,2000,110\nAll devices,B,2000,150\n", False),
        ("All,A,1990,110\nAll,B,1985,149\n", False),
        (",A Ergebnis,2000,110\n,B Ergebnis,2000,150\n,Gesamtergebnis,4000,260\n", True),
        (",,4000,260,Grand total\n", True),
    ],
)
@many_batches_first
def test_subtotals_are_never_counted_unasked(run, totals, is_vouched_for):
    more = [] if is_vouched_for else ["--totals", "drop"]
    assert sizes(run(SEGMENTS + totals, options=COUNTS, more=more)) == {"A": 2000, "B": 2000}
    if not is_vouched_for:
        assert "of 'data.csv' may be a total" in run(SEGMENTS + totals, options=COUNTS)


def test_an_empty_label_in_data_is_no_total(run):
    assert sizes(run(SEGMENTS + ",A,900,40\n,B,950,45\n", options=COUNTS)) == {"A": 2900, "B": 2950}


def test_a_pivot_table_that_names_each_variant_once_is_refused(run):
    content = "v,g,n,x\nA,x,1000,50\n,y,900,60\nB,x,1000,70\n,y,800,80\n"
    assert "names each variant only once, and is empty on line 3" in run(content, options=COUNTS)


def test_last_rows_with_no_value_are_not_notes(run):
    files = {"A.csv": "id,r\nu1,5\nu2,7\nu3,\nu4,\nExported today,\n", "B.jsonl": '{"r": 4}\n{"id": 6}\n\n{"r": 8}\n'}
    found = run(files, options=["--mean", "r", "--missing", "zero"])
    assert [(row["n"], row["mean"]) for row in found["rows"]] == [(4, 3), (3, 4)]


def test_a_comment_with_as_many_commas_as_a_row_is_one_cell(run):
    content = 'v,r,note\nA,1,"Hello\nthanks, 5, bye"\nB,2,"1 Main St\nSpringfield, IL, 62701"\nA,3,x\nB,4,x\n'
    assert sizes(run(content, options=["--variant", "v", "--mean", "r"])) == {"A": 2, "B": 2}
