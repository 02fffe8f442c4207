import io

import openpyxl
import pytest


@pytest.fixture
def workbook():
    """Builds xlsx bytes from rows by sheet title. A cell may be a (value, number format) pair."""

    def build(hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row, cells in enumerate(rows, 1):
                for column, cell in enumerate(cells, 1):
                    value, style = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.cell(row, column, value).number_format = style
        content = io.BytesIO()
        book.save(content)
        return content.getvalue()

    return build
