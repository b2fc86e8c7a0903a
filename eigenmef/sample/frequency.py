"""Recognise the frequency of dates, and measure their steps in years."""

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray, IntArray
from eigenmef.sample.calendars import (
    DAYS_PER_MONTH,
    day_numbers,
    open_days_until,
    open_weekdays,
    spread_sample,
    units_per_day,
)
from eigenmef.sample.clock import Clock
from eigenmef.sample.intraday import intraday_clock
from eigenmef.sample.ordering import two_values_error

# Japan and China, with the most holidays, close on up to 8% of weekdays.
MOST_HOLIDAYS = 0.08
_WEEKS = {5: ("business daily", 252), 6: ("six-day daily", 312), 7: ("daily", 365)}
_MONTHS = {1: "monthly", 3: "quarterly", 6: "half-yearly", 12: "annual"}
# Random arrivals leave a gap of twenty medians about once in a million.
_IRREGULAR_HOLE = 20


def date_clock(index: pd.DatetimeIndex) -> Clock:
    """The clock of two or more increasing dates."""
    stamps, day = index.asi8, units_per_day(index)
    gaps = stamps[1:] - stamps[:-1]
    usual = np.sort(spread_sample(gaps))
    median = int(usual[(len(usual) - 1) // 2]) / day
    if median < 0.75 or _is_twice_daily(usual, day):
        return intraday_clock(index, gaps, usual)
    if median <= 4.5:
        return _daily_clock(index, gaps, longest=7)
    periodic = _periodic_clock(gaps / day, usual / day)
    if periodic is not None:
        return periodic
    if median < 14:
        return _daily_clock(index, gaps, longest=_IRREGULAR_HOLE * median)
    return _irregular_clock(gaps / day)


def _is_twice_daily(usual: IntArray, day: int) -> bool:
    """Whether a short gap recurs. With two rows a day the median may be a night."""
    low, high = usual[len(usual) // 8], usual[3 * len(usual) // 8]
    return bool(len(usual) >= 8 and low == high < 0.75 * day)


def _daily_clock(index: pd.DatetimeIndex, gaps: IntArray, longest: float) -> Clock:
    day = units_per_day(index)
    plain = _plain_daily_clock(index, gaps, day)
    if plain is not None:
        return plain
    days = day_numbers(index)
    apart = days[1:] - days[:-1]
    shared = np.mean(apart == 0)
    if shared > 0.05 or (
        (shared or np.mean(apart == 1) < 0.7) and _comes_at_any_hour(index)
    ):
        return _irregular_clock(gaps / day)
    if shared:
        raise two_values_error(index[apart.argmin()].normalize())
    is_open = open_weekdays(days)
    frequency, per_year = _WEEKS[int(is_open.sum())]
    holes = np.flatnonzero(apart > longest)
    # A stray row on a closed day is a step like any other.
    counts = np.maximum(np.diff(open_days_until(days, is_open)), 1)
    inside = np.delete(counts, holes)
    if inside.min() == inside.max():
        return Clock(frequency, int(inside[0]) / per_year, int(inside[0]), None, holes)
    if not is_open.all() and _only_holidays_lack(len(inside), int(inside.sum())):
        return Clock(frequency, 1 / per_year, holes=holes)
    return Clock(frequency, 1 / per_year, 1, counts.astype(float), holes)


def _plain_daily_clock(
    index: pd.DatetimeIndex, gaps: IntArray, day: int
) -> Clock | None:
    """A short cut for every day, or Monday to Friday less holidays, without holes."""
    shortest, longest, hour = int(gaps.min()), int(gaps.max()), day // 24
    if shortest < day - hour or longest > 7 * day + hour:
        return None
    if longest <= day + hour and len(gaps) >= 5:
        return Clock("daily", 1 / 365)
    stamps = index.asi8
    weekday = index[0].weekday() if index.tz else (int(stamps[0]) // day + 3) % 7
    # Days since the Monday of the first week; an hour of summer time rounds away.
    monday = int(stamps[0]) - weekday * day - day // 2
    last = (int(stamps[-1]) - monday) // day
    # Monday's remainder, since a span of centuries overflows in nanoseconds.
    in_week = (spread_sample(stamps) - monday % (7 * day)) % (7 * day)
    open_days = last - 2 * (last // 7) - weekday
    if in_week.max() < 5 * day and _only_holidays_lack(len(gaps), open_days):
        return Clock("business daily", 1 / 252)
    return None


def _comes_at_any_hour(index: pd.DatetimeIndex) -> bool:
    """Whether the stamps are instants; a daily close keeps to half of the clock."""
    day = units_per_day(index)
    times = np.unique(spread_sample(index.asi8) % day)
    return bool(2 * np.diff(times, append=times[0] + day).max() <= day)


def _only_holidays_lack(transitions: int, open_days: int) -> bool:
    # The three spare days let a short sample hold Christmas.
    return open_days - transitions <= MOST_HOLIDAYS * open_days + 3


def _nearest_period(days: float) -> tuple[str, float, float] | None:
    """The name, days and years of the calendar period that ``days`` comes close to."""
    months, weeks = max(round(days / DAYS_PER_MONTH), 1), max(round(days / 7), 1)
    month_name = _MONTHS.get(months, f"every {months} months")
    week_name = "weekly" if weeks == 1 else f"every {weeks} weeks"
    for name, period, years, slack in (
        (month_name, months * DAYS_PER_MONTH, months / 12, 1.5),
        ("twice a month", DAYS_PER_MONTH / 2, 1 / 24, 0.2),
        (week_name, weeks * 7.0, weeks / 52, 0.5),
    ):
        if abs(days - period) <= slack:
            return name, period, years
    return None


def _periodic_clock(gaps: FloatArray, usual: FloatArray) -> Clock | None:
    """Weekly and slower data, whose dates shift with holidays and months' lengths."""
    quartile = usual[len(usual) // 4]
    found = _nearest_period(usual[np.abs(usual / quartile - 1) < 0.35].mean())
    if found is None:
        return None
    frequency, period, years = found
    counts = np.maximum(np.rint(gaps / period), 1)
    shift = np.abs(gaps - counts * period)
    if np.mean(shift <= min(0.16 * period, 5)) < 0.75:
        return None
    lengths = np.where(shift <= min(0.45 * period, 7), counts, gaps / period)
    # Where skipping is the rule, the times are irregular and not full of holes.
    longest = 1 if np.mean(counts > 1) <= 1 / 3 else _IRREGULAR_HOLE
    return Clock(frequency, years, period, lengths, np.flatnonzero(counts > longest))


def _irregular_clock(gaps: FloatArray) -> Clock:
    median = float(np.median(gaps))
    holes = np.flatnonzero(gaps > _IRREGULAR_HOLE * median)
    return Clock("irregular", median / 365, median, gaps / median, holes)
