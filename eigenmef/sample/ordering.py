"""Put dated rows in time order, one row to a date."""

from typing import Any

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray
from eigenmef.exceptions import DataError
from eigenmef.sample.labels import label_text

_NOT_A_TIME = np.iinfo(np.int64).min


def raw_times(index: pd.Index) -> np.ndarray:
    """Dates as integers, or a float index as it is; no copy is made."""
    return index.to_numpy() if index.dtype.kind == "f" else index.asi8


def is_increasing(index: pd.Index) -> bool:
    """Whether every label is present, finite and later than the one before."""
    times = raw_times(index)
    return bool(
        times[0] > _NOT_A_TIME and times[-1] < np.inf and (times[1:] > times[:-1]).all()
    )


def in_time_order(
    values: FloatArray, index: pd.Index
) -> tuple[FloatArray, pd.Index, BoolArray]:
    """Sort the rows, and mark each that repeats the one before it exactly."""
    lost = ~np.isfinite(raw_times(index)) if index.dtype.kind == "f" else index.isna()
    if lost.any():
        row = int(lost.argmax())
        raise DataError(
            f"data has the value {values[row]:g} with {index[row]} for its date or "
            f"time ({lost.sum():,} such rows). Mend the dates, or leave those rows "
            "out with data[data.index.notna()]."
        )
    order = np.argsort(raw_times(index), kind="stable")
    values, index = values[order], index[order]
    times = raw_times(index)
    repeated = np.append(False, times[1:] == times[:-1])
    clash = repeated[1:] & (values[1:] != values[:-1])
    if clash.any():
        row = int(clash.argmax())
        raise two_values_error(index[row], values[row : row + 2])
    return values, index, repeated


def two_values_error(label: Any, pair: FloatArray | None = None) -> DataError:
    """The refusal of two observations at one time."""
    seen = "" if pair is None else f" ({float(pair[0])} and {float(pair[1])})"
    return DataError(
        f"data has two values on {label_text(label)}{seen}; a date can have one. If "
        "the time of day is in another column, join the two: pd.to_datetime(date + "
        "' ' + time). If several series are stacked, select one. Otherwise keep one "
        "row a date, as in data.groupby(data.index.normalize()).last() for daily data "
        "or data.groupby(level=0).last()."
    )
