"""CSV with numbers at full precision, and no text that a spreadsheet would run."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from eigenmef.report.cells import Cell
from eigenmef.report.layout import Grid, Page

_FORMULA_STARTS = ("=", "+", "-", "@")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d*)?(e[-+]\d+)?", re.ASCII)


def page(content: Page) -> str:
    top = [[line] for line in (content.title, *content.heading)]
    closing = [[paragraph] for paragraph in content.closing()]
    tables = map(grid, content.grids)
    return "\n".join([_write([*top, *content.facts]), *tables, _write(closing)])


def grid(table: Grid) -> str:
    title = [[table.title]] if table.title else []
    return _write([*title, table.header, *table.rows])


def _write(rows: Iterable[Sequence[Cell]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(cell: Cell) -> Cell:
    """A leading apostrophe makes a spreadsheet show a cell as text."""
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
