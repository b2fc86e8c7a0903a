"""Put rows in time order, one row to a label."""

from typing import Any

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray
from eigenmef.exceptions import DataError
from eigenmef.sample.labels import label_text

_NOT_A_TIME = np.iinfo(np.int64).min


def raw_times(index: pd.Index) -> np.ndarray:
    """Dates as integers, or numbers as they are; no copy is made."""
    return index.to_numpy() if index.dtype.kind in "fiu" else index.asi8


def is_increasing(index: pd.Index) -> bool:
    """Whether every label is present, finite and later than the one before."""
    if isinstance(index, pd.RangeIndex):
        return index.step > 0
    times = raw_times(index)
    if not (times.item(0) > _NOT_A_TIME and times.item(-1) < np.inf):
        return False
    return np.count_nonzero(times[1:] > times[:-1]) == len(times) - 1


def refuse_falling_numbers(values: FloatArray, index: pd.Index) -> None:
    """Numbers that do not rise may be times, ages or former row numbers."""
    labels = index.to_numpy()
    falls = labels[1:] < labels[:-1]
    if index.dtype.kind == "f":
        if falls.mean() <= 0.75:
            return
        other = "ages, which count back from the present"
        cure = "data.set_axis(-data.index)"
    else:
        other = "row numbers left from sorting or joining"
        cure = "data.reset_index(drop=True)"
    row = int(np.argmax(labels[1:] <= labels[:-1]))
    levels = values if values.ndim == 1 else values[:, 0]
    raise DataError(
        f"data's labels do not rise ({label_text(labels[row + 1])} follows "
        f"{label_text(labels[row])}), so the order of time is in doubt. If they are "
        f"times, the series goes from {levels[np.nanargmin(labels)]:g} to "
        f"{levels[np.nanargmax(labels)]:g}: pass `data.sort_index()`. If they are "
        f"{other}, it goes from {levels[0]:g} to {levels[-1]:g}: pass `{cure}`."
    )


def in_time_order(
    values: FloatArray, index: pd.Index
) -> tuple[FloatArray, pd.Index, BoolArray]:
    """Sort the rows, and mark each that repeats the one before it exactly."""
    lost = ~np.isfinite(raw_times(index)) if index.dtype.kind == "f" else index.isna()
    if lost.any():
        row = int(lost.argmax())
        raise DataError(
            f"data has the value {values[row]} with {index[row]} for its date or "
            f"time ({lost.sum():,} such rows). Mend the dates, or leave those rows "
            "out with `data[data.index.notna()]`."
        )
    order = np.argsort(raw_times(index), kind="stable")
    values, index = values[order], index[order]
    times = raw_times(index)
    repeated = np.append(False, times[1:] == times[:-1])
    # One of several series may lack a value in both rows.
    clash = repeated[1:] & ~unmoved(np.where(np.isnan(values), np.inf, values))
    if clash.any():
        row = int(clash.argmax())
        raise two_values_error(index[row], values[row : row + 2])
    return values, index, repeated


def unmoved(values: FloatArray) -> BoolArray:
    """The transitions in which no series moves."""
    same = values[1:] == values[:-1]
    return same if same.ndim == 1 else same.all(axis=1)


def two_values_error(label: Any, pair: FloatArray | None = None) -> DataError:
    """The refusal of two observations at one time."""
    seen = "" if pair is None else f" ({pair[0]} and {pair[1]})"
    return DataError(
        f"data has two values on {label_text(label)}{seen}; a date can have one. If "
        "the time of day is in another column, join the two with pd.to_datetime. If "
        "several series are stacked, select one. Otherwise keep one row a label, with "
        "`data.groupby(level=0).last()`, or one a day, with "
        "`data.groupby(pd.to_datetime(data.index, format='mixed').normalize()).last()`."
    )
