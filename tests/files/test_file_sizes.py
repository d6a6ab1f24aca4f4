"""One result for one file, wherever its batches happen to end."""

import csv
import io
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest

from tossup.files import Request, Role, read, sheets

REQUEST = Request({"arm": Role.VARIANT, "when": Role.TIME, "spend": Role.NUMBER})
MONEY = [
    repr,
    "{:.3e}".format,
    "{:,.3f}".format,
    lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})",
    lambda x: f"{x:,.3f} €".translate(str.maketrans(",.", ".,")),
    lambda x: f"{x:,.2f}".translate(str.maketrans(",.", "\u202f,")),
]
TIMES = ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%b %d, %Y at %H:%M:%S", "%Y%m%d%H%M%S"]
NOTES = ["", "x", '5" wide', "a, b; c", "first part\nand the second", "one more\r\n\r\nand its end\n", "é"]
SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 40))]


def random_file(rng):
    """Its rows, and its text. Only the last row shows the order of the dates and the decimal mark."""
    moments = [
        datetime(2025, 3, 1) + timedelta(seconds=int(s)) for s in rng.integers(11 * 86400, size=rng.integers(60))
    ]
    rows = [(str(rng.choice(["A", "É", "b c"])), when, rng.integers(-4000, 4000) / 4) for when in moments]
    rows.append(("A", datetime(2025, 3, 20, 0, 5), -1234.5))
    money, pattern, end = rng.choice(MONEY), rng.choice(TIMES), rng.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(
        text := io.StringIO(), delimiter=rng.choice(list(",;\t|")), quoting=csv.QUOTE_ALL, lineterminator=end
    )
    header = ["when", "note\n(free text)", "arm", "spend"]
    writer.writerow(header)
    for arm, when, spend in rows:
        if rng.random() < 0.15:
            writer.writerow([[], [""] * 4, [" "], header][rng.integers(4)])
        writer.writerow([when.strftime(pattern), rng.choice(NOTES), arm, money(float(spend)), *[""] * rng.integers(2)])
    return rows, text.getvalue() + rng.choice(["", "Exported today", f"{end}One note{end}Another{end}"])


def results(path, monkeypatch, rng):
    found = []
    for size in (10**6, *rng.integers(1, 600, 2)):
        monkeypatch.setattr(sheets, "BATCH_BYTES", size)
        try:
            with read([str(path)], REQUEST) as table:
                found.append((table.relation.fetchall(), sorted(table.notes)))
        except ValueError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_every_row_has_the_value_that_was_written(tmp_path, monkeypatch, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "data.csv"
    rows, text = random_file(rng)
    path.write_bytes(text.encode())
    first, *others = results(path, monkeypatch, rng)
    assert others == [first, first]
    assert [row[:2] for row in first[0]] == [row[:2] for row in rows]
    np.testing.assert_allclose([row[2] for row in first[0]], [row[2] for row in rows], rtol=5e-4 if "e+" in text else 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_file_is_read_alike_or_refused_alike(tmp_path, monkeypatch, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "data.csv"
    _, text = random_file(rng)
    place = rng.integers(len(text))
    path.write_bytes((text[:place] + rng.choice(list('"\n\t,;9.x ')) + text[place + rng.integers(2) :]).encode())
    first, *others = results(path, monkeypatch, rng)
    if isinstance(first, str):  # of several faults, any may be named
        assert all(isinstance(other, str) for other in others)
    else:
        assert others == [first, first]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_file(tmp_path):
    script = (
        "import re, sys; from tossup.cli import main; from tossup.files import sheets; sheets.BATCH_BYTES = 200_000;"
        "assert not main(['analyze', sys.argv[1], '--variant', 'v', '--mean', 'x', '--time', 'd']);"
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    rows, peaks = "".join(f"{'AB'[i % 2]};{i},25 €;13.03.2025\n" for i in range(100_000)), []
    for copies in (10, 50):
        (tmp_path / "data.csv").write_text("v;x;d\n" + rows * copies, encoding="utf-8")
        peaks.append(int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "data.csv"]).split()[-1]))
    assert peaks[1] - peaks[0] < 40_000  # kB, where the further rows' values alone are 80,000
