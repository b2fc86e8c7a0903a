"""From the user's data to a Sample."""

from typing import Any

import numpy as np
import pandas as pd

from eigenmef.sample.record import Sample


def as_sample(
    data: Any, dt: float | None = None, *, span: float | None = None
) -> Sample:
    """Turn a series into levels, transitions and steps."""
    if isinstance(data, Sample):
        return data
    series = data.iloc[:, 0] if isinstance(data, pd.DataFrame) else pd.Series(data)
    series = series.dropna().sort_index()
    values, index = np.array(series, dtype=float), series.index
    name = "x" if series.name is None else str(series.name)
    if isinstance(index, pd.DatetimeIndex):
        days = np.median(np.diff(index.to_numpy()) / np.timedelta64(1, "D"))
        step = 1 / (252 if days < 5 else 52 if days < 20 else 12 if days < 60 else 4)
        return Sample(values, index, name, dt or step, True, "years")
    if index.dtype.kind == "f":
        times = np.diff(index.to_numpy())
        step = float(times.mean())
        lengths = None if np.allclose(times, step) else times / step
        return Sample(values, index, name, dt or step, True, "index units", lengths)
    step = dt or (span / (len(values) - 1) if span else 1.0)
    return Sample(values, index, name, step, dt is not None, "years" if dt else "steps")
