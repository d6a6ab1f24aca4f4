"""One table, and ways to save it."""

import io
import json
import struct
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pytest
import xlwt

HEADER = ["arm", "bought", "spend", "when"]
DATA = [
    ("AÉ"[i % 2], int(i % 5 == 0), i % 7 * 411.25 - 500 * (i == 3), datetime(2025, 3, i % 3 + 11, 15, 30))
    for i in range(60)
]
OPTIONS = ["--variant", "arm", "--conversion", "bought", "--mean", "spend", "--control", "A", "--time", "when"]
# Reading in many batches is the harder case, so a test with this mark reads in one batch only among the slow tests.
many_batches_first = pytest.mark.parametrize(
    "run", ["in many", pytest.param("in one batch", marks=pytest.mark.slow)], indirect=True
)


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


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


CLEAN = written()


def _as_text(rows):
    return [[str(cell) if isinstance(cell, datetime) else cell for cell in row] for row in rows]


def json_lines(rows=DATA):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in _as_text(rows))


def xls(rows):
    book, file = xlwt.Workbook(), io.BytesIO()
    sheet, dated = book.add_sheet("data"), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for line, row in enumerate(rows):
        for place, cell in enumerate(row):
            sheet.write(line, place, cell, dated if isinstance(cell, datetime) else xlwt.Style.default_style)
    book.save(file)
    return file.getvalue()


def ods(rows):
    """The least that OpenDocument 1.2 asks for."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, datetime):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def spaces(*names):
        return " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)

    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": f"<manifest:manifest {spaces('manifest')}/>",
            "content.xml": f"<office:document-content {spaces('office', 'table', 'text')}><office:body>"
            f'<office:spreadsheet><table:table table:name="data">{table}</table:table></office:spreadsheet>'
            "</office:body></office:document-content>",
        }
    )


def xlsb(rows):
    """The least that Microsoft's [MS-XLSB] asks for. No library writes the format."""

    def varint(number):
        return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)

    def record(kind, content=b""):
        return varint(kind) + varint(len(content)) + content

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    cells = b""
    for line, row in enumerate(_as_text(rows)):
        cells += record(0, struct.pack("<I21x", line))
        for place, value in enumerate(row):
            start = struct.pack("<I4x", place)
            cells += (
                record(6, start + text(value))
                if isinstance(value, str)
                else record(5, start + struct.pack("<d", value))
            )
    extent = record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    sheets = record(143) + record(156, struct.pack("<II", 0, 1) + text("rId1") + text("data")) + record(144)
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    return zipped(
        {
            "_rels/.rels": link.format(f"{kinds}/officeDocument", "xl/workbook.bin"),
            "xl/workbook.bin": record(131) + sheets + record(132),
            "xl/_rels/workbook.bin.rels": link.format(f"{kinds}/worksheet", "worksheets/sheet1.bin"),
            "xl/worksheets/sheet1.bin": record(129) + extent + record(145) + cells + record(146) + record(130),
        }
    )
