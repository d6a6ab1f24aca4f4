"""How the names, numbers and times in a file's columns are read."""

from datetime import timedelta, timezone

import pytest

from saved_files import (
    CLEAN,
    DATA,
    dated,
    many_batches_first,
    workbook,
    written,
)


def test_missing_values(run):
    markers = "A,NA,N/A,2025-03-13\nÉ,NULL,#N/A,2025-03-13\nNULL,1,1,2025-03-13\n"
    blanks = "A,,,2025-03-13\nÉ,,,2025-03-13\n,1,1,2025-03-13\n"
    assert run(CLEAN + markers, more=["--missing", "drop"]) == run(CLEAN + blanks, more=["--missing", "drop"])
    rows = run("v,c,place\nNone,1,NA\nB,0,NA\n", options=["--variant", "v", "--conversion", "c", "--by", "place"])[
        "rows"
    ]
    assert [(row["place"], row["variant"]) for row in rows] == [("NA", "B"), ("NA", "None")]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("v;n;x\nA;11.873;1.204\nB;950;9\n", "--conversion x --trials n", 11873),
        ('v,n,x\nA,"11,873",12\nB,950,9\n', "--conversion x --trials n", 11873),
        ('v,n,x\nA,"1,11,873",12\nB,950,9\n', "--conversion x --trials n", 111873),
        ("v,n,x\nA,11.000,2\nB,950,9\n", "--conversion x --trials n", "may be 11 or 11000"),
        ("v,x\nA,1.250\nA,3.750\n", "--mean x", 2.5),
        (
            "v,x\nA,2\nA,2\nA,2\nA,2\nA,2\nA,1.250\n",
            "--mean x",
            "'1.250' on line 7 of 'data.csv', which may be 1.25 or 1250",
        ),
        ("v;x\nA;1.250\nA;3.750\n", "--mean x", "--decimal"),
        ("v;x\nA;1.250\nA;3.750\n", "--mean x --decimal ,", 2500),
        ("v;x\nA;1,250\nA;3,750\n", "--mean x --decimal ,", 2.5),
        ("v;x;y\nA;1.250;0,5\nA;3.750;1\n", "--mean x --mean y", 2500),
        ("v;x\nA;1,5\nA;3\n", "--mean x --decimal .", "does not fit --decimal"),
    ],
)
@many_batches_first
def test_a_mark_before_three_digits(run, content, options, expected):
    found = run(content, options=["--variant", "v", *options.split()])
    if isinstance(expected, str):
        assert expected in found
    else:
        assert found["rows"][0]["n" if "trials" in options else "mean"] == expected


@many_batches_first
def test_options_settle_what_a_file_cannot(run):
    early = written(rows=[(*row[:3], row[3].replace(day=row[3].day - 10)) for row in DATA])
    for pattern in ("%d/%m/%Y", "%m.%d.%y"):
        doubtful = written(
            time=lambda when, pattern=pattern: when.replace(day=when.day - 10).strftime(pattern + " %H:%M")
        )
        assert f"--date-format '{pattern}'" in run(doubtful)
        assert run(doubtful, more=["--date-format", pattern]) == run(early)
    assert "year first" in run(dated("%y-%m-%d"))
    assert run(CLEAN.encode("mac-roman"), more=["--encoding", "mac-roman"]) == run(CLEAN)
    assert "look like data" in run("a,b,c,d\n" * 3 + CLEAN)
    assert run("a,b,c,d\n" * 3 + CLEAN, more=["--skip", "3"]) == run(CLEAN)


def test_day_numbers(run):
    rows = run("v,c,d\nA,1,10\nA,0,9\n", options=["--variant", "v", "--conversion", "c", "--time", "d"])["rows"]
    assert [(row["d"], row["n"]) for row in rows] == [("9", 1), ("10", 2)]


def test_one_accent_written_two_ways_is_one_variant(run):
    rows = run(
        "v,c\ncaf\u00e9,1\ncafe\u0301,0\nB,1\n",
        options=["--variant", "v", "--conversion", "c", "--control", "cafe\u0301"],
    )["rows"]
    assert [row["n"] for row in rows] == [1, 2]


def test_any_value_may_be_the_success(run):
    content, options = "v,c,d\nA,是,won\nA,否,lost\nA,否,none\nB,是,WON\nB,是,open\nB,否,\n", ["--variant", "v"]
    options += ["--conversion", "c", "--prior", "1,1"]
    assert "name the value that is a success with --success" in run(content, options=options)
    assert [row["mean"] for row in run(content, options=options, more=["--success", "是"])["rows"]] == [2 / 5, 3 / 5]
    assert "counted '是' as success, and '否' as failure" in run.notes
    options += ["--conversion", "d", "--missing", "drop"]
    assert "column 'd' never holds '是'" in run(content, options=options, more=["--success", "是"])
    found = run(content, options=options, more=["--success", "c=是", "--success", "d=won"])
    assert [row["mean"] for row in found["rows"]] == [2 / 5, 3 / 5, 2 / 5, 2 / 4]


def test_a_workbook_s_own_numbers_need_no_decimal_mark(run):
    book = workbook(data=[["v", "x"], ["A", 1.125], ["A", "2,5"], ["A", "N/A"], ["A", "1.250"]])
    found = run(book, options=["--variant", "v", "--mean", "x", "--missing", "drop"])
    assert found["rows"][0]["mean"] == pytest.approx((1.125 + 2.5 + 1250) / 3)


def test_times_with_several_offsets_are_moved_to_the_commonest(run):
    def moved(when):
        hours = -8 if when.day == 11 else 9.5
        return (
            when.replace(tzinfo=timezone(timedelta(hours=9.5))).astimezone(timezone(timedelta(hours=hours))).isoformat()
        )

    rows = sorted(DATA, key=lambda row: row[3])
    assert run(written(time=moved, rows=rows)) == run(written(rows=rows))
