"""Several series side by side, on one set of dates."""

from typing import Any

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.dates import read_labels
from eigenmef.sample.labels import quoted
from eigenmef.sample.shapes import holds_dates, refuse_lost_header


def as_panel(data: Any) -> pd.DataFrame:
    """A frame with a column of levels for each series, and its labels read.

    Examples
    --------
    >>> panel = as_panel({"day": ["2024-07-01", "2024-07-02"], "a": [1, 2]})
    >>> list(panel.columns), panel.index[0].year
    (['a'], 2024)
    """
    frame = _as_frame(data)
    dated = np.array([_is_date_column(column) for _, column in frame.items()], bool)
    refuse_lost_header(frame.index.name)
    if dated.all() or not len(frame):
        raise DataError(
            f"frame has shape {frame.shape} and no column of levels. Check the dates "
            "and columns selected, and read_csv's separator, as in sep=';'."
        )
    if not dated.any() or _has_dates(frame.index):
        return frame.loc[:, ~dated].set_axis(read_labels(frame.index))
    names = frame.columns[dated]
    if len(names) > 1:
        raise DataError(
            f"frame has {len(names)} columns of dates "
            f"({', '.join(map(quoted, names[:10]))}); one is needed. Choose it, as in "
            f"frame.set_index({names[0]!r})."
        )
    refuse_lost_header(names[0])
    dates = pd.Index(frame.iloc[:, dated.argmax()])
    return frame.loc[:, ~dated].set_axis(read_labels(dates))


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series | dict | np.ndarray):
        try:
            return pd.DataFrame(data)
        except ValueError as error:
            raise DataError(
                f"frame cannot be read as a table ({error}). Pass a DataFrame with a "
                "column for each series."
            ) from error
    raise DataError(
        f"frame is of type {type(data).__name__}; a DataFrame, a dict of series or an "
        "array with a column for each series is needed."
    )


def _is_date_column(column: pd.Series) -> bool:
    return bool(column.notna().any()) and holds_dates(column)


def _has_dates(index: pd.Index) -> bool:
    return index.dtype.kind in "Mm" or isinstance(index, pd.PeriodIndex)
