"""How a label or a number reads, in every format."""

import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Cell: TypeAlias = float | int | str | None

DIGITS = 4
MOST_DIGITS = 14
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def as_label(value: Any) -> str:
    """Any name or index entry as one line of text."""
    if isinstance(value, tuple):
        return ", ".join(filter(None, map(as_label, value)))
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        value = value.date()
    return _CONTROL_CHARACTERS.sub(" ", str(value))


def as_cell(value: Any) -> Cell:
    """A built-in number, one line of text, or None for anything missing."""
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else float(value)
    if isinstance(value, int | np.integer) and not isinstance(
        value, bool | np.timedelta64
    ):
        return int(value)
    if value is None or value is pd.NaT or value is pd.NA:
        return None
    return as_label(value)


def names_pvalue(name: str) -> bool:
    return name.startswith("P>") or name.lower() in ("p-value", "pvalue")


def show(cell: Cell, name: str = "", digits: int = DIGITS) -> str:
    """The text of a cell that stands under, or beside, ``name``."""
    if not isinstance(cell, float):
        return "" if cell is None else str(cell)
    size = abs(cell)
    if names_pvalue(name):
        return f"{cell:.1e}" if 0 < size < 0.001 else f"{cell:.3f}"
    if size == 0:
        return "0"
    if 100 <= size < 1e7:
        # Likelihoods and information criteria are compared by their differences.
        return f"{cell:.{max(2, digits - 1 - int(math.log10(size)))}f}"
    return f"{cell:#.{digits}g}".rstrip(".")


def show_row(cells: Sequence[Cell], names: Sequence[str]) -> list[str]:
    """A row's text, with more digits on numbers that would read alike but differ.

    A narrow interval round a huge level would otherwise print as one number.
    """
    shown = [show(cell, name) for cell, name in zip(cells, names, strict=True)]
    alike: dict[str, dict[int, float]] = {}
    for place, cell in enumerate(cells):
        if isinstance(cell, float) and not names_pvalue(names[place]):
            alike.setdefault(shown[place], {})[place] = cell
    for group in alike.values():
        if len(group) > 1:
            digits = _digits_to_tell_apart(list(group.values()))
            for place, number in group.items():
                shown[place] = show(number, digits=digits)
    return shown


def _digits_to_tell_apart(numbers: list[float]) -> int:
    def distinct(digits: int) -> int:
        return len({show(number, digits=digits) for number in numbers})

    wanted = distinct(MOST_DIGITS)
    return next(d for d in range(DIGITS, MOST_DIGITS + 1) if distinct(d) >= wanted)
