"""HTML, in which every label is escaped."""

from html import escape

from eigenmef.report.layout import Grid, Page

_LEFT = ' style="text-align: left"'
_RIGHT = ' style="text-align: right"'


def page(content: Page) -> str:
    rows = [
        _row([_tag("td", line, _LEFT + ' colspan="4"')]) for line in content.heading
    ]
    for facts in content.fact_rows():
        style = _RIGHT if len(facts) == 2 else _LEFT + ' colspan="3"'
        rows.append(
            _row([_tag("th", name) + _tag("td", value, style) for name, value in facts])
        )
    parts = [_table(content.title, rows), *map(grid, content.grids)]
    parts += [_tag("p", paragraph) for paragraph in content.closing()]
    return _block(parts)


def grid(table: Grid) -> str:
    styles = [_LEFT if left else _RIGHT for left in table.text_columns()]
    rows = [
        _row([_tag("th", *pair) for pair in zip(table.header, styles, strict=True)])
    ]
    for label, *cells in table.shown():
        values = [_tag("td", *pair) for pair in zip(cells, styles[1:], strict=True)]
        rows.append(_row([_tag("th", label), *values]))
    return _block([_table(table.title, rows)])


def _tag(name: str, text: str, attributes: str = _LEFT) -> str:
    return f"<{name}{attributes}>{escape(text)}</{name}>"


def _row(cells: list[str]) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def _table(title: str, rows: list[str]) -> str:
    caption = [_tag("caption", title, "")] if title else []
    return "\n".join(['<table class="simpletable">', *caption, *rows, "</table>"])


def _block(parts: list[str]) -> str:
    # These classes stop a notebook's MathJax from reading "$...$" as a formula.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])
