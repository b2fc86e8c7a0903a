"""From the user's data to a Sample."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray
from eigenmef.exceptions import DataError
from eigenmef.sample.clock import Clock
from eigenmef.sample.dates import is_undated, read_labels
from eigenmef.sample.day_first import refuse_swapped
from eigenmef.sample.labels import quoted
from eigenmef.sample.numbers import check_levels, read_numbers
from eigenmef.sample.ordering import in_time_order, is_increasing
from eigenmef.sample.record import Sample
from eigenmef.sample.rows import HOLE, MISSING, REPEATED, Rows
from eigenmef.sample.shapes import unpack
from eigenmef.sample.timing import timed

_LONGEST_STEP = 1e30


def as_sample(
    data: Any, dt: float | None = None, *, span: float | None = None
) -> Sample:
    """Turn a series into levels, transitions and steps.

    Parameters
    ----------
    data : Series, DataFrame, array_like or Sample
        One series of levels. Dates or a float index give the time; an integer
        index does not. A `Sample` is returned as it is.
    dt : float, optional
        The length of the ordinary step, in years. Holes are still found.
    span : float, optional
        Undated data without `dt` is spread over ``[0, span]``. Without either,
        its time is counted in steps.

    Returns
    -------
    Sample

    Raises
    ------
    DataError
        If the data cannot be read in one way only. The message gives the cure.

    Examples
    --------
    >>> dates = ["2024-07-08", "2024-07-05", "2024-07-04", "2024-07-03"]
    >>> sample = as_sample(pd.Series(["5.23", "5.22", ".", "5.24"], index=dates))
    >>> sample.values
    array([5.24, 5.22, 5.23])
    >>> sample.steps == 1 / 252
    True
    """
    if isinstance(data, Sample):
        return data
    dt, span = checked_time(dt, "dt"), checked_time(span, "span")
    column, labels, name = unpack(data)
    index = read_labels(labels)
    rows, present = _clean_rows(read_numbers(column, index), index)
    rows, clock, given_step = timed(rows, present)
    step, time_unit = _step_and_unit(clock, given_step, dt)
    has_clock = dt is not None or clock.frequency != "undated"
    if span is not None and not has_clock:
        total = len(rows.values) - 1 if clock.lengths is None else clock.lengths.sum()
        step, time_unit = span / float(total), f"sample = [0, {span:g}]"
    rows.values.flags.writeable = False
    sample = Sample(
        values=rows.values,
        index=rows.labels,
        name=name,
        dt=step,
        has_clock=has_clock,
        time_unit=time_unit,
        clock=clock,
        left_out=((HOLE, clock.holes),) if len(clock.holes) else (),
        removed=rows.removed,
    )
    if len(clock.holes) == len(rows.values) - 1:
        sample.require(1, "any estimate")
    return sample


def checked_time(value: Any, argument: str) -> float | None:
    """A length of time as a float, or an error that names ``argument``."""
    if value is None:
        return None
    if isinstance(value, np.ndarray | np.floating) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    if is_number and 1 / _LONGEST_STEP <= value <= _LONGEST_STEP:
        return float(value)
    raise DataError(
        f"{argument} is {value if is_number else quoted(value)}; one positive number "
        f"of years, from {1 / _LONGEST_STEP:g} to {_LONGEST_STEP:g}, is needed, such "
        f"as {argument}=1 / 252. For uneven steps, put the times in the data's index."
    )


def _clean_rows(values: FloatArray, index: pd.Index) -> tuple[Rows, BoolArray | None]:
    """Rows with a value, in time order, and which rows had one if not all did."""
    rows, present = Rows(values, index), None
    _require_two(rows)
    low, high = values.min(), values.max()
    if math.isnan(low):
        present = ~np.isnan(values)
        rows = rows.without(~present, MISSING)
        _require_two(rows)
        low, high = rows.values.min(), rows.values.max()
    check_levels(rows.values, rows.labels, low, high)
    if is_undated(index) or is_increasing(rows.labels):
        return rows, present
    if is_increasing(rows.labels[::-1]):
        return Rows(rows.values[::-1].copy(), rows.labels[::-1], rows.removed), present
    if isinstance(index, pd.DatetimeIndex):
        refuse_swapped(index)
    values, index, repeated = in_time_order(rows.values, rows.labels)
    return Rows(values, index, rows.removed).without(repeated, REPEATED), present


def _require_two(rows: Rows) -> None:
    if len(rows.values) < 2:
        rest = " and the rest are missing" if rows.removed else ""
        raise DataError(
            f"data is too short: it has {len(rows.values)} values{rest}, and one "
            "transition needs at least 2. Check the column and the dates chosen."
        )


def _step_and_unit(
    clock: Clock, given_step: float, dt: float | None
) -> tuple[float, str]:
    if dt is None:
        units = {"undated": "steps", "timed": "index units"}
        return clock.dt, units.get(clock.frequency, "years")
    if clock.frequency in ("undated", "timed"):
        return dt, "years"
    # A daily dt on monthly data filled to daily describes the rows, not the months.
    if clock.dt > 2 * given_step and dt * dt < clock.dt * given_step:
        return clock.dt, "years"
    return dt, "years" if 0.1 < dt / clock.dt < 10 else "set by dt"
