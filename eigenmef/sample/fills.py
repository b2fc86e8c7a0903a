"""What the calendar shows: repeats that are fills, and days that were lost.

``repeats`` marks the transitions without a move, and a result marks rows.
"""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.sample.calendars import (
    MONDAY_TO_FRIDAY,
    as_dates,
    day_numbers,
    units_per_day,
    wall_stamps,
)
from eigenmef.sample.clock import Clock
from eigenmef.sample.frequency import MOST_HOLIDAYS
from eigenmef.sample.stale import unexplained_share

# The chance, per series, that moves miss some time of the day or week by luck.
_FALSE_ALARM = 1e-3
_EPOCH = date(1970, 1, 1).toordinal()


def filled_periods(repeats: BoolArray) -> BoolArray | None:
    """The rows that spread a slower series, such as a monthly one, over more rows.

    Its moves keep to a schedule. A period without a move keeps one row.
    """
    if np.count_nonzero(repeats) < 0.45 * len(repeats):
        return None
    fresh = np.flatnonzero(~repeats) + 1
    apart = np.diff(fresh)
    # Rounding alone lets a quote flicker between two ticks from one row to the next.
    if len(apart) < 6 or apart.min() < 2:
        return None
    quartile = np.sort(apart)[len(apart) // 4]
    period = apart[np.abs(apart / quartile - 1) < 0.35].mean()
    counts = np.rint(apart / period).astype(np.intp)
    on_time = np.abs(apart / period - counts) <= 0.25
    if counts.min() < 1 or np.mean(on_time) < 0.9:
        return None
    before, after = int(fresh[0] / period + 0.1), len(repeats) - fresh[-1]
    periods = np.append(0, counts.cumsum())
    wanted = np.arange(-before, periods[-1] + int(after / period + 0.05) + 1)
    beyond = wanted - wanted.clip(0, periods[-1])
    rows = np.rint(np.interp(wanted, periods, fresh) + beyond * period)
    filled = np.ones(len(repeats) + 1, dtype=bool)
    filled[rows.astype(np.intp).clip(0, len(repeats))] = False
    return filled


def filled_closures(
    labels: pd.Index, clock: Clock, repeats: BoolArray, week: BoolArray | None
) -> BoolArray | None:
    """The rows on days of the week, or at hours, at which the quote never moves.

    ``week`` marks the days on which the market is open, if those are known.
    """
    # A closed day leaves one row in seven as a repeat.
    if 7.5 * np.count_nonzero(repeats) < len(repeats):
        return None
    if clock.frequency == "intraday":
        return _filled_nights(as_dates(labels), clock, repeats)
    if clock.spacing != 1 or (
        clock.open_days is not None and np.count_nonzero(clock.open_days) < 6
    ):
        return None
    if clock.frequency == "daily":
        weekdays = day_numbers(as_dates(labels)) % 7
    elif clock.frequency == "undated":
        weekdays = labels.to_numpy(np.int64) % 7
    else:
        return None
    closed = _closed(weekdays, repeats)
    if week is not None and repeats[~week[weekdays[1:]]].all():
        closed |= ~week[weekdays]
    # A first row on a closed day carries the quote of a day before the sample.
    filled = closed & np.append(True, repeats)
    return filled if 0 < np.count_nonzero(filled) < len(repeats) else None


def filled_holidays(
    values: FloatArray, labels: pd.Index, clock: Clock, repeats: BoolArray
) -> BoolArray | None:
    """The filled holidays, which show by New Year's Day: nearly every market closes."""
    if clock.frequency != "daily" or clock.spacing != 1:
        return None
    dates, seen = as_dates(labels), False
    for row in _new_year_rows(dates):
        if row is None or not (seen := repeats[row - 1]):
            return None
    if not seen:
        return None
    count = np.count_nonzero(repeats)
    # Holidays seldom come in long runs, as a peg's repeats do.
    if 3 * np.count_nonzero(repeats[1:] & repeats[:-1]) > 2 * count:
        return None
    is_rare = count <= MOST_HOLIDAYS * len(repeats)
    if is_rare and (values.ndim > 1 or unexplained_share(values) > 0.5):
        return np.append(False, repeats)
    # Among repeats from rounding, only those that come back every year are certain.
    day, month = dates.day.to_numpy() - 1, dates.month.to_numpy()
    weekday = 7 * month + dates.day_of_week.to_numpy()
    from_last = (dates.days_in_month.to_numpy() - 1 - day) // 7
    rules = 31 * month + day, 5 * weekday + day // 7, 5 * weekday + from_last
    # Odds that a date is a repeat in every year, against the hundreds of dates tried.
    years = np.log(_FALSE_ALARM / 1000) / np.log(count / len(repeats))
    closed = np.zeros(len(dates), dtype=bool)
    for slots in rules:
        rows = np.bincount(slots[1:])
        still = (np.bincount(slots[1:], repeats) == rows) & (rows >= years)
        closed[1:] |= still[slots[1:]]
    return closed if closed.any() else None


def _new_year_rows(dates: pd.DatetimeIndex) -> Iterator[int | None]:
    """The row of each 1 January; None for one that is a weekday and has no row."""
    stamps, day = dates.asi8, units_per_day(dates)
    offset = (
        round(dates[0].utcoffset().total_seconds() / 86_400 * day) if dates.tz else 0
    )
    first = 1971 + int((stamps.item(0) + offset) // day // 365.2425)
    for year in range(max(first, 1), min(first + 40, 10_000)):
        today = date(year, 1, 1).toordinal() - _EPOCH
        if today * day - offset > stamps.item(-1):
            break
        if row := int(stamps.searchsorted(today * day - offset)):
            if stamps.item(row) + offset < (today + 1) * day:
                yield row
            elif MONDAY_TO_FRIDAY[today % 7]:
                yield None


def _filled_nights(
    dates: pd.DatetimeIndex, clock: Clock, repeats: BoolArray
) -> BoolArray | None:
    stamps, day = wall_stamps(dates), units_per_day(dates)
    slot = max(round(clock.spacing * day), day // 1440)
    for cycle in (day, 7 * day):
        closed = _closed(stamps % cycle // slot, repeats)[1:] & repeats
        if closed.any():
            # The whole run goes, so that weekends, holidays and summer time follow.
            runs = np.cumsum(~repeats)
            return np.append(False, repeats & (np.bincount(runs, closed) > 0)[runs])
    return None


def _closed(slots: IntArray, repeats: BoolArray) -> BoolArray:
    """The rows in stretches of a cycle that the moves cannot have missed by luck."""
    rows = np.bincount(slots[1:], minlength=slots.max() + 1)
    moves = np.bincount(slots[1:][~repeats], minlength=len(rows))
    # A closed day may hold a few stray moves.
    still = moves <= 0.02 * moves.max()
    stretch = np.cumsum(~still) % np.count_nonzero(~still)
    shares = np.bincount(stretch, rows * still) / len(repeats)
    by_luck = len(rows) * (1 - shares) ** moves.sum()
    return (still & (by_luck < _FALSE_ALARM)[stretch])[slots]
