"""Find the one column of levels, and its labels, in what the user passed."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.calendars import spread_sample
from eigenmef.sample.dates import DATE_LIKE, compact_dates
from eigenmef.sample.labels import quoted
from eigenmef.sample.numbers import SEPARATOR_CURE, clean_text

_UNNAMED = "x"
_WHOLE_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+[ T\d:.]*")


def unpack(data: Any) -> tuple[pd.Series | np.ndarray, pd.Index, str]:
    """The column of levels, its labels and its name; none is read or copied yet."""
    if isinstance(data, pd.DataFrame):
        data = _only_column(data)
    elif isinstance(data, dict):
        data = pd.Series(data)
    if not isinstance(data, pd.Series):
        array = _as_vector(data)
        return array, pd.RangeIndex(len(array)), _UNNAMED
    index, name = data.index, data.name
    refuse_lost_header(index.name)
    return data, index, _UNNAMED if name is None else str(name)


def _as_vector(data: Any) -> np.ndarray:
    if isinstance(data, str | bytes | os.PathLike):
        raise DataError(
            f"data is the text {quoted(data)}; a series is needed. To use a file, pass "
            "pd.read_csv(path, index_col=0, parse_dates=True)."
        )
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "fiu":
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError(
            "data has rows of different lengths; one number a row is needed."
        ) from error
    if array.ndim == 0:
        raise DataError(
            f"data is of type {type(data).__name__}; a Series, a one-column frame, an "
            "array or a list of levels is needed."
        )
    if array.size not in (0, max(array.shape)):
        raise DataError(
            f"data has shape {array.shape}; one series is needed. Pass one column, as "
            "in data[:, 0], or pd.Series(levels, index=times)."
        )
    return array.reshape(-1)


def _only_column(frame: pd.DataFrame) -> pd.Series:
    columns = [column for _, column in frame.items()]
    if len(columns) == 1:
        return columns[0]
    # A trailing comma in a file leaves a column with nothing in it.
    columns = [column for column in columns if column.notna().any()]
    if not columns:
        raise DataError(
            f"data is a frame of shape {frame.shape} with no values. Check the dates "
            "and columns selected, and read_csv's separator, as in sep=';'."
        )
    are_dates = [holds_dates(column) for column in columns]
    dates = [c for c, dated in zip(columns, are_dates, strict=True) if dated]
    levels = [c for c, dated in zip(columns, are_dates, strict=True) if not dated]
    if len(levels) == 1 and len(dates) == 1:
        return levels[0].set_axis(pd.Index(dates[0]))
    if len(columns) == 1:
        return columns[0]
    raise _columns_error(levels if len(levels) > 1 else columns, dates)


def holds_dates(column: pd.Series) -> bool:
    """Whether a column holds dates rather than levels."""
    if column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if column.dtype.kind in "fiu":
        return compact_dates(pd.Index(column)) is not None
    text = clean_text(column.iloc[spread_sample(np.arange(len(column)))])
    return bool(text[text != ""].str.match(DATE_LIKE).mean() > 0.5)


def _columns_error(columns: list[pd.Series], dates: list[pd.Series]) -> DataError:
    names = [column.name for column in columns]
    listed = ", ".join(quoted(name, 120) for name in names[:50])
    if len(names) > 50:
        listed += ", ..."
    example = min(columns, key=lambda column: column.dtype.kind != "f").name
    if any(re.search("[;\t]", str(name)) for name in names):
        cure = SEPARATOR_CURE
    elif any(re.fullmatch(r"\d\d?:[\d:.]+", str(c.iloc[-1])) for c in columns):
        cure = (
            "One holds the time of day: index the levels by pd.to_datetime(date + ' ' "
            "+ time). If the file has no header, give read_csv names=[...]."
        )
    elif dates:
        cure = f"Select one, as in data[[{dates[0].name!r}, {example!r}]]."
    else:
        cure = (
            f"Select one, as in data[{example!r}]; if another holds the time, make "
            "it the index first with set_index."
        )
    if any(str(name).startswith("Unnamed: ") for name in names[1:]):
        cure += " If the file has a title above its header, give read_csv skiprows."
    return DataError(
        f"data has {len(names)} value columns ({listed}); one is needed. {cure}"
    )


def refuse_lost_header(name: Any) -> None:
    if isinstance(name, str) and _WHOLE_DATE.fullmatch(name):
        raise DataError(
            f"data's dates are headed {quoted(name)}, which is itself a date: the "
            "file's first row was taken for a header. Give read_csv header=None, or "
            "names=[...]."
        )
