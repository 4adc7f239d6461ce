"""The cells and notes of an Excel workbook, by openpyxl."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import cache
from typing import Any

import openpyxl
from openpyxl.comments.comment_sheet import CommentSheet
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.header_footer import HeaderFooter
from openpyxl.xml.constants import COMMENTS_NS
from openpyxl.xml.functions import fromstring

from vfs_actions.documents.formats import one_line

_MARGINS = re.compile(rb"<headerFooter[ >].*?</headerFooter>", re.DOTALL)


def lines(data: bytes) -> Iterator[str]:
    reader = ExcelReader(io.BytesIO(data), read_only=True, keep_links=False)
    reader.read()
    # openpyxl gives formulas or their results, so a workbook that has formulas is read twice.
    results = cache(
        lambda: openpyxl.load_workbook(io.BytesIO(data), True, data_only=True, keep_links=False)
    )
    # XlsxWriter stores 0 as the result of each formula, and asks for them to be calculated.
    has_dummy_results = b'fullCalcOnLoad="1"' in reader.archive.read("xl/workbook.xml")
    parts = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
    for sheet in reader.wb.worksheets:
        hidden = ", hidden" * (sheet.sheet_state != "visible")
        yield f"[Sheet {one_line(sheet.title)}{hidden}]"
        yield from _rows(sheet, results, has_dummy_results)
        yield from _margins(reader, parts[sheet.title])
        yield from _notes(reader, parts[sheet.title])


def _rows(sheet: Any, results: Callable[[], Any], has_dummy_results: bool) -> Iterator[str]:
    """Yield each row. A cell has its address unless it is next to the one before."""
    sheet.reset_dimensions()  # Many writers declare a wrong size.
    result_rows = None
    for number, row in enumerate(sheet.iter_rows(), 1):
        if result_rows is None and any(cell.data_type == "f" for cell in row):
            results()[sheet.title].reset_dimensions()
            result_rows = results()[sheet.title].iter_rows(min_row=number, values_only=True)
        result_row = next(result_rows, ()) if result_rows else ()
        cells, last_column = [], -1
        for cell in row:
            if cell.value is None:
                continue
            if cell.data_type == "f" and cell.value in ("=TRUE()", "=FALSE()"):
                text = cell.value[1:-2]  # LibreOffice saves a plain truth value like this.
            elif cell.data_type == "f":
                result = result_row[cell.column - 1]
                is_known = result is not None and not (has_dummy_results and result == 0)
                formula = one_line(str(getattr(cell.value, "text", cell.value)))
                text = f"{_text(result, cell)} " * is_known + f"{{{formula}}}"
            else:
                text = _text(cell.value, cell)
            cells.append(text if cell.column == last_column + 1 else f"{cell.coordinate}: {text}")
            last_column = cell.column
        if cells:
            yield " | ".join(cells)


def _text(value: object, cell: Any) -> str:
    if isinstance(value, str):
        # The file format writes a control character as `_x000D_`.
        return one_line(value.replace("_x000D_", "")).replace("|", "\\|")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        style = cell.number_format
        if style.endswith("%") and not style.endswith("\\%"):
            return f"{value * 100:.15g}%"
        if len(style) > 1 and not style.strip("0") and isinstance(value, int):
            return str(value).zfill(len(style))
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)


def _margins(reader: Any, part: str) -> Iterator[str]:
    """Yield the printed header and footer, which follow the cells in the sheet's XML."""
    with reader.archive.open(part) as xml:
        xml.seek(max(reader.archive.getinfo(part).file_size - 2**16, 0))
        found = _MARGINS.search(xml.read())
    if found:
        margins = HeaderFooter.from_tree(fromstring(found[0]))
        for label, item in (("Header", margins.oddHeader), ("Footer", margins.oddFooter)):
            if text := " ".join(side.text for side in (item.left, item.center, item.right) if side):
                yield f"[{label}] {one_line(text)}"


def _notes(reader: Any, part: str) -> Iterator[str]:
    if get_rels_path(part) in reader.valid_files:
        for relation in get_dependents(reader.archive, get_rels_path(part)).find(COMMENTS_NS):
            notes = CommentSheet.from_tree(fromstring(reader.archive.read(relation.target)))
            for address, note in notes.comments:
                yield f"[Note on {address}] {one_line(note.text)}"
