"""`tossup analyze` on files as people save them."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from tossup.cli import main
from tossup.files import sources, workbooks

from saved_files import (
    CLEAN,
    DATA,
    HEADER,
    OPTIONS,
    dated,
    grouped,
    json_lines,
    many_batches_first,
    ods,
    parquet,
    workbook,
    written,
    xls,
    xlsb,
    zipped,
)

SAME = {
    "semicolons": written(";"),
    "tabs": written("\t"),
    "bars": written("|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\nA,1", "\r\nA,1"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "a note of two lines": CLEAN.replace(":00\n", ':00,"one,\ntwo"\n').replace("when", "when,note"),
    "other headers": CLEAN.replace("arm,bought,spend", "\u200bARM , Bought,S pend\u00a0"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-32", "utf-16", "utf-16-be", "windows-1252")},
    "a late accent": CLEAN.replace("when", "when,x")
    .replace(":00\n", ":00," + "x" * 70_000 + "\n", 1)
    .replace(":00\n", ":00,\n")
    .encode("cp1252"),
    **{
        f"{yes} and {no}": written(outcome=[no, yes].__getitem__)
        for yes, no in [("TRUE", "FALSE"), ("Y", "n"), ("VRAI", "FAUX"), ("1.0", "0.0")]
    },
    "decimal commas": written(";", money=lambda x: str(x).replace(".", ",")),
    "euros": grouped(".,", "{} €").encode("cp1252"),
    "French": grouped("\u202f,", "{}\u00a0€"),
    "Swiss": grouped("\u2019.", "CHF {}"),
    "dollars": grouped(",.", "${}", ","),
    "an accountant's": written(money=lambda x: f" ${x:,.2f} " if x > 0 else f"$({-x:,.2f})" if x else " $-   "),
    "percentages": written(money=lambda x: f"{100 * x:.0f}%"),
    "powers of ten": written(";", money=lambda x: f"{x:.6E}".replace(".", ",")),
    **{
        pattern: dated(pattern)
        for pattern in [
            "%d/%m/%Y",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d-%b-%y",
            "%a, %B %dth, %Y",
            "%d mars %Y",
            "%d. März %Y",
            "%Y-%m-%d %H:%M:%S.%f UTC",
        ]
    },
    **{
        f"Unix times {size}": written(time=lambda when, size=size: f"{when.replace(tzinfo=UTC).timestamp() * size:.0f}")
        for size in (1, 1e3, 1e9)
    },
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "Parquet": parquet(),
    "Parquet of text": parquet(
        spend=lambda frame: frame.spend.map("{:,.2f}".format), bought=lambda frame: frame.bought > 0
    ),
    "a workbook": workbook(data=[HEADER, *DATA]),
    **{write.__name__: write([HEADER, *DATA]) for write in (xls, xlsb, ods)},
    "JSON Lines": json_lines(),
    "JSON Lines, compressed": gzip.compress(json_lines().encode()),
    "bzip2 at another level": bz2.compress(CLEAN.encode(), 1),
    **{
        f"a header of two lines, with {end!r}": CLEAN.replace("\n", f",x{end}").replace(",x", ',"note\n(free text)"', 1)
        for end in ("\n", "\r\n")
    },
    "a quoted name after two spaces": CLEAN.replace("\nA,", '\n  "A",'),
    "a quoted comma after a space": written(money=lambda x: f"{x:,.2f}").replace(',"', ', "'),
    "a delimiter after each row": CLEAN.replace(":00\n", ":00,\n"),
    "equal twins": "".join(f"{line},{line.split(',')[0]}\n" for line in CLEAN.splitlines()),
    "serial dates": written(time=lambda when: str((when - datetime(1899, 12, 30)) / timedelta(days=1))),
    "full-width digits": written(money=lambda x: str(x).translate({code: code + 0xFEE0 for code in range(45, 58)})),
    "two files": {"one.csv": written(rows=DATA[:25]), "two.csv": written(";", rows=DATA[25:])},
    "a workbook and a file": {"one.xlsx": workbook(data=[HEADER, *DATA[:9]]), "two.csv": written(rows=DATA[9:])},
}


@pytest.mark.parametrize("form", SAME)
@many_batches_first
def test_a_saved_file_gives_the_clean_files_result(run, form):
    found = run(SAME[form])
    assert found == run(CLEAN)
    assert found["rows"][-4]["mean"] == pytest.approx(7 / (31 + 48.5 / 12.5))
    assert found["rows"][-1]["mean"] == pytest.approx(sum(row[2] for row in DATA[1::2]) / 30)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Spring test,,,\n,,,\n" + CLEAN, "Skipped 2 lines above the header of 'data.csv': 'Spring test'"),
        ("sep=;\n" + written(";"), "1 line above"),
        ("".join(f",{line},,\n" for line in CLEAN.splitlines()), "3 columns with no name"),
        (CLEAN + ",,,\n  \n", "2 blank rows"),
        (CLEAN + "\nExported on Monday\n", "line 63 of 'data.csv', below the table: 'Exported on Monday'"),
        (CLEAN + "Total,12,71057.5,\n", "the total on line 62 of 'data.csv': 'Total 12 71057.5'"),
        (written(rows=DATA[:30]) + "\ufeff" + written(rows=DATA[30:]), "1 repeated header"),
        (
            workbook(
                notes=[["read me"]],
                data=[[], ["Title"], [None, *HEADER], *([None, *row] for row in DATA)],
                old=[HEADER],
            ),
            "hidden sheet 'old'",
        ),
        (workbook(early=[HEADER, *DATA[:20]], late=[HEADER, *DATA[20:]]), "Read sheet 'early'"),
    ],
    ids=range(9),
)
@many_batches_first
def test_what_is_skipped_is_reported(run, content, note):
    clean = run(CLEAN)
    assert run.notes == ""
    assert run(content) == clean
    assert note in run.notes


def test_files_or_sheets_may_be_the_variants(run):
    halves, clean = {"A": DATA[::2], "É": DATA[1::2]}, run(CLEAN)
    assert (
        run(
            {f"{name}.csv.gz": gzip.compress(written(rows=rows).encode()) for name, rows in halves.items()},
            options=OPTIONS[2:],
        )
        == clean
    )
    book = workbook(**{name: [HEADER, *rows] for name, rows in (halves | {"all": DATA}).items()})
    assert (
        run(book, options=OPTIONS[2:], more=["--sheet", "A", "--sheet", "é"])
        == run(book, more=["--sheet", "all"])
        == clean
    )
    assert "has no sheet 'B'; its sheets are 'A'" in run(book, more=["--sheet", "B"])
    assert "pass --variant" in run(CLEAN, options=OPTIONS[2:])


def test_a_file_s_name_stays_text(run):
    names = ["it's \\", "x'); --"]
    rows = run({f"{name}.csv": written(rows=DATA[i:]) for i, name in enumerate(names)}, options=["--mean", "spend"])[
        "rows"
    ]
    assert [row["variant"] for row in rows] == names


def test_a_dash_is_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(gzip.compress(CLEAN.encode())))))
    assert run({}, options=["-", *OPTIONS]) == run(CLEAN)


@pytest.mark.slow
def test_standard_input():
    command = [sys.executable, "-m", "tossup", "analyze", "-", *OPTIONS, "--json"]
    outputs = [
        subprocess.check_output(command, input=content)
        for content in (gzip.compress(CLEAN.encode()), SAME["a workbook"])
    ]
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[0])["rows"][-1]["n"] == 30


def test_apostrophes_and_hashes_swallow_no_rows(run):
    content = "v,c,name\n#1,1,'t Hooft\n#2,0,x\n#1,0,y\n#2,1,Jones'\n#1,1,z\n#2,0,z\n"
    rows = run(content, options=["--variant", "v", "--conversion", "c"])["rows"]
    assert [(row["variant"], row["n"]) for row in rows] == [("#1", 3), ("#2", 3)]


def test_names_stay_text(run):
    run(CLEAN.replace("A,", "Z,"), "it's 1.csv")  # which the next name would match as a pattern
    column, variant = "x'); DROP TABLE t; -- a.b", "01"
    content = CLEAN.replace("spend", column).replace("A,", f"{variant},").replace("É,", "1,")
    result = run(content, "it's [1].csv", ["--variant", "arm", "--mean", column, "--control", variant])
    assert [(row["metric"], row["variant"], row["n"]) for row in result["rows"]] == [
        (column, "01", 30),
        (column, "1", 30),
    ]


def damaged(content):
    return content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]


FAULTS = {
    "holds 'N' on line 62": CLEAN + "A,1,N,2025-03-13\n",
    "holds 'TRUE' on line 62": CLEAN + "A,1,TRUE,2025-03-13\n",
    "holds 'inf' on line 62": CLEAN + "A,1,inf,2025-03-13\n",
    "holds '1_000' on line 62": CLEAN + "A,1,1_000,2025-03-13\n",
    "holds '99999999999999999999-03-13'": CLEAN + "A,1,1,99999999999999999999-03-13\n",
    "holds '13/03/20250'": CLEAN + "A,1,1,13/03/20250\n",
    "holds '2025-03-13 24:61'": CLEAN + "A,1,1,2025-03-13 24:61\n",
    "line 61 of 'data.csv' is not a whole JSON object": json_lines() + '{"arm": "A", "bou',
    "line 61 of 'data.csv' has a key in another case": json_lines() + '{"arm": "A", "Spend": 5}',
    "holds duration": parquet(spend=timedelta(seconds=3)),
    "both '1' on line 2 of 'data.csv' and '1.0'": CLEAN.replace("A,", "1,").replace("É,", "1.0,"),
    "holds 'much' on line 61": json_lines([*DATA, ("A", 1, "much", DATA[0][3])]),
    "holds 'maybe' on line 62": CLEAN + "A,maybe,1,2025-03-13\n",
    "holds '1,23,4'": CLEAN + 'A,1,"1,23,4",2025-03-13\n',
    "both decimal points and decimal commas": CLEAN + 'A,1,"1,5",2025-03-13\n',
    "different units: '$0.00' on line 2": grouped(",.", "${}") + "A;1;5 €;2025-03-13\n",
    "different units": CLEAN + "A,1,5%,2025-03-13\n",
    "holds '#DIV/0!' on row 62 of sheet 'data'": workbook(data=[HEADER, *DATA, ["A", 1, "#DIV/0!", DATA[0][3]]]),
    "holds 'soon' on line 62": CLEAN + "A,1,1,soon\n",
    "dates in different orders": dated("%d/%m/%Y") + "A,1,1,03/14/2025\n",
    "which reads as Unix seconds": CLEAN + "A,1,1,1741824000\n",
    "both 'É' on line 3 of 'data.csv' and 'é' on line 62": CLEAN + "é,1,1,2025-03-13\n",
    "line 62 of 'data.csv' has a name for a total": CLEAN + "Total,1,1,2025-03-13\n" * 2,
    "line 62 of 'data.csv' has 3 fields, but the header has 4": CLEAN + "A,1,1\n",
    "line 62 of 'data.csv' has 5 fields": CLEAN + "A,1,1,5,2025-03-13\n",
    "line 62 of 'data.csv' has 5 fields, but the header has 4: 'arm bought": CLEAN + CLEAN.replace("\n", ",x\n"),
    "a stray quote on line 62": CLEAN + '"A,1,1,2025-03-13\nA,1,1,2025-03-13\n',
    "a quote on line 63 of 'data.csv' is not closed": CLEAN + 'A,1,1,2025-03-13\nA,1,1,"2025-03-13\n',
    "two columns named 'spend'": CLEAN.replace("\n", ",spend\n"),
    "no column 'bought'; the columns are 'arm', 'sold'": CLEAN.replace("bought", "sold"),
    "the same rows": {"one.csv": CLEAN, "copy.csv": CLEAN},
    "no rows below its header": "arm,bought,spend,when\n",
    "is empty": "",
    "CRC check failed": damaged(gzip.compress(CLEAN.encode())),
    "cut short": gzip.compress(CLEAN.encode())[:-20],
    "may be damaged: ": parquet()[:-20],
    "as a workbook": workbook(data=[HEADER])[:-50],
    "is a JSON array": json.dumps([dict.fromkeys(HEADER, 1)]),
    "application/pdf": "%PDF-1.7\n",
    "is a ZIP archive": zipped({"data.csv": CLEAN}),
    "is binary": bytes(range(256)),
}


@pytest.mark.parametrize("cause", FAULTS)
@many_batches_first
def test_other_files_get_a_message_that_names_the_cause(run, cause):
    assert cause in run(FAULTS[cause])


def test_a_stray_quote_swallows_no_rows(run):
    content = "v,c,note\n" + "A,1,x\n" * 9 + 'A,1,"5 inch\n' + "B,0,x\n" * 9 + 'A,0,7"\nB,1,y\n'
    assert "a stray quote on line 11 of 'data.csv'" in run(content, options=["--variant", "v", "--conversion", "c"])


def test_a_workbook_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(workbooks, "MOST_UNPACKED_BYTES", 10**6)
    assert "past the limit for workbooks" in run(zipped({"xl/sheet.xml": " " * 2 * 10**6}))


@pytest.mark.parametrize(
    "content",
    [CLEAN + "A,1,\x1b[2J,2025-03-13\n", CLEAN.replace("spend", "\x1b]0;x\x07"), CLEAN.replace("A,", "\x1b[2J,")],
)
def test_a_file_s_text_cannot_drive_the_terminal(run, content):
    message = run(content)
    assert "\\x1b" in message
    assert message.strip().isprintable()


def test_a_file_that_is_not_there(capsys):
    assert main(["analyze", "nowhere.csv", *OPTIONS]) == 2
    assert "no file 'nowhere.csv'" in capsys.readouterr().err


def test_json_lines_may_nest_and_lack_keys(run):
    records = [
        {"v": "A"},
        {"v": "B", "x": None},
        {"v": "B", "order": {"a/b": 1.125}},
        {"v": "A", "order": {"a/b": "3"}},
    ]
    content = "\n\n".join(map(json.dumps, records))
    found = run(content, options=["--variant", "v", "--mean", "order.a/b", "--missing", "zero"])
    assert [(row["n"], row["mean"]) for row in found["rows"]] == [(2, 1.5), (2, 0.5625)]


@pytest.mark.parametrize("shift", [-2, -1, 0, 100])
def test_an_accent_at_the_end_of_the_sample_is_not_garbled(run, monkeypatch, shift):
    monkeypatch.setattr(sources, "ENCODING_SAMPLE", 1000)
    content = "v,c,note\n" + "A,1,\n" * 190 + "A,0," + "x" * (36 + shift) + "\né,1,\n"
    options = ["--variant", "v", "--conversion", "c"]
    assert [row["variant"] for row in run(content, options=options)["rows"]] == ["A", "é"]
    if shift > 0:
        assert "Name its encoding with --encoding" in run(content.encode("cp1252"), options=options)


@pytest.mark.parametrize(
    "write",
    [*(pytest.param(write, marks=pytest.mark.slow) for write in (xls, xlsb, ods)), lambda rows: workbook(data=rows)],
)
def test_a_damaged_workbook_gives_a_message_or_a_result(tmp_path, capsys, write):
    content, rng, statuses = write([HEADER, *DATA]), np.random.default_rng(0), set()
    for place in rng.integers(len(content), size=25):
        (tmp_path / "book").write_bytes(content[:place] + rng.bytes(4) + content[place + 4 :])
        statuses.add(main(["analyze", str(tmp_path / "book"), *OPTIONS]))
    assert 2 in statuses <= {0, 2}


def test_a_workbook_s_date_with_a_huge_year_gets_a_message(run):
    book = openpyxl.Workbook()
    for row in [HEADER, *DATA, ["A", 1, 1, 9_999_999]]:
        book.active.append(row)
    book.active["D62"].number_format = "yyyy-mm-dd"
    book.save(file := io.BytesIO())
    assert "on row 62" in run(file.getvalue())
