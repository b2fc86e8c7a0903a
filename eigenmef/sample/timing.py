"""Give clean rows their clock, once filled and stale quotes are out of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray
from eigenmef.sample.calendars import as_dates, day_numbers, units_per_day
from eigenmef.sample.clock import Clock, duration_clock, elapsed_clock, row_clock
from eigenmef.sample.dates import is_undated
from eigenmef.sample.day_first import refuse_swapped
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
    # A slower series leaves at least three rows in four as repeats; a closed day of
    # the week leaves one in seven.
    if count > 0.7 * len(repeats):
        rows, clock = _without_filled_periods(rows, clock, repeats)
    all_rows_remain = len(rows.values) > len(repeats)
    if all_rows_remain and 7.5 * count >= len(repeats):
        rows, clock = _without_filled_weekends(rows, clock, repeats, present)
    if len(rows.values) <= len(repeats):
        repeats = rows.values[1:] == rows.values[:-1]
    stale = stale_quotes(rows.values, repeats)
    if stale is None:
        return rows, clock, given_step
    clock = _clock_after_stale(rows.labels, clock, stale)
    return rows.without(stale, STALE), clock, given_step


def _clock_after_stale(labels: pd.Index, clock: Clock, stale: BoolArray) -> Clock:
    """Time ran on under a stale quote, but not while the market was closed."""
    if clock.frequency.endswith("daily") and _are_holidays(labels, stale):
        return _clock(labels[~stale])
    if clock.frequency == "intraday":
        # Filled nights have hidden the length of the session.
        fresh = _clock(labels[~stale])
        if fresh.spacing == clock.spacing:
            return fresh
    return clock.between(~stale)


def _clock(index: pd.Index) -> Clock:
    if index.dtype.kind == "f":
        return elapsed_clock(index.to_numpy())
    if isinstance(index, pd.TimedeltaIndex):
        return duration_clock(index.asi8 / units_per_day(index))
    dates = as_dates(index)
    clock = date_clock(dates)
    # Exchanged days and months scatter the rows over all seven days of the week.
    is_ragged = clock.lengths is not None or len(clock.holes) > 0
    if is_ragged and clock.frequency in ("daily", "six-day daily", "irregular"):
        refuse_swapped(dates)
    return clock


def _without_filled_periods(
    rows: Rows, clock: Clock, repeats: BoolArray
) -> tuple[Rows, Clock]:
    filled = filled_periods(repeats)
    if filled is None:
        return rows, clock
    fresh = rows.without(filled, STALE)
    if isinstance(rows.labels, pd.DatetimeIndex | pd.PeriodIndex):
        return fresh, _clock(fresh.labels)
    return fresh, clock.between(~filled)


def _without_filled_weekends(
    rows: Rows, clock: Clock, repeats: BoolArray, present: BoolArray | None
) -> tuple[Rows, Clock]:
    if clock.frequency in ("daily", "six-day daily"):
        days = day_numbers(as_dates(rows.labels))
    elif clock.frequency == "undated" and _has_still_days(repeats):
        days = np.arange(len(rows.values)) if present is None else present.nonzero()[0]
    else:
        return rows, clock
    filled = filled_weekends(repeats, days)
    if filled is None:
        return rows, clock
    fresh = rows.without(filled, STALE)
    if clock.frequency != "undated":
        return fresh, _clock(fresh.labels)
    # Without dates, nothing says how much time such a closure stands for.
    holes = np.flatnonzero(np.diff(days[~filled]) > 1)
    return fresh, replace(clock.between(~filled), holes=holes)


def _has_still_days(repeats: BoolArray) -> bool:
    """Whether repeats often recur for four weeks running: a cheap first look."""
    twice = repeats[7:] & repeats[:-7]
    return 20 * int(np.count_nonzero(twice[14:] & twice[:-14])) > len(repeats)


def _are_holidays(index: pd.Index, stale: BoolArray) -> bool:
    """Filled holidays show by New Year's Day, on which nearly every market closes."""
    new_year = as_dates(index).day_of_year == 1
    return bool(2 * np.count_nonzero(stale & new_year) > np.count_nonzero(new_year))
