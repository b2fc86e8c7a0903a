"""Give clean rows their clock, once filled and stale quotes are out of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray
from eigenmef.sample.calendars import day_numbers, units_per_day
from eigenmef.sample.clock import Clock, duration_clock, elapsed_clock, row_clock
from eigenmef.sample.dates import is_undated, refuse_swapped
from eigenmef.sample.frequency import date_clock
from eigenmef.sample.rows import STALE, Rows
from eigenmef.sample.stale import filled_periods, filled_weekends, stale_quotes


def timed(rows: Rows, present: BoolArray | None) -> tuple[Rows, Clock, float]:
    """The observed rows, their clock, and the step of the rows as they were given.

    ``present`` marks the rows that had a value, where some had none.
    """
    clock = row_clock(present) if is_undated(rows.labels) else _clock(rows.labels)
    given_step = clock.dt
    repeats = rows.values[1:] == rows.values[:-1]
    count = np.count_nonzero(repeats)
    if not count:
        return rows, clock, given_step
    # Filling by the calendar repeats at least one row in seven.
    if 7.5 * count >= len(repeats):
        rows, clock = _without_calendar_fill(rows, clock, repeats, present)
    stale = stale_quotes(rows.values)
    if stale is None:
        return rows, clock, given_step
    fresh = rows.without(stale, STALE)
    if clock.frequency.endswith("daily") and _are_holidays(rows.labels, stale):
        return fresh, _clock(fresh.labels), given_step
    return fresh, clock.between(~stale), given_step


def _as_dates(index: pd.Index) -> pd.DatetimeIndex:
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _clock(index: pd.Index) -> Clock:
    if index.dtype.kind == "f":
        return elapsed_clock(index.to_numpy())
    if isinstance(index, pd.TimedeltaIndex):
        return duration_clock(index.asi8 / units_per_day(index))
    dates = _as_dates(index)
    clock = date_clock(dates)
    if len(clock.holes) > 1 and clock.frequency != "intraday":
        refuse_swapped(dates)
    return clock


def _without_calendar_fill(
    rows: Rows, clock: Clock, repeats: BoolArray, present: BoolArray | None
) -> tuple[Rows, Clock]:
    is_dated = clock.frequency not in ("undated", "timed", "elapsed")
    filled = filled_periods(repeats) if np.mean(repeats) > 0.7 else None
    if filled is None and clock.frequency.endswith("daily"):
        filled = filled_weekends(repeats, day_numbers(_as_dates(rows.labels)))
    elif filled is None and clock.frequency == "undated":
        numbers = (
            np.arange(len(rows.values)) if present is None else present.nonzero()[0]
        )
        filled = filled_weekends(repeats, numbers)
        if filled is not None:
            # Without dates, nothing says how much time such a closure stands for.
            joined = clock.between(~filled)
            holes = np.flatnonzero(np.diff(numbers[~filled]) > 1)
            return rows.without(filled, STALE), replace(joined, holes=holes)
    if filled is None:
        return rows, clock
    fresh = rows.without(filled, STALE)
    return fresh, _clock(fresh.labels) if is_dated else clock.between(~filled)


def _are_holidays(index: pd.Index, stale: BoolArray) -> bool:
    """Filled holidays show by New Year's Day, on which nearly every market closes."""
    new_year = _as_dates(index).day_of_year == 1
    return bool(2 * np.count_nonzero(stale & new_year) > np.count_nonzero(new_year))
