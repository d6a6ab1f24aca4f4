"""One table, and ways to save it."""

import io
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd

HEADER = ["arm", "bought", "spend", "when"]
DATA = [
    ("AÉ"[i % 2], int(i % 5 == 0), i % 7 * 411.25 - 500 * (i == 3), datetime(2025, 3, i % 3 + 11, 15, 30))
    for i in range(60)
]
OPTIONS = ["--variant", "arm", "--conversion", "bought", "--mean", "spend", "--control", "A", "--time", "when"]


def written(delimiter=",", outcome=str, money=str, time=str, rows=DATA):
    lines = [HEADER, *([arm, outcome(bought), money(spend), time(when)] for arm, bought, spend, when in rows)]
    return "".join(delimiter.join(f'"{cell}"' if delimiter in cell else cell for cell in line) + "\n" for line in lines)


def dated(pattern):
    return written(time=lambda when: when.strftime(pattern))


def grouped(marks, form="{}", delimiter=";"):
    return written(delimiter, money=lambda x: form.format(f"{x:,.2f}".translate(str.maketrans(",.", marks))))


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(**changes):
    return pd.DataFrame(DATA, columns=HEADER).assign(**changes).to_parquet()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


CLEAN = written()
